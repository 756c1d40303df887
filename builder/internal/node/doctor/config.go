//go:build linux

package doctor

import (
	"path"
	"regexp"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

func (d *doctor) checkConfig() {
	config := d.Node.Config
	if !d.Node.ServesCRI() {
		d.find("cri-disabled", Error, d.reconfigure(), "%s disables CRI, which kubelet needs", config.CRIDisabled.Where())
	}
	d.checkSandboxName()

	where := config.SandboxImage.Where()
	overridden := false
	for _, loser := range config.Overridden {
		if loser.Value != config.SandboxImage.Value {
			overridden = true
			d.find("sandbox-setting-overridden", Warning, d.reconfigure(), "%s sets the sandbox image to %q, but %s wins with %q", loser.Where(), loser.Value, where, config.SandboxImage.Value)
		}
	}
	if d.out.Receipt.Pause() == nil {
		return
	}
	name := d.Node.SandboxImage()
	baked := d.out.Receipt.PauseName
	if !overridden && name != baked && name+":latest" != baked {
		d.find("sandbox-setting-changed", Warning, d.reconfigure(), "the sandbox image is %q (%s), not the baked %q", name, where, baked)
	}
	changes, err := d.Node.PlanTemplates(baked)
	if err != nil {
		d.find("template-not-baked", Error, d.rebake(), "the config that bootstrap will write could not be checked: %v", err)
	}
	for _, change := range changes {
		d.find("template-not-baked", Warning, d.rebake(), "%s does not name the baked pause image, and bootstrap will use it", change.File)
	}
	d.checkAdditions()
}

func (d *doctor) checkAdditions() {
	additions, err := d.Node.Kind.Additions(d.Root)
	if err != nil {
		d.find("bootstrap-not-baked", Error, d.rebake(), "%v", err)
	}
	for _, addition := range additions {
		if addition.Danger != "" {
			d.find("bootstrap-not-baked", errorIf(addition.Fatal), d.rebake(), "%s", addition.Danger)
		}
	}
}

func (d *doctor) checkSandboxName() {
	name := d.Node.SandboxImage()
	where := d.Node.Config.SandboxImage.Where()
	host, _, _ := strings.Cut(name, "/")
	isGuarded := d.out.Receipt != nil && d.out.Receipt.Guard && d.canRestoreSandbox()
	if regexp.MustCompile(`^\d{12}\.dkr[.-]ecr`).MatchString(host) && !isGuarded {
		d.find("sandbox-name-needs-credentials", Warning, d.rename(),
			"the sandbox image %q (%s) is in private ECR, and containerd pulls it without kubelet's credentials, so once it is deleted no pod can start", name, where)
	}
	// Where the boot writes that name, only a pin is within reach, and a missing one has its own finding.
	isBeyondReach := d.Node.NamesAtEveryBoot(state.NameForCRI(name))
	if !strings.ContainsAny(path.Base(name), ":@") && !isBeyondReach {
		d.find("sandbox-name-untagged", errorIf(d.Node.NeedsExactName()), d.reconfigure(),
			"the sandbox image %q (%s) has no tag: containerd 2.x does not pin it by itself, and 2.3.0 to 2.3.3 cannot find it", name, where)
	}
}
