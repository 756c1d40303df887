package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// savedImage is an image in the manifest.json that `docker save` writes. Since Docker 25 there is also an index.json, but some
// releases have left images out of it, or listed layers in the wrong order: https://github.com/moby/moby/issues/51389,
// https://github.com/moby/moby/pull/47160
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

var errTooManyImages = fmt.Errorf("it has more images than the limit of %d", bundle.MaxImages)

// entries returns the entries of index. It adds the images and names that only manifest.json has, and replaces a manifest that
// contradicts itself.
// If takesAll is set, a name whose image the archive lacks is an error.
func (r *reader) entries(ctx context.Context, index ocispec.Index, saved []savedImage, takesAll bool) ([]ocispec.Descriptor, error) {
	entries := slices.DeleteFunc(slices.Clone(index.Manifests), bundle.IsReferrer)
	distinct := map[digest.Digest]ocispec.Descriptor{}
	names := map[string]bool{}
	for _, entry := range entries {
		if err := bundle.CheckDescriptor(entry); err != nil {
			return nil, fmt.Errorf("index.json: %w", err)
		}
		distinct[entry.Digest] = entry
		names[bundle.EntryName(entry)] = true
	}
	if max(len(distinct), len(saved)) > bundle.MaxImages {
		return nil, errTooManyImages
	}
	if len(saved) == 0 {
		return entries, nil
	}

	listed := r.entriesByConfig(ctx, entries)
	replaced := map[digest.Digest]ocispec.Descriptor{}
	for _, image := range saved {
		entry, isListed := listed[digestInName(image.Config)]
		if !isListed || r.contradictsItself(ctx, entry) {
			made, err := r.convert(ctx, image)
			if errors.Is(err, fs.ErrNotExist) && len(distinct) > 0 {
				if lost := otherNames(entry, image.RepoTags, names); takesAll && len(lost) > 0 {
					return nil, fmt.Errorf("its image %s: %w: save the archive again, or select another image by its name", bundle.EntryName(lost[0]), err)
				}
				r.note("leaving out the image with the config %.200q: %v", image.Config, err)
				continue
			}
			if err != nil {
				return nil, err
			}
			if isListed {
				r.note("the manifest %s contradicts its config or its layers, so a new one is made from manifest.json", entry.Digest)
				replaced[entry.Digest] = made
			}
			entry = made
			entries = append(entries, made)
		}
		entries = append(entries, otherNames(entry, image.RepoTags, names)...)
	}
	for i, entry := range entries {
		if made, ok := replaced[entry.Digest]; ok {
			made.Annotations = entry.Annotations
			entries[i] = made
		}
	}
	return entries, nil
}

// otherNames returns an entry for each of tags that is not among taken.
func otherNames(entry ocispec.Descriptor, tags []string, taken map[string]bool) []ocispec.Descriptor {
	var entries []ocispec.Descriptor
	for _, tag := range tags {
		if name, err := image.NormalizeName(tag); err == nil && !taken[name] {
			entries = append(entries, bundle.Named(entry, tag))
		}
	}
	return entries
}

// entriesByConfig returns the entry that leads to each config. What cannot be read is left for [bundle.Resolve] to refuse.
func (r *reader) entriesByConfig(ctx context.Context, entries []ocispec.Descriptor) map[digest.Digest]ocispec.Descriptor {
	byConfig := map[digest.Digest]ocispec.Descriptor{}
	seen := map[digest.Digest]bool{}
	for _, entry := range entries {
		if seen[entry.Digest] {
			continue
		}
		seen[entry.Digest] = true
		metadata, _ := bundle.Metadata(ctx, r.store, entry)
		for _, desc := range metadata {
			if manifest, err := bundle.ReadManifest(ctx, r.store, desc); err == nil {
				byConfig[manifest.Config.Digest] = entry
			}
		}
	}
	return byConfig
}

// contradictsItself reports whether a manifest lists an uncompressed layer in the wrong position, or lists a layer with a wrong
// size.
func (r *reader) contradictsItself(ctx context.Context, entry ocispec.Descriptor) bool {
	resolved, err := bundle.ReadImage(ctx, r.store, entry)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(resolved.WithDiffIDs(), func(layer bundle.Layer) bool {
		misplaced := layer.Digest != layer.DiffID && slices.Contains(resolved.DiffIDs, layer.Digest)
		return misplaced || r.store.hasOtherSize(ctx, layer.Descriptor)
	})
}

// convert generates the manifest of a saved image. The config and the layers keep their bytes, so the image keeps its ID.
func (r *reader) convert(ctx context.Context, image savedImage) (ocispec.Descriptor, error) {
	if len(image.Layers) > bundle.MaxLayers {
		return ocispec.Descriptor{}, fmt.Errorf("its manifest.json lists more layers than the limit of %d", bundle.MaxLayers)
	}
	config, err := r.store.addMember(ctx, image.Config)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	// Nothing else in this format would show damage to a config.
	if stated := digestInName(image.Config); stated != "" && stated != config.Digest {
		return ocispec.Descriptor{}, fmt.Errorf("config %.200q is %w: its bytes have the digest %s: save the image again, "+
			"or if the config was edited on purpose, give it another name in the archive and in manifest.json",
			image.Config, bundle.ErrCorrupt, config.Digest)
	}
	config.MediaType = ocispec.MediaTypeImageConfig
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    config,
		Layers:    []ocispec.Descriptor{},
	}
	for _, name := range image.Layers {
		layer, err := r.store.addMember(ctx, name)
		if err != nil {
			return ocispec.Descriptor{}, err
		}
		manifest.Layers = append(manifest.Layers, layer)
	}
	entry, err := addDocument(r.store, manifest.MediaType, manifest)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	return entry, r.checkPlainLayers(ctx, entry, image.Layers)
}

// checkPlainLayers verifies uncompressed layers against their diff IDs, because this format has no other digest for them. A layer
// that fails is refused only when it is opened, so that it does not stop the archive's other images.
func (r *reader) checkPlainLayers(ctx context.Context, entry ocispec.Descriptor, members []string) error {
	resolved, err := bundle.ReadImage(ctx, r.store, entry)
	if err != nil {
		return err
	}
	for i, layer := range resolved.WithDiffIDs() {
		if layer.MediaType == ocispec.MediaTypeImageLayer && layer.Digest != layer.DiffID {
			r.store.flaws[layer.Digest] = fmt.Errorf("layer %.200q is %w: it has the digest %s, and its image's config says %s: save the image again",
				members[i], bundle.ErrCorrupt, layer.Digest, layer.DiffID)
		}
	}
	return nil
}
