package distro

import (
	"bytes"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

const (
	al2Template = "/etc/eks/containerd/containerd-config.toml"
	al2Helper   = "/etc/eks/containerd/pull-sandbox-image.sh"
	// al2Config is what bootstrap.sh compares the template with, once it has replaced al2Placeholder in that.
	al2Config      = "/etc/containerd/config.toml"
	al2Placeholder = "SANDBOX_IMAGE"
	// al2Unit is required by kubelet, and installed by bootstrap.sh only if those two differ.
	al2Unit = "sandbox-image.service"
)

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

// Additions keeps the placeholder in the template, as our edit takes it out of the sandbox image's line.
// The rendered template then differs from any copy of it, whether an earlier step made that or a later one does.
func (al2) Additions(root rootfs.Root) ([]Addition, error) {
	additions, err := helperAdditions(root, al2Helper)
	if err != nil || systemd.Installed(root, al2Unit) {
		return additions, err
	}
	template, err := root.ReadFile(al2Template)
	if err != nil {
		return nil, err
	}
	placeholder := Addition{
		File:   al2Template,
		Effect: "keeps its placeholder in a comment, so that bootstrap.sh still installs " + al2Unit,
		line:   "# bootstrap.sh sets kubelet up only if it has something to replace: " + al2Placeholder,
	}
	current, _ := root.ReadFile(al2Config) // with none, they differ
	if bytes.Equal(template, current) && !bytes.Contains(template, []byte(al2Placeholder)) {
		placeholder.Danger = al2Template + " is the same as " + al2Config + ", so bootstrap.sh would not install " + al2Unit + ", and kubelet would not start"
		placeholder.Fatal = true
	}
	return append(additions, placeholder), nil
}
