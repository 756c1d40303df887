package receipt

import (
	"os"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// bootFile exists while the guard runs. Its first line names the boot, and its second line the machine.
const bootFile = Dir + "/running"

// Crashed reports whether the node went down uncleanly, and has had no deep check since.
//
// A note from another machine is no sign of a crash. It comes from a machine image that was taken while the builder
// was running, and a bake syncs all that it writes.
func Crashed(root rootfs.Root) bool {
	note, err := root.ReadFile(bootFile)
	boot, machine, _ := strings.Cut(strings.TrimSpace(string(note)), "\n")
	isOtherMachine := machine != "" && machine != machineID() && root == rootfs.Host
	return err == nil && boot != bootID() && !isOtherMachine
}

// NoteRunning records this boot. [Crashed] then reports false until the next unclean shutdown.
func NoteRunning(root rootfs.Root) error {
	_, err := root.WriteFile(bootFile, []byte(bootID()+"\n"+machineID()+"\n"), 0o644)
	return err
}

// NoteStopped removes the record of this boot, but leaves the record of a crash.
func NoteStopped(root rootfs.Root) error {
	if Crashed(root) {
		return nil
	}
	_, err := root.Remove(bootFile)
	return err
}

func bootID() string { return firstLine("/proc/sys/kernel/random/boot_id") }

// machineID tells one instance from another. Each instance has its own UUID in its firmware, even if the machine image
// kept the builder's /etc/machine-id. The result is hashed, because both values are meant to stay private.
func machineID() string {
	return digest.FromString(firstLine("/sys/class/dmi/id/product_uuid") + " " + firstLine("/etc/machine-id")).Encoded()
}

// firstLine returns "" for a file that cannot be read.
func firstLine(file string) string {
	data, _ := os.ReadFile(file)
	line, _, _ := strings.Cut(string(data), "\n")
	return line
}
