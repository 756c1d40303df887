// Package state holds the plain values that the node's packages pass to each other: an image, what a node should
// have, and what it was seen to have. It does no input or output, and builds on any system.
package state

import (
	"cmp"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// DefaultGroup is the group of a bake that names no group. The pause image always belongs to it.
const DefaultGroup = "default"

// Image is an image resolved for the node's platform, so that no later step has to read its manifest.
// The receipt stores it as JSON, so its keys are part of that file's format.
type Image struct {
	// Group is empty for the default group.
	Group  string   `json:"group,omitempty"`
	Source string   `json:"source"`
	Names  []string `json:"names"`
	Pause  bool     `json:"pause"`
	image.Settings
	// PinnedByOthers lists the names that were pinned before prebake ran. They stay pinned when the image is released.
	PinnedByOthers []string `json:"pinned_by_others,omitempty"`
	// Signers lists the signers whose signatures a bake verified.
	Signers []image.Signer `json:"signers,omitempty"`

	Indexes  []ocispec.Descriptor `json:"indexes,omitempty"`
	Manifest ocispec.Descriptor   `json:"manifest"`
	Config   ocispec.Descriptor   `json:"config"`
	Layers   []Layer              `json:"layers"`
}

// Layer is a compressed layer, with the digest of its uncompressed content.
type Layer struct {
	ocispec.Descriptor
	DiffID digest.Digest `json:"diff_id"`
}

// Pin is a name together with the ID of the image that the name should lead to.
// A pin on that name belongs to prebake only while the name still leads to that image.
type Pin struct {
	Name string        `json:"name"`
	ID   digest.Digest `json:"id"`
}

// NewImage combines a bundle's entry for an image with the blobs that were resolved for the node's platform.
func NewImage(from bundle.Image, resolved bundle.Resolved) Image {
	entry := Image{
		Source:   from.Source,
		Names:    from.Names,
		Pause:    from.Pause,
		Settings: from.Settings,
		Signers:  from.Signers,
		Manifest: bundle.Bare(resolved.Manifest),
		Config:   bundle.Bare(resolved.Config),
		Layers:   []Layer{},
	}
	if from.Pause {
		entry.Settings = image.DefaultSettings()
	}
	for _, index := range resolved.Indexes {
		entry.Indexes = append(entry.Indexes, bundle.Bare(index))
	}
	for i, layer := range resolved.Layers {
		entry.Layers = append(entry.Layers, Layer{bundle.Bare(layer), resolved.DiffIDs[i]})
	}
	return entry
}

// ID returns the digest by which CRI knows the image.
func (i Image) ID() digest.Digest { return i.Config.Digest }

// Target returns the index or manifest that the image's records point to.
func (i Image) Target() ocispec.Descriptor {
	if len(i.Indexes) > 0 {
		return i.Indexes[0]
	}
	return i.Manifest
}

// Metadata returns the image's indexes, manifest and config.
func (i Image) Metadata() []ocispec.Descriptor {
	return slices.Concat(i.Indexes, []ocispec.Descriptor{i.Manifest, i.Config})
}

// LayerBlobs returns the compressed layers, lowest first.
func (i Image) LayerBlobs() []ocispec.Descriptor {
	blobs := make([]ocispec.Descriptor, len(i.Layers))
	for n, layer := range i.Layers {
		blobs[n] = layer.Descriptor
	}
	return blobs
}

// Blobs returns the metadata and the layers.
func (i Image) Blobs() []ocispec.Descriptor { return append(i.Metadata(), i.LayerBlobs()...) }

// Size returns the compressed size in bytes.
func (i Image) Size() int64 { return bundle.TotalSize(i.Blobs()) }

// ChainIDs returns the names of the image's snapshots, lowest first.
func (i Image) ChainIDs() []string {
	ids := make([]digest.Digest, len(i.Layers))
	for n, layer := range i.Layers {
		ids[n] = layer.DiffID
	}
	names := make([]string, len(ids))
	for n, id := range identity.ChainIDs(ids) {
		names[n] = id.String()
	}
	return names
}

// GroupName returns the name of the image's group as users write it.
func (i Image) GroupName() string { return cmp.Or(i.Group, DefaultGroup) }

// OurPins returns the pins that prebake set, and removes when it releases the image.
func (i Image) OurPins() []Pin {
	var pins []Pin
	for _, name := range i.Names {
		if i.Pin && !slices.Contains(i.PinnedByOthers, name) {
			pins = append(pins, Pin{name, i.ID()})
		}
	}
	return pins
}

// BlobsOf returns the set of the digests of all blobs of images.
func BlobsOf(images []Image) map[digest.Digest]bool {
	blobs := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			blobs[blob.Digest] = true
		}
	}
	return blobs
}

// SnapshotsOf returns the set of the names of all snapshots of images.
func SnapshotsOf(images []Image) map[string]bool {
	names := map[string]bool{}
	for _, image := range images {
		for _, name := range image.ChainIDs() {
			names[name] = true
		}
	}
	return names
}

// NamesOf returns the set of all names of images.
func NamesOf(images []Image) map[string]bool {
	names := map[string]bool{}
	for _, image := range images {
		for _, name := range image.Names {
			names[name] = true
		}
	}
	return names
}
