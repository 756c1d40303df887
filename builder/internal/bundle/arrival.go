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
	// Until the stream has ended, only the goroutine that copies it may use tar's list of members.
	tar *Tar

	mu sync.Mutex
	// changed is closed and replaced whenever one of the fields below changes.
	changed chan struct{}
	members map[string]member
	written int64
	ended   bool
	err     error
}

// startArrival copies r to an empty spool file in the background, until r ends or the file is closed.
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

// await waits until ready returns true or the stream has ended. It calls ready with the lock held. If the stream has failed, await
// returns that error, so that no work continues on a broken stream.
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

// Open implements [Blobs]. For a blob that is missing, it must wait for the end of the stream.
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
		return a.tar.OpenFile(name) // The member may be a link.
	}
	return section{io.NewSectionReader(arrivedBytes{ctx: ctx, arrival: a}, m.offset, m.size)}, nil
}

// arrivedBytes reads the spool file, and waits for bytes that have not arrived yet.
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
