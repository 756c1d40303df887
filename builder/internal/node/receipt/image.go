package receipt

import (
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Image is a baked image, resolved for the node's platform, so that a check reads no blob.
type Image struct {
	// Group is empty for the default one.
	Group  string   `json:"group,omitempty"`
	Source string   `json:"source"`
	Names  []string `json:"names"`
	Pause  bool     `json:"pause"`
	image.Settings
	// PinnedByOthers are those of Names that had a pin before we came. It stays when ours goes.
	PinnedByOthers []string `json:"pinned_by_others,omitempty"`
	// Signers are those whose signatures the bake verified.
	Signers []image.Signer `json:"signers,omitempty"`

	Indexes  []ocispec.Descriptor `json:"indexes,omitempty"`
	Manifest ocispec.Descriptor   `json:"manifest"`
	Config   ocispec.Descriptor   `json:"config"`
	Layers   []Layer              `json:"layers"`
}

// Layer is a compressed layer and the digest of what it inflates to.
type Layer struct {
	ocispec.Descriptor
	DiffID digest.Digest `json:"diff_id"`
}

// Pin is a pin on a name, which counts only while the name leads to that image.
type Pin struct {
	Name string        `json:"name"`
	ID   digest.Digest `json:"id"`
}

// NewImage returns the entry for one of a bundle's images.
func NewImage(from bundle.Image, r bundle.Resolved) Image {
	entry := Image{
		Source:   from.Source,
		Names:    from.Names,
		Pause:    from.Pause,
		Settings: from.Settings,
		Signers:  from.Signers,
		Manifest: bundle.Bare(r.Manifest),
		Config:   bundle.Bare(r.Config),
		Layers:   []Layer{},
	}
	if from.Pause {
		entry.Settings = image.DefaultSettings()
	}
	for _, index := range r.Indexes {
		entry.Indexes = append(entry.Indexes, bundle.Bare(index))
	}
	for i, layer := range r.Layers {
		entry.Layers = append(entry.Layers, Layer{bundle.Bare(layer), r.DiffIDs[i]})
	}
	return entry
}

// ID is the digest by which CRI knows the image.
func (i Image) ID() digest.Digest { return i.Config.Digest }

// Target is what the image's records point to.
func (i Image) Target() ocispec.Descriptor { return i.Metadata()[0] }

// Metadata returns the indexes, manifest and config.
func (i Image) Metadata() []ocispec.Descriptor {
	return slices.Concat(i.Indexes, []ocispec.Descriptor{i.Manifest, i.Config})
}

// Blobs returns the metadata and the layers.
func (i Image) Blobs() []ocispec.Descriptor { return append(i.Metadata(), i.Resolved().Layers...) }

// Size is the compressed size.
func (i Image) Size() int64 { return bundle.TotalSize(i.Blobs()) }

// Resolved is the inverse of [NewImage].
func (i Image) Resolved() bundle.Resolved {
	r := bundle.Resolved{Indexes: i.Indexes, Manifest: i.Manifest, Config: i.Config}
	for _, layer := range i.Layers {
		r.Layers = append(r.Layers, layer.Descriptor)
		r.DiffIDs = append(r.DiffIDs, layer.DiffID)
	}
	return r
}

// OurPins returns the pins that go when the image is released.
func (i Image) OurPins() []Pin {
	var pins []Pin
	for _, name := range i.Names {
		if i.Pin && !slices.Contains(i.PinnedByOthers, name) {
			pins = append(pins, Pin{name, i.ID()})
		}
	}
	return pins
}
