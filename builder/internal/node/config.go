//go:build linux

package node

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// The templates that bootstrap.sh copies over containerd's config.
const (
	al2Template    = "/etc/eks/containerd/containerd-config.toml"
	ubuntuDir      = "/usr/local/share/eks"
	ubuntuTemplate = ubuntuDir + "/containerd-config.toml"
	nvidiaTemplate = ubuntuDir + "/nvidia-runtime-config.toml"
)

// PlanConfig returns the changes that make containerd use a sandbox image now.
func (n *Node) PlanConfig(sandboxImage string) ([]config.Change, error) {
	if n.StandIn != nil {
		return nil, nil
	}
	return n.Config.Plan(sandboxImage)
}

// PlanTemplates returns the changes that make it use that image after bootstrap too.
// Files that the config's own changes cover, such as a drop-in that both import, are left out.
func (n *Node) PlanTemplates(sandboxImage string, covered []config.Change) ([]config.Change, error) {
	templates := map[Flavor][]string{AL2: {al2Template}, UbuntuEKS: {ubuntuTemplate, nvidiaTemplate}}[n.Flavor]
	all := slices.Clone(covered)
	for _, template := range templates {
		if !n.Root.Exists(template) {
			if template == nvidiaTemplate {
				continue
			}
			return nil, fmt.Errorf("the flavor %s renders containerd's config from %s, which this node lacks: if nothing rewrites the config at boot, pass --flavor generic", n.Flavor, template)
		}
		changes, err := config.PlanTemplate(n.Root, template, n.Release, sandboxImage)
		if err != nil {
			return nil, err
		}
		for _, change := range changes {
			if !slices.ContainsFunc(all, func(c config.Change) bool { return c.File == change.File }) {
				all = append(all, change)
			}
		}
	}
	return all[len(covered):], nil
}

// BootWarnings says what at boot may still undo or bypass a bake.
func (n *Node) BootWarnings() []string {
	if n.Flavor == AL2023 && !n.AwaitsNodeadm() && !regexp.MustCompile(`^localhost/kubernetes/pause(:latest)?$`).MatchString(n.Config.SandboxImage.Value) {
		return []string{fmt.Sprintf("nodeadm wrote the sandbox image %q (%s), and will again at boot: remove it from the NodeConfig's spec.containerd.config",
			n.Config.SandboxImage.Value, n.Config.SandboxImage.Where())}
	}
	if n.Flavor != UbuntuEKS {
		return nil
	}
	const helper = ubuntuDir + "/pull-sandbox-image.sh"
	script, _ := n.Root.ReadFile(helper)
	script = regexp.MustCompile(`(?m)^\s*#.*$`).ReplaceAll(script, nil)
	pull := regexp.MustCompile(`\bpull\b|content\s+fetch|pull-image`).FindIndex(script)
	look := regexp.MustCompile(`\b(images?|i)\s+(ls|list|check)\b|\binspecti\b|crictl\b.*\bimages\b`).FindIndex(script)
	if pull != nil && (look == nil || look[0] > pull[0]) {
		return []string{helper + " pulls the sandbox image without first looking for it, so bootstrap would still ask a registry: make it exit early if the image is present"}
	}
	return nil
}

// Apply makes changes, each file at once. With reverse, it takes them back.
func Apply(root rootfs.Root, changes []config.Change, reverse bool) error {
	if reverse {
		changes = slices.Clone(changes)
		slices.Reverse(changes)
	}
	for _, change := range changes {
		data := change.After
		if reverse {
			data = change.Before
		}
		var err error
		if data == nil {
			_, err = root.Remove(change.File)
		} else {
			_, err = root.WriteFile(change.File, data, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
