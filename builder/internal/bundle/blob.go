package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// ErrCorrupt marks bytes that do not match their digest, size or checksum.
var ErrCorrupt = failure.DamagedBundle.Mark(errors.New("corrupt"))

// ErrWrongSize is an [ErrCorrupt] for a blob whose size differs from the size in its descriptor.
var ErrWrongSize = fmt.Errorf("%w", ErrCorrupt)

// ErrTooLarge marks an index, a manifest or a config whose descriptor states a size over the limit for its kind.
var ErrTooLarge = errors.New("over the limit")

// Bare returns desc without its annotations, platform and the like.
func Bare(desc ocispec.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size}
}

// Probe returns nil if blobs has the blob. It does not read the blob.
func Probe(ctx context.Context, blobs Blobs, blob ocispec.Descriptor) error {
	r, err := blobs.Open(ctx, blob)
	if err != nil {
		return err
	}
	return r.Close()
}

// CheckDescriptor refuses a descriptor whose digest could not safely name a file, or whose size is negative.
func CheckDescriptor(desc ocispec.Descriptor) error {
	if err := desc.Digest.Validate(); err != nil {
		return fmt.Errorf("digest %.100q: %w", desc.Digest, err)
	}
	if desc.Size < 0 {
		return fmt.Errorf("blob %s has a negative size", desc.Digest)
	}
	return nil
}

// ReadBlob returns an index, a manifest or a config, checked against desc.
func ReadBlob(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) ([]byte, error) {
	limit := int64(MaxConfigSize)
	if IsIndexOrManifest(desc.MediaType) {
		limit = MaxManifestSize
	}
	if desc.Size > limit {
		// If the blob is missing, report that and not its size.
		if err := Probe(ctx, blobs, desc); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("blob %.150s has %d bytes, %w of %d MiB for its kind", desc.Digest, desc.Size, ErrTooLarge, limit>>20)
	}
	r, err := OpenVerified(ctx, blobs, desc)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// CheckBlob reads a blob to its end, and so verifies its size and its digest.
func CheckBlob(ctx context.Context, blobs Blobs, blob ocispec.Descriptor) error {
	r, err := OpenVerified(ctx, blobs, blob)
	if err != nil {
		return err
	}
	defer r.Close()
	// The wrapper hides io.Discard's own ReadFrom, which reads only 8 KiB at a time.
	_, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, r, make([]byte, min(max(blob.Size, 1), 256<<10)))
	return err
}

// OpenVerified opens a blob. If the blob's size or digest is wrong, the reader fails with an error that wraps [ErrCorrupt]. It
// withholds the last bytes in that case, so a caller that reads only desc.Size bytes gets the error too.
func OpenVerified(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (io.ReadCloser, error) {
	if err := CheckDescriptor(desc); err != nil {
		return nil, err
	}
	r, err := blobs.Open(ctx, desc)
	if err != nil {
		return nil, err
	}
	if checked, ok := r.(Checked); ok && checked.Checks() == desc.Digest {
		return r, nil
	}
	return &verifier{ctx: ctx, r: r, desc: desc, left: desc.Size, digester: desc.Digest.Algorithm().Digester()}, nil
}

// Checked is implemented by a reader that already verifies its blob as [OpenVerified] does. OpenVerified then does not hash the
// blob a second time.
type Checked interface {
	// Checks returns the digest that the reader verifies.
	Checks() digest.Digest
}

type verifier struct {
	ctx      context.Context
	r        io.ReadCloser
	desc     ocispec.Descriptor
	left     int64
	digester digest.Digester
	err      error
}

func (v *verifier) Checks() digest.Digest { return v.desc.Digest }

func (v *verifier) Close() error { return v.r.Close() }

func (v *verifier) Read(p []byte) (int, error) {
	if v.err != nil {
		return 0, v.err
	}
	n, err := v.read(p)
	if err != nil {
		v.err = err
		return 0, err
	}
	if v.left == 0 {
		v.err = io.EOF
	}
	return n, nil
}

// read returns the blob's last bytes only after it has verified the whole blob.
func (v *verifier) read(p []byte) (int, error) {
	if err := v.ctx.Err(); err != nil {
		return 0, err
	}
	if v.left == 0 {
		return 0, v.verdict()
	}
	n, err := v.r.Read(p[:min(int64(len(p)), v.left)])
	v.digester.Hash().Write(p[:n])
	v.left -= int64(n)
	ended := errors.Is(err, io.EOF)
	switch {
	case err != nil && !ended:
		return 0, err
	case v.left == 0:
		return n, v.verdict()
	case ended:
		return 0, fmt.Errorf("blob %s is %w: it has %d bytes, not %d", v.desc.Digest, ErrWrongSize, v.desc.Size-v.left, v.desc.Size)
	}
	return n, nil
}

func (v *verifier) verdict() error {
	var more [1]byte
	n, err := io.ReadFull(v.r, more[:])
	if n > 0 {
		return fmt.Errorf("blob %s is %w: it has more than its %d bytes", v.desc.Digest, ErrWrongSize, v.desc.Size)
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	if got := v.digester.Digest(); got != v.desc.Digest {
		return fmt.Errorf("blob %s is %w: its bytes have the digest %s", v.desc.Digest, ErrCorrupt, got)
	}
	return nil
}

// Dir is a folder that holds blobs as an OCI layout does.
type Dir string

// Path returns the file of a blob. The path is inside d even if the digest is not valid.
func (d Dir) Path(dgst digest.Digest) string {
	return filepath.Join(string(d), filepath.FromSlash(memberName(dgst)))
}

// Open implements [Blobs].
func (d Dir) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if err := CheckDescriptor(blob); err != nil {
		return nil, err
	}
	f, err := os.Open(d.Path(blob.Digest))
	if err != nil {
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, err)
	}
	return f, nil
}

func memberName(dgst digest.Digest) string {
	if dgst.Validate() != nil {
		return path.Join(ocispec.ImageBlobsDir, "invalid")
	}
	return path.Join(ocispec.ImageBlobsDir, dgst.Algorithm().String(), dgst.Encoded())
}
