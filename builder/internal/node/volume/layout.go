//go:build linux

package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"golang.org/x/sys/unix"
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

// extent is a stretch of a disk, in bytes.
type extent struct {
	offset, length int64
}

// fileSystem returns where the file system lies on a disk of this size.
func (l Layout) fileSystem(diskSize int64) extent {
	whole := diskSize / mib * mib
	if l == Bottlerocket {
		return extent{offset: mib, length: whole - 2*mib} // a copy of the table lies at each end
	}
	return extent{length: whole}
}

// storeIn returns containerd's root in a mounted file system.
func (l Layout) storeIn(mountPoint string) string {
	if l == Bottlerocket {
		return filepath.Join(mountPoint, "var/lib/containerd")
	}
	return mountPoint
}

func writePartitionTable(d *disk) error {
	partition := Bottlerocket.fileSystem(d.size)
	table := gpt.Table{
		LogicalSectorSize: d.sectorSize,
		ProtectiveMBR:     true,
		Partitions: []*gpt.Partition{{
			Index: 1,
			Start: uint64(partition.offset) / uint64(d.sectorSize),
			Size:  uint64(partition.length),
			Type:  partitionType,
			GUID:  partitionGUID,
			Name:  partitionName,
		}},
	}
	if err := table.Write(d.file, d.size); err != nil {
		return fmt.Errorf("writing the partition table: %w", err)
	}
	return nil
}

// findFileSystem looks for the file system as a node of this layout does.
func findFileSystem(d *disk, layout Layout) (extent, error) {
	if layout == Containerd {
		return layout.fileSystem(d.size), nil
	}
	table, err := gpt.Read(d.file, d.sectorSize, d.sectorSize)
	if err != nil {
		return extent{}, fmt.Errorf("reading the partition table: %w", err)
	}
	for _, partition := range table.Partitions {
		if partition.Name == partitionName {
			return extent{offset: partition.GetStart(), length: partition.GetSize()}, nil
		}
	}
	return extent{}, fmt.Errorf("no partition is named %s", partitionName)
}

// labelTree gives a folder and all in it Bottlerocket's SELinux label for images.
func labelTree(dir string) error {
	value := []byte(cacheLabel + "\x00") // as the kernel stores it
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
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
