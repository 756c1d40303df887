package state

import (
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Staging says which blobs to import and which layers to unpack.
type Staging struct {
	Images []Image
	// Blobs are imported too, with no image.
	Blobs       []ocispec.Descriptor
	From        bundle.Blobs
	Snapshotter string
	// Damaged are blobs whose files may be wrong though they have their size.
	Damaged map[digest.Digest]bool
	// SpareLayers leaves out a compressed layer whose snapshot exists.
	SpareLayers bool
	// Urgent flushes small layers file by file, and so does not wait for whatever else is being written to the disk.
	Urgent bool
	// Progress, if set, counts compressed bytes, once for importing and once for unpacking.
	Progress func(done, total int64)
}

// Mending says which snapshots of an image to put right.
type Mending struct {
	Image       Image
	Snapshotter string
	// Layers are the positions of the damaged snapshots, lowest first.
	Layers []int
	From   bundle.Blobs
	// Rebuildable names the snapshots of all images that can be unpacked again from local disk.
	Rebuildable map[string]bool
}
