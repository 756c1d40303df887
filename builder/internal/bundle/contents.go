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

// Metadata returns target and all indexes, manifests and configs below it, for every platform. Each is listed once, after its
// parent. Documents that blobs lacks are left out. Use [Resolve] to find out whether a platform has all that it needs.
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
	if IsIndexOrManifest(desc.MediaType) {
		w.manifests++
	}
	if w.manifests > MaxManifests {
		return errTooManyManifests
	}
	children, err := Children(ctx, w.blobs, desc)
	if errors.Is(err, fs.ErrNotExist) && depth > 0 {
		return nil
	}
	if err != nil {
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
		return slices.DeleteFunc(index.Manifests, func(d ocispec.Descriptor) bool { return !IsIndexOrManifest(d.MediaType) }), err
	case IsManifest(desc.MediaType):
		manifest, err := ReadManifest(ctx, blobs, desc)
		return []ocispec.Descriptor{manifest.Config}, err
	}
	_, err := ReadBlob(ctx, blobs, desc)
	return nil, err
}

// Contents returns every blob of the bundle once, in the order of the bundle's file. The metadata comes first, then the layers of
// attachments, then each image's layers from the lowest up. So the reader of a stream has every signature before any layer of an
// image. The result includes the other platforms of whole indexes, and the layers that a delta leaves out: see
// [Description.Carried]. Contents reads no layer.
func (b *Bundle) Contents(ctx context.Context) (metadata, layers []ocispec.Descriptor, err error) {
	seen := blobSet{}
	images := b.Sorted().Images
	for _, image := range images {
		attached, err := b.attachedLayers(ctx, image, seen)
		if err != nil {
			return nil, nil, fmt.Errorf("image %q: %w", image.Source, err)
		}
		layers = append(layers, attached...)
	}
	for _, image := range images {
		imageMetadata, imageLayers, err := b.contentsOf(ctx, image, seen)
		if err != nil {
			return nil, nil, fmt.Errorf("image %q: %w", image.Source, err)
		}
		metadata = append(metadata, imageMetadata...)
		layers = append(layers, imageLayers...)
	}
	return metadata, layers, nil
}

// contentsOf returns the blobs of an image that are not yet in seen, and adds them to seen.
func (b *Bundle) contentsOf(ctx context.Context, image Image, seen blobSet) (metadata, layers []ocispec.Descriptor, err error) {
	layers, err = b.Layers(ctx, image)
	if err != nil {
		return nil, nil, err
	}
	extras, err := b.extras(ctx, image)
	if err != nil {
		return nil, nil, err
	}
	layers, err = seen.add(append(layers, extras.Layers...))
	if err != nil {
		return nil, nil, err
	}
	metadata, err = Metadata(ctx, b.Blobs, image.Target)
	if err != nil {
		return nil, nil, err
	}
	metadata, err = seen.add(append(metadata, extras.Metadata...))
	return metadata, layers, err
}

// Layers returns the layers of an image for all its platforms, each once, from the lowest up.
func (b *Bundle) Layers(ctx context.Context, image Image) ([]ocispec.Descriptor, error) {
	var layers []ocispec.Descriptor
	for _, platform := range sortedPlatforms(b.PlatformsOf(image)) {
		resolved, err := Resolve(ctx, b.Blobs, image.Target, platform)
		if err != nil {
			return nil, err
		}
		layers = append(layers, resolved.Layers...)
	}
	return blobSet{}.add(layers)
}

// TotalSize returns the sum of the blobs' sizes.
func TotalSize(blobs []ocispec.Descriptor) int64 {
	var total int64
	for _, blob := range blobs {
		total += blob.Size
	}
	return total
}

// blobSet is a set of blobs. It holds the size of each, to detect a blob that is listed with two sizes.
type blobSet map[digest.Digest]int64

// add adds the blobs to the set, and returns those that were not in it before.
func (s blobSet) add(blobs []ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	var added []ocispec.Descriptor
	for _, blob := range blobs {
		size, seen := s[blob.Digest]
		if !seen {
			s[blob.Digest] = blob.Size
			added = append(added, blob)
		} else if size != blob.Size {
			return nil, fmt.Errorf("blob %s is listed with %d bytes and with %d", blob.Digest, size, blob.Size)
		}
	}
	return added, nil
}
