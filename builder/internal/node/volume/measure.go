//go:build linux

package volume

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// recordBytes allows for what a blob, a snapshot or a name takes in containerd's databases and folders.
const recordBytes = 16 << 10

// layerSizer returns the bytes that a layer takes once it is unpacked.
type layerSizer func(ctx context.Context, layer ocispec.Descriptor) (int64, error)

// layerSizes has a [layerSizer] that is exact and one that is quick. Together they read a layer at most once.
type layerSizes struct {
	from bundle.Blobs

	mu   sync.Mutex
	read map[digest.Digest]int64
}

func newLayerSizes(from bundle.Blobs) *layerSizes {
	return &layerSizes{from: from, read: map[digest.Digest]int64{}}
}

// measure adds up a store, with sizeOf for each layer that is to be unpacked, as no manifest says what that takes.
func measure(ctx context.Context, images []state.Image, sizeOf layerSizer, progress func(done, total int64)) (storeSize, error) {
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
		for i, name := range image.ChainIDs() {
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
			unpacked, err := sizeOf(ctx, layer)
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

// exact reads a layer.
func (s *layerSizes) exact(ctx context.Context, blob ocispec.Descriptor) (int64, error) {
	s.mu.Lock()
	size, known := s.read[blob.Digest]
	s.mu.Unlock()
	if known {
		return size, nil
	}
	unpacked, err := layer.UnpackedSize(ctx, s.from, blob)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.read[blob.Digest] = unpacked.Bytes
	return unpacked.Bytes, nil
}

// guess returns the length of a layer's tar stream where that is had without inflating it, and else reads the layer.
// Files take a little more on a disk than in the stream, and tiny ones several times as much.
func (s *layerSizes) guess(ctx context.Context, layer ocispec.Descriptor) (int64, error) {
	blob, err := s.from.Open(ctx, layer)
	if err != nil {
		return 0, err
	}
	defer blob.Close()
	if file, ok := blob.(io.ReaderAt); ok {
		if length, ok := gzipLength(file, layer.Size); ok {
			return length, nil
		}
	}
	return s.exact(ctx, layer)
}

// gzipLength returns what a gzip file's trailer says that it inflates to, unless that is likely far too little.
// The trailer has 32 bits, which a large layer overflows, and counts only the last member, of which eStargz has many.
func gzipLength(file io.ReaderAt, size int64) (int64, bool) {
	var magic, trailer [4]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil || bundle.Compression(magic[:]) != "gzip" {
		return 0, false
	}
	if n, _ := file.ReadAt(trailer[:], size-4); n < len(trailer) {
		return 0, false
	}
	length := int64(binary.LittleEndian.Uint32(trailer[:]))
	return length, size < gib && length >= size
}
