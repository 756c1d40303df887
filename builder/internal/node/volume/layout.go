//go:build linux

package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
)

// Layout is how a disk is arranged. Its text is what users write.
type Layout string

const (
	// Bottlerocket is the data volume of that system: one GPT partition, with the store at var/lib/containerd.
	Bottlerocket Layout = "bottlerocket"
	// Containerd is a bare file system to mount at containerd's root.
	Containerd Layout = "containerd"
)

// What Bottlerocket looks for. Its first boot finds the partition by its GUID, and it mounts it by its name.
const (
	partitionType = "626f7474-6c65-6474-6861-726d61726b73"
	partitionGUID = "5b94e8df-28b8-485c-9d19-362263b5944c"
	partitionName = "BOTTLEROCKET-DATA"

	// cacheLabel write-protects images. Bottlerocket gives it only to folders that its own containerd creates.
	cacheLabel = "system_u:object_r:cache_t:s0"
	// pauseRepository is where Bottlerocket imports its own sandbox image at every start of kubelet.
	pauseRepository = "localhost/kubernetes/pause"
)

// fileSystem returns where the file system lies on a disk of this size.
func (l Layout) fileSystem(diskSize int64) disk.FileSystem {
	whole := disk.Extent{Length: diskSize / mib * mib}
	if l == Bottlerocket {
		whole = disk.Extent{Offset: mib, Length: whole.Length - 2*mib} // a copy of the table lies at each end
	}
	return disk.FileSystem{Extent: whole, Kind: disk.XFS}
}

// storeIn returns containerd's root in a mounted file system.
func (l Layout) storeIn(mountPoint string) string {
	if l == Bottlerocket {
		return filepath.Join(mountPoint, "var/lib/containerd")
	}
	return mountPoint
}

func writePartitionTable(d *disk.Disk) error {
	partition := Bottlerocket.fileSystem(d.Size)
	table := gpt.Table{
		LogicalSectorSize: d.SectorSize,
		ProtectiveMBR:     true,
		Partitions: []*gpt.Partition{{
			Index: 1,
			Start: uint64(partition.Offset) / uint64(d.SectorSize),
			Size:  uint64(partition.Length),
			Type:  partitionType,
			GUID:  partitionGUID,
			Name:  partitionName,
		}},
	}
	if err := table.Write(d.File, d.Size); err != nil {
		return fmt.Errorf("writing the partition table: %w", err)
	}
	return nil
}

// findFileSystem looks for the file system as a node of this layout does.
func findFileSystem(d *disk.Disk, layout Layout) (disk.FileSystem, error) {
	if layout == Containerd {
		return layout.fileSystem(d.Size), nil
	}
	return d.Named(partitionName)
}

// writeActiveSnapshotter tells Bottlerocket which snapshotter the store is for. A node that is set to another one
// then empties the store. Without the file it would keep images that it cannot unpack, and their pods would not start:
// https://github.com/bottlerocket-os/bottlerocket-core-kit/pull/582
func writeActiveSnapshotter(mountPoint string) error {
	dir := filepath.Join(mountPoint, "var/cache/containerd")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "active-snapshotter"), []byte(`ACTIVE_SNAPSHOTTER="`+Snapshotter+"\"\n"), 0o644)
}

// labelTree gives a folder and all in it Bottlerocket's SELinux label for images.
func labelTree(dir string) error {
	value := []byte(cacheLabel + "\x00") // as the kernel stores it
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// Writing the same label again would change the block, which a snapshot would then have to upload.
		present := make([]byte, len(value))
		if n, err := unix.Lgetxattr(path, "security.selinux", present); err == nil && bytes.Equal(present[:n], value) {
			return nil
		}
		err = unix.Lsetxattr(path, "security.selinux", value, 0)
		if errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("this machine's SELinux policy refuses Bottlerocket's label %s: "+
				"run setenforce 0, or build on a machine without SELinux", cacheLabel)
		}
		if err != nil {
			return &os.PathError{Op: "labelling", Path: path, Err: err}
		}
		return nil
	})
}
