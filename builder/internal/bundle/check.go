package bundle

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
)

// ErrDiffID marks a layer that matches its own digest, but not the diff ID that its image's config lists for it.
var ErrDiffID = errors.New("no node can unpack the image")

// Layer is a layer together with its diff ID: the digest that the image's config states for the decompressed layer.
type Layer struct {
	ocispec.Descriptor
	DiffID digest.Digest
}

// WithDiffIDs returns the image's layers, from the lowest up.
func (r Resolved) WithDiffIDs() []Layer {
	layers := make([]Layer, len(r.Layers))
	for i, layer := range r.Layers {
		layers[i] = Layer{Descriptor: layer, DiffID: r.DiffIDs[i]}
	}
	return layers
}

// Check reads every layer that the bundle carries, as [CheckLayers] does.
func (b *Bundle) Check(ctx context.Context, progress func(done, total int64)) error {
	var layers []Layer
	for _, image := range b.Images {
		for _, platform := range b.PlatformsOf(image) {
			resolved, err := ResolveRunnable(ctx, b.Blobs, image.Target, platform)
			if err != nil {
				return fmt.Errorf("image %q: %w", image.Source, err)
			}
			for _, layer := range resolved.WithDiffIDs() {
				if !b.LeavesOut(layer.Digest) {
					layers = append(layers, layer)
				}
			}
		}
	}
	return errors.Join(CheckLayers(ctx, b.Blobs, layers, progress), b.checkExtras(ctx, layers))
}

// CheckLayers verifies each layer's digest and diff ID, and that it is a whole tar, as a node will.
// The error names every layer that fails.
func CheckLayers(ctx context.Context, blobs Blobs, layers []Layer, progress func(done, total int64)) error {
	var distinct []Layer
	var total int64
	seen := map[[2]digest.Digest]bool{}
	for _, layer := range layers {
		if key := [2]digest.Digest{layer.Digest, layer.DiffID}; !seen[key] {
			seen[key] = true
			distinct = append(distinct, layer)
			total += layer.Size
		}
	}
	var done atomic.Int64
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	errs := make([]error, len(distinct))
	for i, layer := range distinct {
		group.Go(func() error {
			errs[i] = checkLayer(ctx, blobs, layer)
			progress(done.Add(layer.Size), total)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return errors.Join(errs...)
}

func checkLayer(ctx context.Context, blobs Blobs, layer Layer) error {
	blob, err := OpenVerified(ctx, blobs, layer.Descriptor)
	if err != nil {
		return err
	}
	defer blob.Close()
	r := bufio.NewReaderSize(blob, 256<<10)
	found, unpackErr := examineLayer(ctx, r, layer)
	// Report damaged bytes first, because they would explain any other error. If blob has already failed, it fails again here.
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	switch {
	case unpackErr != nil:
		return fmt.Errorf("%w: layer %s does not decompress: %w", ErrDiffID, layer.Digest, unpackErr)
	case found.diffID != layer.DiffID:
		return fmt.Errorf("%w: layer %s has the diff ID %s, and its image's config lists %s in its place: build or save the image again",
			ErrDiffID, layer.Digest, found.diffID, layer.DiffID)
	case found.tarErr != nil:
		return fmt.Errorf("no node can unpack the image: layer %s is no whole tar (%w): build the image again", layer.Digest, found.tarErr)
	}
	return nil
}

// layerContent is the result of reading a decompressed layer.
type layerContent struct {
	diffID digest.Digest
	tarErr error
}

// examineLayer computes a layer's diff ID, and checks that the layer is a whole tar.
func examineLayer(ctx context.Context, r *bufio.Reader, layer Layer) (layerContent, error) {
	magic, _ := r.Peek(MagicSize) // A read error shows again at the next read.
	if Compression(magic) == "" && layer.Digest.Algorithm() == layer.DiffID.Algorithm() {
		return layerContent{diffID: layer.Digest, tarErr: readToTarEnd(r)}, nil
	}
	plain, err := DecompressLayer(r)
	if err != nil {
		return layerContent{}, err
	}
	defer plain.Close()
	digester := layer.DiffID.Algorithm().Digester()
	hashed := bufio.NewReaderSize(io.TeeReader(&meter{ctx: ctx, r: plain}, digester.Hash()), 64<<10)
	tarErr := readToTarEnd(hashed)
	_, err = io.Copy(io.Discard, hashed)
	return layerContent{diffID: digester.Digest(), tarErr: tarErr}, err
}

func readToTarEnd(r io.Reader) error {
	members := tar.NewReader(r)
	for {
		if _, err := members.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
