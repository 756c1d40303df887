//go:build linux

// Package space measures disks, and what images take on them.
package space

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

const (
	// Reserve is the share of a disk below which kubelet starts to collect images and evict pods.
	Reserve = 0.15
	// InodeReserve is the same for inodes.
	// https://kubernetes.io/docs/concepts/scheduling-eviction/node-pressure-eviction/#hard-eviction-thresholds
	InodeReserve = 0.05
	// inflation is about what gzip layers of real programs grow by. It serves only for warnings before a first unpack.
	inflation = 2.7
)

// Disk is a file system.
type Disk struct {
	Device     uint64
	Size, Free int64
	// Inodes is 0 on a file system that has no limit on them.
	Inodes, FreeInodes int64
	// Clones means that the file system is of a kind that can copy a file without using space.
	Clones bool
}

// DiskOf describes the file system that holds dir, or would hold it.
func DiskOf(dir string) (Disk, error) {
	dir = rootfs.NearestExisting(dir)
	var folder unix.Stat_t
	var fs unix.Statfs_t
	err := unix.Stat(dir, &folder)
	if err == nil {
		err = unix.Statfs(dir, &fs)
	}
	if err != nil {
		return Disk{}, fmt.Errorf("measuring the disk of %s: %w", dir, err)
	}
	return Disk{Device: folder.Dev, Size: int64(fs.Blocks) * fs.Bsize, Free: int64(fs.Bavail) * fs.Bsize, Inodes: int64(fs.Files), FreeInodes: int64(fs.Ffree),
		Clones: fs.Type == unix.XFS_SUPER_MAGIC || fs.Type == unix.BTRFS_SUPER_MAGIC}, nil
}

// TooSmall is the refusal of a bake for lack of room.
type TooSmall struct {
	Err error
	// Size is the size of a file system that would do, in bytes.
	Size int64
}

func (e TooSmall) Error() string { return e.Err.Error() }

// Unwrap makes it a [failure.DiskFull].
func (e TooSmall) Unwrap() error { return failure.DiskFull.Mark(e.Err) }

// SizeFor returns how large the disk must be to hold so many more bytes, and be at most percent full. It is whole GiB.
func (d Disk) SizeFor(bytes int64, percent int) int64 {
	const overhead, gib = 1.1, 1 << 30 // a file system needs room for its own tables, and may reserve blocks for root
	return gib * int64(math.Ceil(overhead*float64(d.Size-d.Free+bytes)*100/float64(percent)/gib))
}

// CheckReserve returns an error if taking so many bytes and inodes would make kubelet evict pods. place names the disk.
func (d Disk) CheckReserve(bytes, inodes int64, place string) error {
	switch {
	case bytes > 0 && float64(d.Free-bytes) < Reserve*float64(d.Size):
		return failure.DiskFull.Mark(fmt.Errorf("it needs about %s, which would leave less than %.0f%% of %s free: free some space", bytesize.Format(bytes), 100*Reserve, place))
	case inodes > 0 && d.Inodes > 0 && float64(d.FreeInodes-inodes) < InodeReserve*float64(d.Inodes):
		return failure.DiskFull.Mark(fmt.Errorf("it needs about %d inodes, which would leave less than %.0f%% of those of %s free: delete some files", inodes, 100*InodeReserve, place))
	}
	return nil
}

// Used returns the bytes that the files under dir take. Files that cannot be read are not counted.
func Used(dir string) int64 {
	var used int64
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			used += stat.Blocks * 512
		}
		return nil
	})
	return used
}

// Usage is what images take in containerd's root. Least and Likely include Blobs, and are equal if every size is known.
type Usage struct {
	Blobs, Least, Likely int64
	// Inodes counts the files of the snapshots whose size is known.
	Inodes int64
}

// Measure adds up the blobs and snapshots of images that a store lacks. What they share counts once.
func Measure(images []state.Image, observed *state.Observed, sizes state.Sizes) Usage {
	var usage Usage
	counted := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if !counted[blob.Digest] && observed.Blobs[blob.Digest] != state.Present {
				counted[blob.Digest] = true
				usage.Blobs += blob.Size
			}
		}
	}
	usage.Least = usage.Blobs
	usage.Likely = usage.Blobs
	for name, missing := range lacking(images, observed) {
		size, known := sizes[name]
		switch {
		case known:
			usage.Least += size.Bytes
			usage.Likely += size.Bytes
			usage.Inodes += size.Inodes
		case strings.HasSuffix(missing.MediaType, "tar"):
			usage.Least += missing.Size
			usage.Likely += missing.Size
		default:
			usage.Least += missing.Size
			usage.Likely += int64(float64(missing.Size) * inflation)
		}
	}
	return usage
}

// Whole is [Measure] for an empty store.
func Whole(images []state.Image, sizes state.Sizes) Usage {
	return Measure(images, state.NewObserved(""), sizes)
}

// lacking returns the snapshots that would be unpacked, each with its layer.
func lacking(images []state.Image, observed *state.Observed) map[string]state.Layer {
	layers := map[string]state.Layer{}
	for _, image := range images {
		for i, name := range image.ChainIDs() {
			if image.Unpack && observed.Snapshots[name].Condition != state.Present {
				layers[name] = image.Layers[i]
			}
		}
	}
	return layers
}

// Complete adds to sizes those of the snapshots that a store lacks and no bake has recorded, by reading their layers.
func Complete(ctx context.Context, sizes state.Sizes, images []state.Image, observed *state.Observed, blobs bundle.Blobs) error {
	for name, missing := range lacking(images, observed) {
		if sizes[name].Inodes > 0 {
			continue
		}
		size, err := layer.UnpackedSize(ctx, blobs, missing.Descriptor)
		if err != nil {
			return err
		}
		size.Bytes = cmp.Or(sizes[name].Bytes, size.Bytes)
		sizes[name] = size
	}
	return nil
}
