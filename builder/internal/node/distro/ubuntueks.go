package distro

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"

const (
	ubuntuDir      = "/usr/local/share/eks"
	ubuntuTemplate = ubuntuDir + "/containerd-config.toml"
	nvidiaTemplate = ubuntuDir + "/nvidia-runtime-config.toml"
	ubuntuHelper   = ubuntuDir + "/pull-sandbox-image.sh"
)

// ubuntuEKS is Canonical's EKS image, whose bootstrap.sh copies one of two templates over the config.
type ubuntuEKS struct{ generic }

func (ubuntuEKS) Name() string        { return "ubuntu-eks" }
func (ubuntuEKS) Archive() ArchiveUse { return ArchiveKept }

func (ubuntuEKS) Matches(root rootfs.Root) bool {
	if hasAny(root, ubuntuDir+"/bootstrap.sh", ubuntuTemplate) {
		return true
	}
	return osRelease(root, "ID") == "ubuntu" && root.Exists("/etc/eks/bootstrap.sh")
}

func (k ubuntuEKS) Templates(root rootfs.Root) ([]string, error) {
	templates := []string{ubuntuTemplate}
	if root.Exists(nvidiaTemplate) {
		templates = append(templates, nvidiaTemplate)
	}
	return templates, requireTemplate(root, k, ubuntuTemplate)
}

func (ubuntuEKS) Additions(root rootfs.Root) ([]Addition, error) {
	return helperAdditions(root, ubuntuHelper)
}
