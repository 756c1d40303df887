//go:build linux

package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Kind is a kind of file system, by the kernel's name for it.
type Kind string

// The kinds that can be baked.
const (
	XFS  Kind = "xfs"
	Ext4 Kind = "ext4"
)

// FileSystem is a file system and its place on a disk.
type FileSystem struct {
	Extent
	Kind Kind
}

// CheckKernel returns an error if this machine's kernel has no driver for the kind. It loads the driver's module.
func (k Kind) CheckKernel() error {
	fd, err := unix.Fsopen(string(k), unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("this machine's kernel cannot mount %[1]s: run modprobe %[1]s, or build on another machine", k)
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return nil // the mount itself reports any other failure
}

// kindAt returns the kind of file system that starts at an offset, or "" for any other contents.
func (d *Disk) kindAt(offset int64) (Kind, error) {
	const ext4MagicOffset = 1080
	start := make([]byte, 2048)
	if _, err := d.File.ReadAt(start, offset); err != nil {
		return "", fmt.Errorf("reading the disk at byte %d: %w", offset, err)
	}
	switch {
	case bytes.HasPrefix(start, []byte("XFSB")):
		return XFS, nil
	case bytes.HasPrefix(start[ext4MagicOffset:], []byte{0x53, 0xef}):
		return Ext4, nil
	}
	return "", nil
}

// Mount is [Disk.WithLoop] and [WithMounted] in one call.
func (d *Disk) Mount(fs FileSystem, mode Access, work func(Namespace) error) error {
	// The device itself stays writable, so that the kernel can replay the log of a disk that was not unmounted.
	return d.WithLoop(fs.Extent, ReadWrite, func(loop *os.File) error { return WithMounted(loop, fs.Kind, mode, work) })
}

// growFileSystem makes a file system as large as its extent.
func (d *Disk) growFileSystem(ctx context.Context, fs FileSystem) error {
	if fs.Kind == XFS {
		return d.Mount(fs, ReadWrite, func(Namespace) error { return run(ctx, "xfsprogs", "xfs_growfs", "-d", MountPoint) })
	}
	// Growing ext4 while it is mounted needs CAP_SYS_RESOURCE, which many containers lack.
	// The flag -f skips the demand for a check since the last mount, which would read every inode.
	return d.WithLoop(fs.Extent, ReadWrite, func(loop *os.File) error { return run(ctx, "e2fsprogs", "resize2fs", "-f", loop.Name()) })
}

func run(ctx context.Context, inPackage, program string, args ...string) error {
	path := rootfs.Host.LookPath(program)
	if path == "" {
		return fmt.Errorf("%s is not on PATH: install the package %s", program, inPackage)
	}
	if _, err := rootfs.Host.Output(ctx, path, args...); err != nil {
		return fmt.Errorf("running %s: %w", program, err)
	}
	return nil
}

// The kernel's interface for mapping a file system's space: https://man7.org/linux/man-pages/man2/ioctl_getfsmap.2.html
const (
	ioctlGetFSMap    = 0xc0c0583b
	fsmapSpecialUser = 0x10 // FMR_OF_SPECIAL_OWNER
	fsmapLast        = 0x20 // FMR_OF_LAST
	fsmapFree        = 1    // FMR_OWN_FREE
)

type fsmapRecord struct {
	device, flags                   uint32
	physical, owner, offset, length uint64
	_                               [3]uint64
}

type fsmapQuery struct {
	_, _, count, entries uint32
	_                    [6]uint64
	low, high            fsmapRecord
	records              [1024]fsmapRecord
}

// FreeSpace returns the parts of the disk that a file system does not use, by its own account, in ascending order.
func (d *Disk) FreeSpace(fs FileSystem) (free []Extent, err error) {
	err = d.Mount(fs, ReadOnly, func(Namespace) error {
		top, err := os.Open(MountPoint)
		if err != nil {
			return err
		}
		defer top.Close()
		query := &fsmapQuery{high: fsmapRecord{
			device: math.MaxUint32, flags: math.MaxUint32, physical: math.MaxUint64, owner: math.MaxUint64, offset: math.MaxUint64,
		}}
		query.count = uint32(len(query.records))
		for query.low.flags&fsmapLast == 0 {
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, top.Fd(), ioctlGetFSMap, uintptr(unsafe.Pointer(query))); errno != 0 {
				return fmt.Errorf("listing the file system's free space: %w", errno)
			}
			if query.entries == 0 {
				break
			}
			for _, record := range query.records[:query.entries] {
				if record.flags&fsmapSpecialUser != 0 && record.owner == fsmapFree {
					free = append(free, Extent{Offset: fs.Offset + int64(record.physical), Length: int64(record.length)})
				}
			}
			query.low = query.records[query.entries-1]
		}
		return nil
	})
	return free, err
}
