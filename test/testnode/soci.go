//go:build linux

package testnode

import "path/filepath"

// SOCIRoot is where SOCI keeps its snapshots.
const SOCIRoot = "/var/lib/soci-snapshotter-grpc"

// AddSOCI installs SOCI as AL2023 has it: started by its socket, with no config, and unknown to containerd.
// Call it before [Node.Boot].
func (n *Node) AddSOCI() {
	n.t.Helper()
	n.Bind(filepath.Join(ToolDir(n.t, "soci"), "soci-snapshotter-grpc"), "/usr/bin/soci-snapshotter-grpc")
	n.copyFiles("soci")
	n.Must("systemctl -q enable soci-snapshotter.socket")
}

// SwitchToSOCI makes a generic node with SOCI use it in EKS's mode, from containerd's next start.
func (n *Node) SwitchToSOCI() {
	n.t.Helper()
	table := `[plugins."io.containerd.cri.v1.images"]`
	if n.ConfigVersion() == "2" {
		table = `[plugins."io.containerd.grpc.v1.cri".containerd]`
	}
	table += "\nsnapshotter = \"soci\"\ndisable_snapshot_annotations = false\n"
	n.WriteFile(ConfigFile, n.ReadFile(ConfigFile)+table+n.ReadFile("/usr/share/soci/proxy.toml"))
	n.WriteFile("/etc/soci-snapshotter-grpc/config.toml", n.ReadFile("/usr/share/soci/config.toml"))
}

// LaunchWithFastImagePull is [Node.Launch] for an AL2023 node with SOCI, whose NodeConfig turns SOCI on.
func (n *Node) LaunchWithFastImagePull(userData string) Result {
	n.t.Helper()
	return n.launchAL2023("fast_image_pull=true", userData)
}
