package bundle

import (
	"context"
	"fmt"
	"io"
	"math"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// arrival is a tar whose members can be read while a stream is still being copied to its file.
type arrival struct {
	// tar's list of members is the copier's alone until the stream has ended.
	tar *Tar

	mu sync.Mutex
	// changed is closed, and replaced, at each change of what follows.
	changed chan struct{}
	members map[string]member
	written int64
	ended   bool
	err     error
}

// startArrival copies r to an empty spool in the background, until r ends or the spool is closed.
func startArrival(ctx context.Context, t *Tar, r io.Reader) *arrival {
	a := &arrival{tar: t, changed: make(chan struct{}), members: map[string]member{}}
	t.listed = func(name string, m member) {
		if m.link == "" {
			a.update(func() { a.members[name] = m })
		}
	}
	go func() {
		err := t.fill(ctx, a, r, math.MaxInt64)
		a.update(func() {
			a.ended = true
			a.err = err
		})
	}()
	return a
}

// Write adds to the file.
func (a *arrival) Write(p []byte) (int, error) {
	n, err := a.tar.file.Write(p)
	a.update(func() { a.written += int64(n) })
	return n, err
}

func (a *arrival) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	close(a.changed)
	a.changed = make(chan struct{})
}

// await returns when ready, which runs under the lock, is true, or the stream has ended.
// If the stream has failed it returns that, so that nobody goes on working for it.
func (a *arrival) await(ctx context.Context, ready func() bool) error {
	for {
		a.mu.Lock()
		done := ready() || a.ended
		changed := a.changed
		err := a.err
		a.mu.Unlock()
		if done {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// wait returns when the stream has ended.
func (a *arrival) wait(ctx context.Context) error {
	return a.await(ctx, func() bool { return false })
}

// Open implements [Blobs]. That a blob is absent shows only at the end of the stream.
func (a *arrival) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if err := CheckDescriptor(blob); err != nil {
		return nil, err
	}
	r, err := a.openMember(ctx, memberName(blob.Digest))
	if err != nil {
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, err)
	}
	return r, nil
}

func (a *arrival) openMember(ctx context.Context, name string) (io.ReadCloser, error) {
	var m member
	var listed bool
	err := a.await(ctx, func() bool {
		m, listed = a.members[name]
		return listed
	})
	if err != nil {
		return nil, err
	}
	if !listed {
		return a.tar.OpenFile(name) // it may be a link
	}
	return section{io.NewSectionReader(arrivedBytes{ctx: ctx, arrival: a}, m.offset, m.size)}, nil
}

// arrivedBytes reads the file, and waits for what is not there yet.
type arrivedBytes struct {
	ctx     context.Context
	arrival *arrival
}

func (b arrivedBytes) ReadAt(p []byte, offset int64) (int, error) {
	a := b.arrival
	if err := a.await(b.ctx, func() bool { return a.written >= offset+int64(len(p)) }); err != nil {
		return 0, err
	}
	return a.tar.file.ReadAt(p, offset)
}
