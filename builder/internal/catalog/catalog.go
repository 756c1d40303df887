// Package catalog reads the list of images from a lock, a bundle or a receipt, in one form for all three.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Kind is the kind of file that a catalog came from. Its text is what --json reports.
type Kind string

// The kinds of file.
const (
	Lock    Kind = "lock"
	Bundle  Kind = "bundle"
	Receipt Kind = "receipt"
)

// Catalog holds the images that a lock, a bundle or a receipt lists.
type Catalog struct {
	File string
	Kind Kind
	// SHA256 is the file's checksum in hex. It is set only if [Options.Sum] asked for it.
	SHA256 string
	// Platforms are those of a bundle, or that of a receipt's node. Locks and receipts of the first release state none.
	Platforms []ocispec.Platform
	// Images may repeat an image: a lock has an entry for each source, and a receipt has an entry for each group.
	Images []Image
	// Layers are all the layers that a bundle lists, including those of attachments and of images that no Linux node runs.
	Layers []ocispec.Descriptor
	// Unlisted, if set, says why the catalog of a node lacks the images that are not baked.
	Unlisted error
}

// Image is one image of a catalog. A lock gives only Source, Digest and the Names that follow from those two.
type Image struct {
	Source string
	// Digest is that of the registry's index or manifest.
	Digest digest.Digest
	// Names are written as containerd stores them.
	Names    []string
	Pause    bool
	Settings image.Settings
	// Group is set only in a receipt.
	Group string
	// NotBaked marks an image that a node's containerd has, and that its receipt does not list.
	NotBaked bool
	// Signers are those that the file records. They have not been verified.
	Signers []image.Signer
	// Variants has an entry for each platform in a bundle, a single entry in a receipt, and no entry in a lock.
	Variants []Variant
}

// Variant is an image resolved for one platform.
type Variant struct {
	// Platform is zero in a receipt that states no platform.
	Platform ocispec.Platform
	bundle.Resolved
}

// LayerSizes returns the size of each of the image's layers, for all of its platforms.
func (i Image) LayerSizes() map[digest.Digest]int64 {
	sizes := map[digest.Digest]int64{}
	for _, variant := range i.Variants {
		for _, layer := range variant.Layers {
			sizes[layer.Digest] = layer.Size
		}
	}
	return sizes
}

// PlatformNames returns the catalog's platforms, written as "linux/arm64".
func (c *Catalog) PlatformNames() []string {
	var names []string
	for _, platform := range c.Platforms {
		names = append(names, image.Platform{Architecture: platform.Architecture, Variant: platform.Variant}.String())
	}
	return names
}

func fromBundle(ctx context.Context, path string, b *bundle.Bundle) (*Catalog, error) {
	_, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading %q: %w", path, err)
	}
	c := &Catalog{File: path, Kind: Bundle, Platforms: b.Platforms, Layers: layers}
	for _, held := range b.Images {
		entry := Image{
			Source:   held.Source,
			Digest:   held.Target.Digest,
			Names:    held.Names,
			Pause:    held.Pause,
			Settings: held.Settings,
			Signers:  held.RecordedSigners,
		}
		variants, err := b.Variants(ctx, held)
		if err != nil {
			return nil, fmt.Errorf("reading %q: image %q: %w", path, held.Source, err)
		}
		for _, variant := range variants {
			entry.Variants = append(entry.Variants, Variant{Platform: variant.Platform, Resolved: variant.Resolved})
		}
		c.Images = append(c.Images, entry)
	}
	return c, nil
}

// FromReceipt returns the catalog of a receipt that was read from path.
func FromReceipt(path string, r *receipt.Receipt) *Catalog {
	c := &Catalog{File: path, Kind: Receipt}
	var node ocispec.Platform
	node.OS, node.Architecture, _ = strings.Cut(r.Platform, "/")
	if node.Architecture != "" {
		c.Platforms = []ocispec.Platform{node}
	}
	for _, baked := range r.Images {
		c.Images = append(c.Images, Image{
			Source:   baked.Source,
			Digest:   baked.Target().Digest,
			Names:    baked.Names,
			Pause:    baked.Pause,
			Settings: baked.Settings,
			Group:    baked.GroupName(),
			Signers:  baked.Signers,
			Variants: []Variant{{Platform: node, Resolved: bundle.Resolved{Indexes: baked.Indexes, Manifest: baked.Manifest, Config: baked.Config, Layers: baked.LayerBlobs()}}},
		})
	}
	return c
}

// AddUnbaked adds the images of a node's store that its receipt does not list.
func (c *Catalog) AddUnbaked(listed *state.Observed) {
	baked := map[digest.Digest]bool{}
	for _, held := range c.Images {
		baked[held.Variants[0].Config.Digest] = true
	}
	position := map[digest.Digest]int{}
	// A name with a tag makes the best source, and CRI's record for the ID is no name at all.
	names := slices.Sorted(maps.Keys(listed.Records))
	slices.SortStableFunc(names, func(a, b string) int { return strings.Count(a, "sha256:") - strings.Count(b, "sha256:") })
	for _, name := range names {
		record := listed.Records[name]
		if baked[record.ID] || record.Dead || record.Target.Digest.Validate() != nil {
			continue
		}
		key := cmp.Or(record.ID, record.Target.Digest) // an image of another platform has no ID here
		at, known := position[key]
		if !known {
			at, position[key] = len(c.Images), len(c.Images)
			variant := Variant{Resolved: bundle.Resolved{Config: ocispec.Descriptor{Digest: record.ID}}}
			c.Images = append(c.Images, Image{Source: name, Digest: record.Target.Digest, NotBaked: true, Variants: []Variant{variant}})
		}
		if name != record.ID.String() {
			c.Images[at].Names = append(c.Images[at].Names, name)
		}
	}
}

func fromLock(path string, lock *spec.Lock) *Catalog {
	c := &Catalog{File: path, Kind: Lock}
	for _, locked := range lock.Images {
		entry := Image{Source: locked.Source, Digest: digest.Digest(locked.Digest)}
		if source, err := image.ParseSource(locked.Source); err == nil && !source.Local() {
			if source.Tag != "" {
				entry.Names = append(entry.Names, source.Tagged())
			}
			entry.Names = append(entry.Names, source.Repository+"@"+locked.Digest)
		}
		c.Images = append(c.Images, entry)
	}
	return c
}
