//go:build linux

package node

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
)

const (
	// NodeadmPauseName is hard-coded in the config that nodeadm writes at every boot.
	NodeadmPauseName = "localhost/kubernetes/pause:latest"
	// PauseTar is where EKS images keep their pause image. nodeadm imports it again for SOCI.
	PauseTar = "/etc/eks/pause.tar"

	nodeadmBinary = "/usr/bin/nodeadm"
	// nodeadm writes this beside the config, and on a build instance it writes neither.
	nodeadmRuntimeSpec = "/etc/containerd/base-runtime-spec.json"
)

// NodeadmHasRun reports whether nodeadm has ever configured containerd here.
func (n *Node) NodeadmHasRun() bool { return n.Root.Exists(nodeadmRuntimeSpec) }

// AwaitsNodeadm reports whether this is an AL2023 node on which nodeadm has yet to write containerd's config.
func (n *Node) AwaitsNodeadm() bool {
	return n.Flavor == AL2023 && !n.NodeadmHasRun() &&
		(n.StandIn != nil || !strings.HasPrefix(n.Config.SandboxImage.Value, strings.TrimSuffix(NodeadmPauseName, ":latest")))
}

// useNodeadmStandIn takes a config of the shape that nodeadm will write in place of the one on disk.
func (n *Node) useNodeadmStandIn(command command, opts Options) error {
	text := `version = 3
[plugins."io.containerd.cri.v1.images"]
discard_unpacked_layers = true
pinned_images.sandbox = "%[1]s"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
%[2]s`
	if !n.Release.AtLeast(2, 0, 0) {
		text = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "%[1]s"
containerd.discard_unpacked_layers = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
%[2]s`
	}
	n.StandIn = fmt.Appendf(nil, text, NodeadmPauseName, "runtime_type = \"io.containerd.runc.v2\"\noptions.SystemdCgroup = true\n")
	config, err := n.Config.With([]config.Change{{File: n.Config.Path, After: n.StandIn}})
	if err == nil {
		n.setConfig(config, command, opts)
	}
	return err
}

// CheckPauseName refuses a name that the node would not use once it has booted.
func (n *Node) CheckPauseName(name string) error {
	if n.Flavor != AL2023 {
		return nil
	}
	if name != NodeadmPauseName {
		return fmt.Errorf("the pause name %q cannot last on AL2023, where nodeadm rewrites containerd's config at every boot with %s: leave --pause-name at its default", name, NodeadmPauseName)
	}
	if n.nodeadmPullsPause() {
		return errors.New("this node's nodeadm is older than AMI v20241115, and points containerd at ECR's eks/pause at every boot: start from a newer source AMI")
	}
	return nil
}

func (n *Node) nodeadmPullsPause() bool {
	name, _ := n.Root.Path(nodeadmBinary)
	f, err := os.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return false
	}
	program, err := unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(program) }()
	return !bytes.Contains(program, []byte("localhost/kubernetes/pause")) && bytes.Contains(program, []byte("eks/pause"))
}
