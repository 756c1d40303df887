package bundle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

var errTooManyManifests = fmt.Errorf("it has more manifests than the limit of %d", MaxManifests)

// Metadata returns target and the indexes, manifests and configs of every platform below it, each once,
// parents first. Those that blobs does not hold are left out: [Resolve] says whether one is needed.
func Metadata(ctx context.Context, blobs Blobs, target ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	w := walker{blobs: blobs, seen: map[digest.Digest]bool{}}
	err := w.visit(ctx, target, 0)
	return w.found, err
}

type walker struct {
	blobs     Blobs
	seen      map[digest.Digest]bool
	found     []ocispec.Descriptor
	manifests int
}

func (w *walker) visit(ctx context.Context, desc ocispec.Descriptor, depth int) error {
	if w.seen[desc.Digest] {
		return nil
	}
	w.seen[desc.Digest] = true
	if IsIndex(desc.MediaType) && depth == MaxIndexDepth {
		return errTooDeep
	}
	if IsIndex(desc.MediaType) || IsManifest(desc.MediaType) {
		if w.manifests++; w.manifests > MaxManifests {
			return errTooManyManifests
		}
	}
	children, err := Children(ctx, w.blobs, desc)
	if errors.Is(err, fs.ErrNotExist) && depth > 0 {
		return nil
	} else if err != nil {
		return err
	}
	w.found = append(w.found, desc)
	for _, child := range children {
		if err := w.visit(ctx, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// Children reads and checks desc, and returns the metadata that it points to: the indexes and
// manifests of an index, the config of a manifest, and nothing for a config.
func Children(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	switch {
	case IsIndex(desc.MediaType):
		index, err := ReadIndex(ctx, blobs, desc)
		return slices.DeleteFunc(index.Manifests, func(d ocispec.Descriptor) bool {
			return !IsIndex(d.MediaType) && !IsManifest(d.MediaType)
		}), err
	case IsManifest(desc.MediaType):
		manifest, err := ReadManifest(ctx, blobs, desc)
		return []ocispec.Descriptor{manifest.Config}, err
	}
	_, err := ReadBlob(ctx, blobs, desc)
	return nil, err
}

// Contents returns every blob of the bundle once, in the order of its file: all metadata, then the
// layers of its platforms, image by image and from the lowest up. It reads no layer.
func (b *Bundle) Contents(ctx context.Context) (metadata, layers []ocispec.Descriptor, err error) {
	b = &Bundle{Description: b.Sorted(), Blobs: b.Blobs}
	sizes := map[digest.Digest]int64{}
	add := func(list *[]ocispec.Descriptor, descs []ocispec.Descriptor) error {
		for _, desc := range descs {
			if size, seen := sizes[desc.Digest]; !seen {
				sizes[desc.Digest] = desc.Size
				*list = append(*list, desc)
			} else if size != desc.Size {
				return fmt.Errorf("blob %s is listed with %d bytes and with %d", desc.Digest, size, desc.Size)
			}
		}
		return nil
	}
	collect := func(image Image) error {
		for _, platform := range b.Platforms {
			r, err := Resolve(ctx, b.Blobs, image.Target, platform)
			if err != nil {
				return err
			}
			if err := add(&layers, r.Layers); err != nil {
				return err
			}
		}
		found, err := Metadata(ctx, b.Blobs, image.Target)
		if err != nil {
			return err
		}
		return add(&metadata, found)
	}
	for _, image := range b.Images {
		if err := collect(image); err != nil {
			return nil, nil, fmt.Errorf("image %q: %w", image.Source, err)
		}
	}
	return metadata, layers, nil
}
