//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// firstOf opens a blob from the first source that holds it.
type firstOf []bundle.Blobs

func (sources firstOf) Open(ctx context.Context, blob ocispec.Descriptor) (r io.ReadCloser, err error) {
	for _, source := range sources {
		if r, err = source.Open(ctx, blob); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return r, err
}

// checkedBlobs opens a kept blob only after checking it, and turns to containerd's own if it is bad.
type checkedBlobs struct {
	kept     receipt.Kept
	fallback bundle.Blobs
	log      *slog.Logger

	mu      sync.Mutex
	choices map[digest.Digest]func() (bundle.Blobs, error)
}

func newCheckedBlobs(kept receipt.Kept, fallback bundle.Blobs, log *slog.Logger) *checkedBlobs {
	return &checkedBlobs{kept: kept, fallback: fallback, log: log, choices: map[digest.Digest]func() (bundle.Blobs, error){}}
}

func (b *checkedBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	b.mu.Lock()
	if b.choices[blob.Digest] == nil {
		b.choices[blob.Digest] = sync.OnceValues(func() (bundle.Blobs, error) {
			ctx := context.WithoutCancel(ctx) // the verdict outlives whoever asked first
			err := b.kept.Check(ctx, blob, true)
			if err == nil {
				return b.kept, nil
			} else if receipt.CheckBlob(ctx, b.fallback, blob) != nil {
				return nil, fmt.Errorf("%w: bake this node again", err)
			}
			b.log.Warn(err.Error() + ", so containerd's copy is used: bake this node again")
			return b.fallback, nil
		})
	}
	choose := b.choices[blob.Digest]
	b.mu.Unlock()
	source, err := choose()
	if err != nil {
		return nil, err
	}
	return source.Open(ctx, blob)
}
