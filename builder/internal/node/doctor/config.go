//go:build linux

package doctor

import (
	"path"
	"regexp"
	"strings"
)

func (d *doctor) checkConfig() {
	config := d.Node.Config
	if !d.Node.ServesCRI() {
		d.find("cri-disabled", Error, d.rebake(), "%s disables CRI, which kubelet needs", config.CRIDisabled.Where())
	}
	d.checkSandboxName()

	where := config.SandboxImage.Where()
	overridden := false
	for _, loser := range config.Overridden {
		if loser.Value != config.SandboxImage.Value {
			overridden = true
			d.find("sandbox-setting-overridden", Warning, d.rebake(), "%s sets the sandbox image to %q, but %s wins with %q", loser.Where(), loser.Value, where, config.SandboxImage.Value)
		}
	}
	if d.out.Receipt.Pause() == nil {
		return
	}
	name := d.Node.SandboxImage()
	baked := d.out.Receipt.PauseName
	if !overridden && name != baked && name+":latest" != baked {
		d.find("sandbox-setting-changed", Warning, d.rebake(), "the sandbox image is %q (%s), not the baked %q", name, where, baked)
	}
	changes, err := d.Node.PlanTemplates(baked)
	if err != nil {
		d.find("template-not-baked", Warning, d.rebake(), "the config that bootstrap will write could not be checked: %v", err)
	}
	for _, change := range changes {
		d.find("template-not-baked", Warning, d.rebake(), "%s does not name the baked pause image, and bootstrap will use it", change.File)
	}
}

func (d *doctor) checkSandboxName() {
	name := d.Node.SandboxImage()
	where := d.Node.Config.SandboxImage.Where()
	host, _, _ := strings.Cut(name, "/")
	if regexp.MustCompile(`^\d{12}\.dkr[.-]ecr`).MatchString(host) {
		d.find("sandbox-name-needs-credentials", Warning, d.rebake(),
			"the sandbox image %q (%s) is in private ECR, and containerd pulls it without kubelet's credentials, so once it is deleted no pod can start", name, where)
	}
	if !strings.ContainsAny(path.Base(name), ":@") {
		release := d.Node.Release
		cannotFindIt := release.AtLeast(2, 3, 0) && !release.AtLeast(2, 3, 4)
		d.find("sandbox-name-untagged", errorIf(cannotFindIt), d.rebake(),
			"the sandbox image %q (%s) has no tag: containerd 2.x does not pin it by itself, and 2.3.0 to 2.3.3 cannot find it", name, where)
	}
}
