package download

import (
	"context"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
)

// assembly is one attempt to download a blob. The parts download in parallel, and each is written at its offset in a file. A
// separate goroutine hashes the file from its start, as far as it has no gap. So memory use does not grow with the blob's size.
type assembly struct {
	transfer *transfer
	blob     *registry.Blob
	file     sink

	// probed is closed when the first answer has shown whether the server takes ranges.
	probed chan struct{}
	probe  sync.Once
	// arrived wakes the goroutine that hashes.
	arrived chan struct{}

	mu sync.Mutex
	// parts are those that have been started and are not yet complete.
	parts []*part
	// assigned is where the next part will start.
	assigned int64
}

// maxPartFactor keeps parts of a huge blob small enough for its first bytes to be usable early.
const maxPartFactor = 4

// assemble downloads the blob into file, and returns the digest of the bytes that it received.
func assemble(ctx context.Context, t *transfer, blob *registry.Blob, file sink) (digest.Digest, error) {
	a := &assembly{transfer: t, blob: blob, file: file, probed: make(chan struct{}), arrived: make(chan struct{}, 1)}
	sum := t.Digest.Algorithm().Digester()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.hash(ctx, sum) })
	for a.unassigned() && ctx.Err() == nil {
		if t.download.gate.enter(ctx, t.rank) != nil {
			break // The context has ended, and the goroutine that hashes reports the cause.
		}
		p := a.assign()
		group.Go(func() error {
			defer t.download.gate.leave()
			return a.fetch(ctx, p)
		})
		select {
		case <-a.probed:
		case <-ctx.Done():
		}
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	return sum.Digest(), nil
}

func (a *assembly) unassigned() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.assigned < a.transfer.Size
}

func (a *assembly) partSize() int64 {
	opts := a.transfer.download.opts
	share := a.transfer.Size / int64(opts.Connections)
	size := min(max(share, opts.PartSize), maxPartFactor*opts.PartSize)
	return size - size%opts.PartSize // This rounding keeps two parts from sharing a page of the file.
}

func (a *assembly) assign() *part {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := a.partSize()
	p := &part{assembly: a, next: a.assigned, end: a.assigned + size}
	if a.transfer.Size-p.end < size/2 { // A short remainder is not worth its own request.
		p.end = a.transfer.Size
	}
	a.parts = append(a.parts, p)
	a.assigned = p.end
	return p
}

func (a *assembly) fetch(ctx context.Context, p *part) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	start, _ := p.Lacking()
	if err := a.blob.Fetch(ctx, p, buf[:]); err != nil {
		return err
	}
	_, end := p.Lacking()
	a.file.StartWriteback(start, end-start)
	return nil
}

// gapless returns the length of the file's beginning that has been downloaded without a gap.
func (a *assembly) gapless() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.parts) > 0 && a.parts[0].next == a.parts[0].end {
		a.parts = a.parts[1:]
	}
	if len(a.parts) == 0 {
		return a.assigned
	}
	return a.parts[0].next
}

// hash hashes the file as it grows, and lets readers read what has been hashed. The last bytes are held back until the digest is
// known to be right.
func (a *assembly) hash(ctx context.Context, sum digest.Digester) error {
	t := a.transfer
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for hashed := int64(0); hashed < t.Size; {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n := min(a.gapless()-hashed, bufferSize)
		if n == 0 {
			select {
			case <-a.arrived:
			case <-ctx.Done():
			}
			continue
		}
		if _, err := a.file.ReadAt(buf[:n], hashed); err != nil {
			return err
		}
		sum.Hash().Write(buf[:n])
		hashed += n
		if hashed < t.Size {
			t.update(func() { t.readable = hashed })
		}
	}
	return nil
}

// part is a [registry.Part] of an assembly. Only its own goroutine changes it, under the assembly's lock.
type part struct {
	assembly  *assembly
	next, end int64
}

func (p *part) Lacking() (start, end int64) { return p.next, p.end }

func (p *part) Answered(ranged bool) {
	a := p.assembly
	a.probe.Do(func() {
		defer close(a.probed)
		if ranged {
			return
		}
		// The server ignores ranges, so the first part becomes the whole blob.
		a.mu.Lock()
		defer a.mu.Unlock()
		p.end = a.transfer.Size
		a.assigned = a.transfer.Size
	})
}

func (p *part) Write(data []byte) (int, error) {
	a := p.assembly
	n, err := a.file.WriteAt(data, p.next)
	if err != nil {
		return n, err
	}
	a.mu.Lock()
	p.next += int64(n)
	a.mu.Unlock()
	select {
	case a.arrived <- struct{}{}:
	default:
	}
	a.transfer.download.count(a.transfer, int64(n))
	return n, nil
}
