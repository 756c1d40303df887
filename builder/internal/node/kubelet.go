//go:build linux

package node

import (
	"context"
	"fmt"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// KubeletSetting returns the file and line where kubelet's command line has text, or "".
func KubeletSetting(root rootfs.Root, text string) string {
	units := unitFiles(root, "kubelet.service")
	files := append(units, "/var/lib/kubelet/kubeadm-flags.env", "/etc/default/kubelet", "/etc/sysconfig/kubelet",
		"/etc/eks/kubelet/environment", "/var/snap/kubelet-eks/current/args")
	for _, unit := range units {
		for key, value := range assignments(root, unit) {
			if key == "EnvironmentFile" {
				files = append(files, strings.TrimPrefix(value, "-"))
			}
		}
	}
	for _, file := range files {
		data, _ := root.ReadFile(file)
		for i, line := range strings.Split(string(data), "\n") {
			if line = strings.TrimSpace(line); strings.Contains(line, text) && line[0] != '#' && line[0] != ';' {
				return fmt.Sprintf("%s:%d", file, i+1)
			}
		}
	}
	return ""
}

// KubeletRelease returns kubelet's version, if it can be had.
func (n *Node) KubeletRelease(ctx context.Context) (config.Release, bool) {
	out, err := output(ctx, n.Root, LookPath(n.Root, "kubelet"), "--version")
	if err != nil {
		return config.Release{}, false
	}
	r, err := config.ParseRelease(strings.TrimPrefix(out, "Kubernetes "))
	return r, err == nil
}
