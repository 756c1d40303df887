package bundle

import (
	"context"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// CheckBlob reads a blob to its end, and so checks its digest.
func CheckBlob(ctx context.Context, blobs Blobs, blob ocispec.Descriptor) error {
	r, err := OpenVerified(ctx, blobs, blob)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(io.Discard, r)
	return err
}
