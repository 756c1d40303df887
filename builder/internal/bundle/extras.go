package bundle

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// An image's extras are its attachments, and the rest of its index if it is whole. No node needs them.
// They have no entry in index.json, so `ctr images import` makes no image of them, and a reader that
// does not know them loses nothing that it could use.

// These annotations are on an image's first entry in index.json. Their values are JSON.
const (
	keyWhole       = imagePrefix + "whole"
	keyAttachments = imagePrefix + "attachments"
	keySigners     = imagePrefix + "signers"
)

// Tree is an index or a manifest, with everything that it refers to.
type Tree struct {
	// Metadata starts with the root, and has parents first.
	Metadata []ocispec.Descriptor
	// Layers need not be tars. Foreign layers, which are stored outside the registry, are left out.
	Layers []ocispec.Descriptor
}

// ReadTree returns the tree of root. It reads no layer, and fails if any of the metadata is absent.
func ReadTree(ctx context.Context, blobs Blobs, root ocispec.Descriptor) (Tree, error) {
	metadata, err := Metadata(ctx, blobs, root)
	if err != nil {
		return Tree{}, err
	}
	held := map[digest.Digest]bool{}
	for _, desc := range metadata {
		held[desc.Digest] = true
	}
	tree := Tree{Metadata: metadata}
	for _, desc := range metadata {
		if !IsIndexOrManifest(desc.MediaType) {
			continue
		}
		children, err := Children(ctx, blobs, desc)
		if err != nil {
			return Tree{}, err
		}
		if at := slices.IndexFunc(children, func(child ocispec.Descriptor) bool { return !held[child.Digest] }); at >= 0 {
			return Tree{}, fmt.Errorf("%s lists %s: %w", desc.Digest, children[at].Digest, fs.ErrNotExist)
		}
		if IsManifest(desc.MediaType) {
			manifest, err := ReadManifest(ctx, blobs, desc)
			if err != nil {
				return Tree{}, err
			}
			tree.Layers = append(tree.Layers, slices.DeleteFunc(manifest.Layers, isForeign)...)
		}
	}
	return tree, nil
}

func isForeign(layer ocispec.Descriptor) bool { return len(layer.URLs) > 0 }

// extras returns all of an image's extras as one tree. A blob may be listed more than once.
func (b *Bundle) extras(ctx context.Context, image Image) (Tree, error) {
	var roots []ocispec.Descriptor
	if image.Whole {
		roots = append(roots, image.Target)
	}
	for _, attachment := range image.Attachments {
		roots = append(roots, attachment.Manifest)
	}
	var all Tree
	for _, root := range roots {
		tree, err := ReadTree(ctx, b.Blobs, root)
		if err != nil {
			return Tree{}, fmt.Errorf("its signatures, other attachments or other platforms: %w", err)
		}
		all.Metadata = append(all.Metadata, tree.Metadata...)
		all.Layers = append(all.Layers, tree.Layers...)
	}
	return all, nil
}

// attachedLayers returns the layers of an image's attachments that are not yet in seen, and adds them to seen.
func (b *Bundle) attachedLayers(ctx context.Context, image Image, seen blobSet) ([]ocispec.Descriptor, error) {
	attached, err := b.extras(ctx, Image{Attachments: image.Attachments})
	if err != nil {
		return nil, err
	}
	return seen.add(attached.Layers)
}

// checkExtras verifies the digest of each layer of the extras, except for the layers in checked.
func (b *Bundle) checkExtras(ctx context.Context, checked []Layer) error {
	seen := blobSet{}
	for _, layer := range checked {
		seen[layer.Digest] = layer.Size
	}
	for _, image := range b.Images {
		if err := b.checkExtrasOf(ctx, image, seen); err != nil {
			return fmt.Errorf("image %q: %w", image.Source, err)
		}
	}
	return nil
}

func (b *Bundle) checkExtrasOf(ctx context.Context, image Image, seen blobSet) error {
	extras, err := b.extras(ctx, image)
	if err != nil {
		return err
	}
	layers, err := seen.add(b.Carried(extras.Layers))
	if err != nil {
		return err
	}
	for _, layer := range layers {
		if err := CheckBlob(ctx, b.Blobs, layer); err != nil {
			return err
		}
	}
	return nil
}

// annotateExtras records the image's extras in annotations. It adds nothing for an image without extras.
func (i Image) annotateExtras(annotations map[string]string) error {
	if i.Whole {
		annotations[keyWhole] = "true"
	}
	if err := annotateList(annotations, keyAttachments, i.Attachments); err != nil {
		return err
	}
	return annotateList(annotations, keySigners, i.RecordedSigners)
}

func annotateList[T any](annotations map[string]string, key string, list []T) error {
	if len(list) == 0 {
		return nil
	}
	data, err := json.Marshal(list)
	annotations[key] = string(data)
	return err
}

// withExtras is the inverse of [Image.annotateExtras].
func (i Image) withExtras(annotations map[string]string) (Image, error) {
	i.Whole = annotations[keyWhole] == "true"
	if err := readList(annotations, keyAttachments, &i.Attachments); err != nil {
		return Image{}, err
	}
	err := readList(annotations, keySigners, &i.RecordedSigners)
	return i, err
}

func readList[T any](annotations map[string]string, key string, list *[]T) error {
	text, stated := annotations[key]
	if !stated {
		return nil
	}
	if err := json.Unmarshal([]byte(text), list); err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}
