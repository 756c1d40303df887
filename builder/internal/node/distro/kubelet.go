package distro

import (
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

// Place is a line of one of the node's files.
type Place struct {
	File string
	Line int
}

func (p Place) String() string {
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// KubeletSetting returns where kubelet's command line has a text.
func KubeletSetting(root rootfs.Root, text string) (Place, bool) {
	const unit = "kubelet.service"
	files := slices.Concat(systemd.Files(root, unit), systemd.EnvironmentFiles(root, unit), []string{
		"/var/lib/kubelet/kubeadm-flags.env",
		"/etc/default/kubelet",
		"/etc/sysconfig/kubelet",
		"/etc/eks/kubelet/environment",
		"/var/snap/kubelet-eks/current/args",
	})
	for _, file := range files {
		data, _ := root.ReadFile(file)
		for i, line := range strings.Split(string(data), "\n") {
			if strings.Contains(line, text) && !systemd.IsComment(line) {
				return Place{File: file, Line: i + 1}, true
			}
		}
	}
	return Place{}, false
}
