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
	// Platforms are the platforms whose layers the bundle holds.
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
	// Names are the names of all image records to create, sorted, and normalised as containerd normalises them. The names of the
	// pause image include PauseName.
	Names []string
	Pause bool
	// Platforms is set if the image is for only some of the bundle's platforms. Nodes of other platforms skip the image: see
	// [Image.IsFor].
	Platforms []ocispec.Platform
	image.Settings
	// Whole is set if the bundle has everything that Target lists, for every platform.
	Whole bool
	// Attachments are the image's signatures, attestations and SBOMs that the bundle carries, sorted.
	Attachments []Attachment
	// RecordedSigners are the signers that the bundle's maker claims to have verified. The claim is not signed, so do not trust
	// it.
	RecordedSigners []image.Signer
	// Signers are the signers whose signatures this run has verified. They are never read from a file.
	Signers []image.Signer
}

// Blobs opens blobs by digest. Several goroutines may use it at once.
type Blobs interface {
	// Open may be called more than once for a blob. The reader may block while the bytes arrive. The caller must verify the
	// digest. For a missing blob, the error wraps fs.ErrNotExist.
	Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error)
}
