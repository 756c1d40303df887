//go:build linux

package volume

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/docker/go-units"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	// kubeletLimit is the share of the disk from which kubelet, by default, collects images and evicts pods.
	kubeletLimit = 0.85
	// roomyShare is what kubelet collects down to, and what a size that we choose keeps under.
	roomyShare = 0.80

	// recordBytes allows for what a blob, a snapshot or a name takes in containerd's databases and folders.
	recordBytes = 16 << 10

	// XFS keeps its log out of the size that it reports, and counts its reserves as used.
	logBytes     = 66 * mib // with the partition tables
	reserveBytes = 48 * mib
	reserveShare = 0.01
	// smallestDisk is a little over what mkfs.xfs accepts.
	smallestDisk = 320 * mib
)

// storeSize is the bytes that a store of some images takes in a file system.
type storeSize int64

// measure reads each layer that is to be unpacked, as no manifest says what it inflates to.
func measure(ctx context.Context, images []receipt.Image, from bundle.Blobs, progress func(done, total int64)) (storeSize, error) {
	var size atomic.Int64
	blobs := map[digest.Digest]ocispec.Descriptor{}
	snapshots := map[string]bool{}
	// A layer is unpacked once for each chain of layers that it lies on.
	copies := map[digest.Digest]int64{}
	for _, image := range images {
		size.Add(int64(len(image.Names)) * recordBytes)
		for _, blob := range image.Blobs() {
			blobs[blob.Digest] = blob
		}
		for i, name := range containerd.ChainIDs(image.Resolved()) {
			if image.Unpack && !snapshots[name] {
				snapshots[name] = true
				copies[image.Layers[i].Digest]++
			}
		}
	}
	var layers []ocispec.Descriptor
	for _, blob := range blobs {
		size.Add(blob.Size + recordBytes)
		if copies[blob.Digest] > 0 {
			layers = append(layers, blob)
		}
	}
	// Largest first, so that no core is left alone with a large one at the end.
	slices.SortFunc(layers, func(a, b ocispec.Descriptor) int { return cmp.Compare(b.Size, a.Size) })

	var read atomic.Int64
	total := bundle.TotalSize(layers)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for _, layer := range layers {
		group.Go(func() error {
			unpacked, err := containerd.UnpackedSize(ctx, from, layer)
			if err != nil {
				return fmt.Errorf("measuring layer %s: %w", layer.Digest, err)
			}
			size.Add(copies[layer.Digest] * (unpacked + recordBytes))
			progress(read.Add(layer.Size), total)
			return nil
		})
	}
	err := group.Wait()
	return storeSize(size.Load()), err
}

// diskAt returns the size of a disk of which the store takes this share.
func (s storeSize) diskAt(share float64) int64 {
	fileSystem := float64(s+reserveBytes) / (share - reserveShare)
	return max(int64(fileSystem)+logBytes, smallestDisk)
}

// disk returns the size that a disk for the store has, unless the user names one.
func (s storeSize) disk() int64 {
	return roundUp(s.diskAt(roomyShare), gib)
}

// checkFits refuses a disk on which kubelet would be under pressure from the start.
func (s storeSize) checkFits(diskSize int64) error {
	if diskSize >= s.diskAt(kubeletLimit) {
		return nil
	}
	return failure.DiskFull.Mark(fmt.Errorf(
		"a disk of %s is too small to hold %s of images and a file system, and stay under kubelet's limit of %.0f%%: make it %dGiB",
		sizeText(diskSize), sizeText(int64(s)), 100*kubeletLimit, s.disk()/gib))
}

func roundUp(n, unit int64) int64 {
	return (n + unit - 1) / unit * unit
}

func sizeText(bytes int64) string {
	return units.BytesSize(float64(bytes))
}
