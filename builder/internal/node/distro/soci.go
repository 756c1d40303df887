package distro

import (
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

const (
	// SOCI is the name by which containerd knows that snapshotter.
	SOCI = "soci"
	// SOCIAddress is its usual socket.
	SOCIAddress = "/run/soci-snapshotter-grpc/soci-snapshotter-grpc.sock"
	// SOCIProgram is its daemon.
	SOCIProgram = "soci-snapshotter-grpc"
)

// SOCICommand returns what runs the node's own SOCI on its own root and config, and at address.
// It returns nil if the node has no SOCI.
func SOCICommand(root rootfs.Root, address string) []string {
	unit, _ := systemd.ReadCommand(root, "soci-snapshotter.service") // without one, the defaults hold
	program := root.LookPath(SOCIProgram)
	if len(unit.Args) > 0 && strings.HasSuffix(unit.Args[0], "/"+SOCIProgram) && root.IsProgram(unit.Args[0]) {
		program = unit.Args[0]
	}
	if program == "" {
		return nil
	}
	command := []string{program, "--address", address}
	for i, arg := range unit.Args {
		name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !joined && i+1 < len(unit.Args) {
			value = unit.Args[i+1]
		}
		// nodeadm writes the config only at boot.
		applies := name == "root" || (name == "config" && root.Exists(value))
		if applies && strings.HasPrefix(arg, "-") {
			command = append(command, "--"+name, value)
		}
	}
	return command
}
