package bundle

import (
	"context"
	"io"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// VerifiedFirst returns blobs whose readers give no byte until the whole blob has matched its digest.
//
// A layer is normally extracted while it is hashed, so a forged layer would reach the extractor, which runs as root,
// before it is refused. Under a trust policy that is not acceptable, and each layer is read twice instead.
func VerifiedFirst(blobs Blobs) Blobs { return &verifiedFirst{blobs: blobs} }

type verifiedFirst struct {
	blobs Blobs
	// verified holds the digests of the blobs that have passed.
	verified sync.Map
}

// Open implements [Blobs]. It does not wait for the blob, so that [Probe] stays cheap.
func (v *verifiedFirst) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	r, err := v.blobs.Open(ctx, blob)
	if err != nil {
		return nil, err
	}
	return &gatedReader{ReadCloser: r, gate: sync.OnceValue(func() error { return v.verify(ctx, blob) })}, nil
}

func (v *verifiedFirst) verify(ctx context.Context, blob ocispec.Descriptor) error {
	if _, done := v.verified.Load(blob.Digest); done {
		return nil
	}
	if err := CheckBlob(ctx, v.blobs, blob); err != nil {
		return err
	}
	v.verified.Store(blob.Digest, true)
	return nil
}

// gatedReader reads only after gate has returned nil.
type gatedReader struct {
	io.ReadCloser
	gate func() error
}

func (r *gatedReader) Read(p []byte) (int, error) {
	if err := r.gate(); err != nil {
		return 0, err
	}
	return r.ReadCloser.Read(p)
}
