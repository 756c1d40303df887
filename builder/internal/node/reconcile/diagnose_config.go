//go:build linux

package reconcile

import (
	"path"
	"regexp"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
)

// rebake is the fix for a config. It needs no registry if the node has a pause image.
func (d *doctor) rebake() string {
	r, flags := d.Receipt, ""
	if detected, _ := node.Detect(d.Root); detected != d.node.Flavor {
		flags += " --flavor " + string(d.node.Flavor)
	}
	if r != nil && r.Config != "" {
		flags += " --config " + quote(r.Config)
	}
	if r != nil && r.Address != "" {
		flags += " --address " + quote(r.Address)
	}
	if r != nil && r.DockershimSocket {
		flags += " --dockershim-socket"
	}
	if r != nil && !r.Guard {
		flags += " --no-guard"
	}
	if r != nil && len(r.Images) > 1 { // a bake of pause alone would release the others
		return "prebake install" + flags + " BUNDLE  # the one that this node was baked from"
	}
	if r != nil && r.PauseName != node.NodeadmPauseName {
		flags += " --pause-name " + quote(r.PauseName)
	}
	adoptable := r.Pause() != nil || d.Root.Exists(node.PauseTar)
	if d.have != nil {
		_, present := lookUp(d.have, d.sandboxName())
		adoptable = adoptable || present
	}
	if adoptable {
		flags += " --adopt-pause"
	}
	return "prebake bake" + flags
}

// sandboxName is the sandbox image that pods will start from.
func (d *doctor) sandboxName() string {
	if d.node.AwaitsNodeadm() {
		return node.NodeadmPauseName
	}
	return d.node.Config.SandboxImage.Value
}

func (d *doctor) checkConfig() {
	config, name := d.node.Config, d.sandboxName()
	where := config.SandboxImage.Where()
	if config.CRIDisabled.Value != "" {
		d.find("cri-disabled", fatal, d.rebake(), "%s disables CRI, which kubelet needs", config.CRIDisabled.Where())
	}
	if host, _, _ := strings.Cut(name, "/"); regexp.MustCompile(`^\d{12}\.dkr[.-]ecr`).MatchString(host) {
		d.find("sandbox-name-needs-credentials", warning, d.rebake(),
			"the sandbox image %q (%s) is in private ECR, and containerd pulls it without kubelet's credentials, so once it is deleted no pod can start", name, where)
	}
	if !strings.ContainsAny(path.Base(name), ":@") {
		r := d.node.Release
		d.find("sandbox-name-untagged", r.AtLeast(2, 3, 0) && !r.AtLeast(2, 3, 4), d.rebake(),
			"the sandbox image %q (%s) has no tag: containerd 2.x does not pin it by itself, and 2.3.0 to 2.3.3 cannot find it", name, where)
	}
	overridden := false
	for _, s := range config.Overridden {
		if s.Value != config.SandboxImage.Value {
			overridden = true
			d.find("sandbox-setting-overridden", warning, d.rebake(), "%s sets the sandbox image to %q, but %s wins with %q", s.Where(), s.Value, where, config.SandboxImage.Value)
		}
	}
	if d.Receipt.Pause() == nil {
		return
	}
	if baked := d.Receipt.PauseName; !overridden && name != baked && name+":latest" != baked {
		d.find("sandbox-setting-changed", warning, d.rebake(), "the sandbox image is %q (%s), not the baked %q", name, where, baked)
	}
	changes, _ := d.node.PlanTemplates(d.Receipt.PauseName, nil)
	for _, change := range changes {
		d.find("template-not-baked", warning, d.rebake(), "%s does not name the baked pause image, and bootstrap will use it", change.File)
	}
}
