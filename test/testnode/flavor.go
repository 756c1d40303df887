//go:build linux

package testnode

import "strings"

// ConfigFile is containerd's config.
const ConfigFile = "/etc/containerd/config.toml"

// ConfigVersion returns the config version that EKS and image-builder write for the node's containerd.
func (n *Node) ConfigVersion() string {
	if strings.HasPrefix(n.opts.Containerd, "1.") {
		return "2"
	}
	return "3"
}

func (n *Node) addFlavor() {
	n.t.Helper()
	if n.opts.Flavor == "" {
		config, err := files.ReadFile("files/generic/config-v" + n.ConfigVersion() + ".toml")
		check(n.t, err)
		n.WriteFile(ConfigFile, string(config))
	} else {
		n.Must("rm /etc/os-release")
		n.copyFiles(n.opts.Flavor)
	}
	if n.opts.Flavor == "al2023" { // there nodeadm starts containerd
		n.Must("systemctl -q enable nodeadm-config nodeadm-run")
	} else {
		n.Must("systemctl -q enable containerd")
	}
}

// Launch boots the node as a new instance of an EKS image would boot, and returns how its bootstrap ended.
// On AL2023 userData runs between nodeadm's two steps; on the others it holds bootstrap.sh's arguments.
// After that, an AL2023 node runs nodeadm at every boot.
func (n *Node) Launch(userData string) Result {
	n.t.Helper()
	if n.opts.Flavor == "al2023" {
		return n.launchAL2023("", userData)
	}
	n.bootAnew()
	return n.Run("/etc/eks/bootstrap.sh " + userData)
}

func (n *Node) launchAL2023(nodeConfig, userData string) Result {
	n.t.Helper()
	const file = "/etc/node-config"
	n.Must("rm -f " + file) // so that nodeadm waits for the steps below
	n.bootAnew()
	n.WriteFile(file, nodeConfig)
	return n.Run("systemctl start nodeadm-config\n" + userData + "\nsystemctl start nodeadm-run")
}

func (n *Node) bootAnew() {
	n.t.Helper()
	if n.boot != nil {
		n.Shutdown()
	}
	n.Boot()
}
