package distro

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"

const al2Template = "/etc/eks/containerd/containerd-config.toml"

// al2 is the EKS image of Amazon Linux 2, whose bootstrap.sh copies a template over the config.
type al2 struct{ generic }

func (al2) Name() string        { return "al2" }
func (al2) Archive() ArchiveUse { return ArchiveKept }

func (al2) Matches(root rootfs.Root) bool {
	return root.Exists(al2Template)
}

func (k al2) Templates(root rootfs.Root) ([]string, error) {
	return []string{al2Template}, requireTemplate(root, k, al2Template)
}
