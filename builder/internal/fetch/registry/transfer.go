package registry

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// transfer brings one blob into the cache.
type transfer struct {
	Layer
	download *Download
	rank     int
	// uncounted is guarded by the download's lock.
	uncounted int64

	mu sync.RWMutex
	// changed is closed and replaced whenever a field below changes.
	changed chan struct{}
	// file holds the blob up to readable, while it arrives.
	file     *os.File
	readable int64
	// attempt counts the files that were thrown away, the last because of spoiled.
	attempt  int
	spoiled  error
	complete bool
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
	c := t.download.client
	err := t.useCached(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	damaged := !errors.Is(err, fs.ErrNotExist)
	if damaged {
		c.warnDamaged(t.Digest)
	}
	release, err := c.opts.Cache.Claim(ctx, t.Digest)
	if err != nil {
		return afterDamage(damaged, t.Digest, err)
	}
	defer release()
	// Another build may have held the claim.
	if !damaged && t.useCached(ctx) == nil {
		return nil
	}
	return afterDamage(damaged, t.Digest, t.fetch(ctx))
}

// useCached completes the transfer if the cache has the blob, and its digest is right.
func (t *transfer) useCached(ctx context.Context) error {
	cache := t.download.client.opts.Cache
	r, err := bundle.OpenVerified(ctx, cache, t.Descriptor)
	if err != nil {
		return err
	}
	defer r.Close()
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for err == nil {
		_, err = r.Read(buf[:])
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	cache.Touch(t.Digest)
	t.download.count(t, t.Size)
	t.update(func() { t.complete = true })
	return nil
}

// fetch downloads the blob. After wrong bytes it starts again, without the mirror that sent them.
func (t *transfer) fetch(ctx context.Context) error {
	cache := t.download.client.opts.Cache
	from := t.From
	for left := corruptTries; ; {
		file, err := cache.Create()
		if err != nil {
			return err
		}
		t.update(func() { t.file = file })
		a := newAssembly(t, from, file)
		if err = a.run(ctx); err == nil {
			t.download.count(t, t.Size)
			t.update(func() {
				err = cache.Commit(file, t.Digest)
				t.file, t.readable, t.complete = nil, 0, err == nil
			})
			return err
		}
		t.update(func() {
			cache.Discard(file)
			if t.file, t.readable = nil, 0; a.mismatch {
				t.attempt, t.spoiled = t.attempt+1, err
			}
		})
		if !a.mismatch {
			return err
		}
		if len(from.endpoints) > 1 {
			others := slices.DeleteFunc(slices.Clone(from.endpoints), func(e *endpoint) bool { return e == a.server.Load() })
			from = &Repository{client: from.client, endpoints: others}
		} else if left--; left == 0 {
			return err
		}
		t.download.client.tellRetry(err, 0)
	}
}
