// Package bundle describes a set of images and gives access to their blobs.
// A bundle is all that passes from the side with a network to the node.
package bundle

import (
	"context"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Bundle is a description and the blobs that it refers to.
type Bundle struct {
	Description
	Blobs Blobs
}

// Description says what to install, so that a node needs no spec.
type Description struct {
	// PauseName is the name that containerd's config gives the sandbox image.
	// If no image is marked Pause, the node adopts the one that it has.
	PauseName string
	// PauseChoice is nil unless the file has to state whether its pause image was chosen: see [Description.ChoosesPause].
	PauseChoice *bool
	// Platforms are those whose layers the bundle holds.
	Platforms []ocispec.Platform
	Images    []Image
	// Delta is nil for a whole bundle.
	Delta *Delta
}

// Image is one image of a bundle. No two images share a name.
type Image struct {
	// Source says where the image came from. It holds no secret and no folder of the build machine.
	Source string
	// Target is the registry's own index or manifest.
	Target ocispec.Descriptor
	// Names are all the records to create, normalised as containerd does it, and sorted.
	// Those of the pause image include PauseName.
	Names []string
	Pause bool
	// Platforms are set if the image is for only some of the bundle's. Other nodes pass it over: see [Image.IsFor].
	Platforms []ocispec.Platform
	image.Settings
	// Whole is whether the bundle has all that Target lists, whatever the platform.
	Whole bool
	// Attachments are the signatures, attestations and SBOMs that the bundle carries of it, sorted.
	Attachments []Attachment
	// RecordedSigners are those whom the bundle's maker says it verified. Anyone could have written that.
	RecordedSigners []image.Signer
	// Signers are those whose signatures this run has verified. A file never gives any.
	Signers []image.Signer
}

// Blobs opens blobs by digest, from several goroutines at once.
type Blobs interface {
	// Open may be called more than once for a blob, and its reader may block while the bytes arrive.
	// The caller checks the digest. A blob that is not held gives an error that wraps fs.ErrNotExist.
	Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error)
}
