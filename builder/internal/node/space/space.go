//go:build linux

// Package space measures disks, and what images take on them.
package space

import (
	"context"
	"fmt"
	"strings"

	"github.com/docker/go-units"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// Reserve is the share of a disk below which kubelet starts to collect images and evict pods.
	Reserve = 0.15
	// inflation is about what gzip layers of real programs grow by. It serves only for warnings before a first unpack.
	inflation = 2.7
)

// Disk is a file system.
type Disk struct {
	Device     uint64
	Size, Free int64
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
	return Disk{Device: folder.Dev, Size: int64(fs.Blocks) * fs.Bsize, Free: int64(fs.Bavail) * fs.Bsize}, nil
}

// Text returns a number of bytes as people read it.
func Text(bytes int64) string {
	return units.HumanSizeWithPrecision(float64(bytes), 3)
}

// Usage is what images take in containerd's root. Least and Likely include Blobs, and are equal if every size is known.
type Usage struct {
	Blobs, Least, Likely int64
}

// Measure adds up the blobs and snapshots of images that a store lacks. What they share counts once.
func Measure(images []receipt.Image, observed *state.Observed, sizes receipt.Sizes) Usage {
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
			usage.Least += size
			usage.Likely += size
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
func Whole(images []receipt.Image, sizes receipt.Sizes) Usage {
	return Measure(images, state.NewObserved(""), sizes)
}

// lacking returns the snapshots that would be unpacked, each with its layer.
func lacking(images []receipt.Image, observed *state.Observed) map[string]receipt.Layer {
	layers := map[string]receipt.Layer{}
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
func Complete(ctx context.Context, sizes receipt.Sizes, images []receipt.Image, observed *state.Observed, blobs bundle.Blobs) error {
	for name, missing := range lacking(images, observed) {
		if _, known := sizes[name]; known {
			continue
		}
		size, err := layer.UnpackedSize(ctx, blobs, missing.Descriptor)
		if err != nil {
			return err
		}
		sizes[name] = size
	}
	return nil
}
