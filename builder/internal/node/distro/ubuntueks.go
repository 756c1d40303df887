package distro

import (
	"regexp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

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

func (ubuntuEKS) Warnings(root rootfs.Root, _ *config.Config) []string {
	script, _ := root.ReadFile(ubuntuHelper)
	script = regexp.MustCompile(`(?m)^\s*#.*$`).ReplaceAll(script, nil)
	pull := regexp.MustCompile(`\bpull\b|content\s+fetch|pull-image`).FindIndex(script)
	if pull == nil {
		return nil
	}
	look := regexp.MustCompile(`\b(images?|i)\s+(ls|list|check)\b|\binspecti\b|crictl\b.*\bimages\b`).FindIndex(script)
	if look != nil && look[0] <= pull[0] {
		return nil
	}
	return []string{ubuntuHelper + " pulls the sandbox image without first looking for it, so bootstrap would still ask a registry: make it exit early if the image is present"}
}
