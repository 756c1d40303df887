package download

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// transfer downloads one blob, into the cache or into its position in the output file.
type transfer struct {
	Layer
	download *Download
	rank     int
	place    *outfile.Stretch
	// uncounted is the number of bytes that have yet to be reported as progress. The download's lock guards it.
	uncounted int64

	mu sync.RWMutex
	// changed is closed and replaced whenever a field below changes.
	changed chan struct{}
	// file holds the blob while it downloads. Its first readable bytes may be read.
	file     sink
	readable int64
	// attempt counts the attempts that received wrong bytes, and lastRejection is the error of the latest.
	attempt       int
	lastRejection error
	complete      bool
}

const bufferSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func (t *transfer) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	close(t.changed)
	t.changed = make(chan struct{})
}

func (t *transfer) isComplete() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.complete
}

func (t *transfer) run(ctx context.Context) error {
	if t.place != nil {
		return t.fetchUntilRight(ctx)
	}
	err := t.useCached(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	if errors.Is(err, fs.ErrNotExist) {
		return t.claimAndFetch(ctx)
	}
	return t.download.opts.Cache.Replace(t.Digest, func() error { return t.claimAndFetch(ctx) })
}

func (t *transfer) claimAndFetch(ctx context.Context) error {
	release, err := t.download.opts.Cache.Claim(ctx, t.Digest)
	if err != nil {
		return err
	}
	defer release()
	// Another build may have downloaded the blob while this one waited for the claim.
	if t.useCached(ctx) == nil {
		return nil
	}
	return t.fetchUntilRight(ctx)
}

func (t *transfer) fetchUntilRight(ctx context.Context) error {
	blob := t.From.Blob(t.Descriptor)
	for {
		again, err := t.fetch(ctx, blob)
		if again == nil {
			return err
		}
		blob = again
	}
}

// useCached completes the transfer if the cache has the blob, and its digest is right.
func (t *transfer) useCached(ctx context.Context) error {
	cache := t.download.opts.Cache
	if err := bundle.CheckBlob(ctx, cache, t.Descriptor); err != nil {
		return err
	}
	cache.Touch(t.Digest)
	t.download.count(t, t.Size)
	t.update(func() { t.complete = true })
	return nil
}

// fetch makes one attempt to download the blob. After wrong bytes it also returns the blob to use for a retry, if one is left.
func (t *transfer) fetch(ctx context.Context, blob *registry.Blob) (again *registry.Blob, err error) {
	file, err := t.newSink()
	if err != nil {
		return nil, err
	}
	t.update(func() { t.file = file })
	got, err := assemble(ctx, t, blob, file)
	switch {
	case err != nil:
		t.update(t.discard)
		return nil, err
	case got != t.Digest:
		again, err = blob.Reject(got)
		t.update(func() {
			t.discard()
			t.attempt++
			t.lastRejection = err
		})
		return again, err
	}
	t.download.count(t, t.Size)
	t.update(func() { err = t.commit() })
	return nil, err
}

// discard and commit end the use of file. The caller must hold the lock.
func (t *transfer) discard() {
	t.file.discard()
	t.file = nil
	t.readable = 0
}

func (t *transfer) commit() error {
	err := t.file.commit()
	t.file = nil
	t.readable = 0
	t.complete = err == nil
	return err
}
