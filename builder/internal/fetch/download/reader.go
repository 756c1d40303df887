package download

import (
	"context"
	"fmt"
	"io"

	"github.com/opencontainers/go-digest"
)

// reader reads a blob, during its download or afterwards.
type reader struct {
	ctx    context.Context
	t      *transfer
	offset int64
	// attempt is the download attempt that the bytes read so far came from.
	attempt int
	whole   io.ReadCloser
}

// Checks implements [bundle.Checked]. A transfer releases its last bytes only when the digest is right.
func (r *reader) Checks() digest.Digest { return r.t.Digest }

func (r *reader) Read(p []byte) (int, error) {
	for r.whole == nil {
		n, changed, err := r.readPartial(p)
		if n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		if r.whole != nil {
			break
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
			return 0, context.Cause(r.ctx)
		case <-r.t.download.finished:
			if !r.t.isComplete() {
				return 0, r.t.download.err
			}
		}
	}
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.whole.Read(p)
}

// readPartial reads what has arrived, or opens the finished blob, or returns a channel to wait on.
func (r *reader) readPartial(p []byte) (n int, changed <-chan struct{}, err error) {
	t := r.t
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r.offset > 0 && r.attempt != t.attempt {
		return 0, nil, fmt.Errorf("fetching %q: %w", t.Image, t.lastRejection)
	}
	r.attempt = t.attempt
	switch {
	case t.complete:
		r.whole, err = t.openWhole(r.offset)
	case r.offset < t.readable:
		n, err = t.file.ReadAt(p[:min(int64(len(p)), t.readable-r.offset)], r.offset)
		r.offset += int64(n)
	}
	return n, t.changed, err
}

func (r *reader) Close() error {
	if r.whole == nil {
		return nil
	}
	return r.whole.Close()
}
