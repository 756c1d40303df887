//go:build linux

package node

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Flavor is a kind of node.
type Flavor string

// The flavours.
const (
	AL2023    Flavor = "al2023"
	AL2       Flavor = "al2"
	UbuntuEKS Flavor = "ubuntu-eks"
	Generic   Flavor = "generic"
)

// Detect tells the flavour from the node's files. It refuses a node whose runtime
// does not read the config that we would edit.
func Detect(root rootfs.Root) (Flavor, error) {
	has := func(names ...string) bool { return slices.ContainsFunc(names, root.Exists) }
	unsupported := func(name, why string) (Flavor, error) {
		return "", fmt.Errorf("%s is not supported: %s. If kubelet does use the node's own containerd, pass --flavor generic", name, why)
	}
	switch id := osRelease(root, "ID"); {
	case id == "bottlerocket":
		return unsupported("Bottlerocket", "it renders containerd's config from its API settings at every boot")
	case has("/var/lib/rancher/rke2", "/etc/rancher/rke2") || LookPath(root, "rke2") != "":
		return unsupported("RKE2", "it runs its own containerd on a config that it generates; use its pause-image setting and agent/images folder")
	case has("/var/lib/rancher/k3s", "/etc/rancher/k3s") || LookPath(root, "k3s") != "":
		return unsupported("k3s", "it runs its own containerd on a config that it generates; use its pause-image setting and agent/images folder")
	case usesCRIO(root):
		return unsupported("CRI-O", "it has its own store and config; use pause_image and pinned_images in crio.conf")
	// AL2023 has a stub /etc/eks/bootstrap.sh, so that file says nothing.
	case has(nodeadmBinary) || unitFile(root, "nodeadm-config.service") != "" || id == "amzn" && osRelease(root, "VERSION_ID") == "2023" && has("/etc/eks"):
		return AL2023, nil
	case has(ubuntuDir+"/bootstrap.sh", ubuntuTemplate) || id == "ubuntu" && has("/etc/eks/bootstrap.sh"):
		return UbuntuEKS, nil
	case has(al2Template):
		return AL2, nil
	}
	return Generic, nil
}

// usesCRIO is true if CRI-O is installed and is more than a bystander.
func usesCRIO(root rootfs.Root) bool {
	if LookPath(root, "crio") == "" && !root.Exists("/etc/crio") {
		return false
	}
	enabled, _ := root.Glob("/etc/systemd/system/*.wants/crio.service")
	return len(enabled) > 0 || LookPath(root, "containerd") == "" || KubeletSetting(root, "crio.sock") != ""
}

func osRelease(root rootfs.Root, key string) string {
	data, err := root.ReadFile("/etc/os-release")
	if err != nil {
		data, _ = root.ReadFile("/usr/lib/os-release")
	}
	if m := regexp.MustCompile(`(?m)^` + key + `=["']?([^"'\r\n]*)`).FindSubmatch(data); m != nil {
		return string(m[1])
	}
	return ""
}
