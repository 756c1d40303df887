package distro

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"

// otherRuntime is a kind of node whose kubelet does not use the containerd, or the config, that we would change.
type otherRuntime struct {
	name    string
	why     string
	matches func(rootfs.Root) bool
}

func unsupported() []otherRuntime {
	const rancher = "it runs its own containerd on a config that it generates; use its pause-image setting and agent/images folder"
	return []otherRuntime{
		{"Bottlerocket", "it renders containerd's config from its API settings at every boot; put the images on its data volume with prebake volume", isBottlerocket},
		{"RKE2", rancher, isRancher("rke2")},
		{"k3s", rancher, isRancher("k3s")},
		{"CRI-O", "it has its own store and config; use pause_image and pinned_images in crio.conf", usesCRIO},
	}
}

func isBottlerocket(root rootfs.Root) bool {
	return osRelease(root, "ID") == "bottlerocket"
}

func isRancher(program string) func(rootfs.Root) bool {
	return func(root rootfs.Root) bool {
		return hasAny(root, "/var/lib/rancher/"+program, "/etc/rancher/"+program) || root.LookPath(program) != ""
	}
}

// usesCRIO is true if CRI-O is installed and is more than a bystander.
func usesCRIO(root rootfs.Root) bool {
	if root.LookPath("crio") == "" && !root.Exists("/etc/crio") {
		return false
	}
	enabled, _ := root.Glob("/etc/systemd/system/*.wants/crio.service")
	_, named := KubeletSetting(root, "crio.sock")
	return len(enabled) > 0 || named || root.LookPath("containerd") == ""
}
