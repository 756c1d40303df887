//go:build linux

package testnode

import (
	"fmt"
	"os"
	"path/filepath"
)

// RootOffset is where the root partition of a machine image starts, in bytes.
const RootOffset = 4 << 20

// DiskFormat is a partition table and a file system.
type DiskFormat string

// The formats. GPTWithXFS is laid out as AL2023 is: partition 1 comes last, behind two that boot the machine.
const (
	GPTWithXFS  DiskFormat = "gpt-xfs"
	MBRWithExt4 DiskFormat = "mbr-ext4"
)

// Flavor returns the node's [Options.Flavor].
func (n *Node) Flavor() string { return n.opts.Flavor }

// MountCommand returns a shell command that mounts the file system at an offset of an image file.
// XFS needs nouuid for copies of one image, and ext4 refuses that option.
func MountCommand(file string, offset int, dir string) string {
	return fmt.Sprintf(`mount -o loop,noatime,offset=%[2]d$([ "$(blkid -p -O %[2]d -o value -s TYPE %[1]s)" != xfs ] || echo ,nouuid) %[1]s %[3]s`, file, offset, dir)
}

// WriteImage writes a new raw disk image of so many MiB, whose root has the files of the node. The node must not be booted.
func (n *Node) WriteImage(file string, format DiskFormat, mib int) {
	n.t.Helper()
	created, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) // only a file made here is formatted
	check(n.t, err)
	check(n.t, created.Truncate(int64(mib)<<20))
	sectors := (mib<<20 - RootOffset - 1<<20) / 512
	mkfs := "mkfs.ext4 -q -E nodiscard"
	if format == GPTWithXFS {
		mkfs = filepath.Join(ToolDir(n.t, "xfsprogs"), "mkfs.xfs") + " -q -K"
		n.mustHost(filepath.Join(ToolDir(n.t, "sgdisk"), "sgdisk"), "-n", "127:1M:+1M", "-t", "127:ef02", "-n", "128:2M:+2M", "-t", "128:ef00",
			"-c", "128:EFI System", "-A", "128:set:2", "-n", fmt.Sprintf("1:4M:+%d", sectors), file)
	} else {
		entry := []byte{0x80, 0, 0, 0, 0x83, 0, 0, 0, 0, RootOffset / 512 >> 8, 0, 0, byte(sectors), byte(sectors >> 8), byte(sectors >> 16), byte(sectors >> 24)}
		_, err = created.WriteAt(append(append(entry, make([]byte, 48)...), 0x55, 0xaa), 446)
		check(n.t, err)
	}
	_, err = created.WriteAt([]byte("boot code"), 0)
	check(n.t, err)
	check(n.t, created.Close())
	n.mustHost("bash", "-ec", fmt.Sprintf(`PATH=$PATH:/usr/sbin
		loop=$(losetup --find --show --offset %d --sizelimit %d "$0")
		trap 'losetup --detach $loop' EXIT
		%s $loop
		mkdir "$0.root"
		mount $loop "$0.root"
		cp -a "$1/." "$0.root"
		umount "$0.root"
		rmdir "$0.root"`, RootOffset, sectors*512, mkfs), file, n.Root)
}
