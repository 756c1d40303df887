package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// assembly is one attempt at a blob. Parts arrive side by side, each into its place in a file,
// and the hash follows the end of what is there without a gap. So memory does not grow with the blob.
type assembly struct {
	t    *transfer
	from *Repository
	file *os.File

	// probed is closed when the first answer has shown whether the server takes ranges.
	probed chan struct{}
	probe  sync.Once
	// server answered last, and storage is where it redirected to. Later parts go straight there.
	server  atomic.Pointer[endpoint]
	storage atomic.Pointer[redirect]
	// mismatch is whether the attempt ended because the digest is wrong.
	mismatch bool

	mu sync.Mutex
	// parts have been started, and still lack bytes. A part's next byte is guarded by mu.
	parts []*part
	// assigned is where the next part will start.
	assigned int64
	arrived  chan struct{}
}

type part struct{ next, end int64 }

type redirect struct {
	by *endpoint
	to *url.URL
}

// maxPartFactor keeps parts of a huge blob small enough for its first bytes to be usable early.
const maxPartFactor = 4

func newAssembly(t *transfer, from *Repository, file *os.File) *assembly {
	return &assembly{t: t, from: from, file: file, probed: make(chan struct{}), arrived: make(chan struct{}, 1)}
}

func (a *assembly) run(ctx context.Context) error {
	c := a.from.client
	size := min(max(a.t.Size/int64(c.opts.Connections), c.opts.PartSize), maxPartFactor*c.opts.PartSize)
	size -= size % c.opts.PartSize // so that no two parts share a page
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.hash(ctx) })
	for a.unassigned() && c.gate.enter(ctx, a.t.rank) == nil {
		p := a.assign(size)
		group.Go(func() error {
			defer c.gate.leave()
			start := p.next
			err := a.fetch(ctx, p)
			if err == nil && a.t.download.opts.Lasting {
				outfile.StartWriteback(a.file, start, p.end-start)
			}
			return err
		})
		select {
		case <-a.probed:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			break
		}
	}
	return group.Wait()
}

func (a *assembly) unassigned() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.assigned < a.t.Size
}

func (a *assembly) assign(size int64) *part {
	a.mu.Lock()
	defer a.mu.Unlock()
	p := &part{a.assigned, a.assigned + size}
	if a.t.Size-p.end < size/2 { // a short tail is not worth a request
		p.end = a.t.Size
	}
	a.parts, a.assigned = append(a.parts, p), p.end
	return p
}

// gapless returns how many bytes are there from the start.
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

func (a *assembly) hash(ctx context.Context) error {
	t := a.t
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	sum := t.Digest.Algorithm().Digester()
	for hashed := int64(0); hashed < t.Size; {
		n := min(a.gapless()-hashed, bufferSize)
		if n == 0 || ctx.Err() != nil {
			select {
			case <-a.arrived:
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if _, err := a.file.ReadAt(buf[:n], hashed); err != nil {
			return err
		}
		sum.Hash().Write(buf[:n])
		if hashed += n; hashed < t.Size {
			t.update(func() { t.readable = hashed })
		}
	}
	if sum.Digest() == t.Digest {
		return nil
	}
	if t.Size == 0 {
		return fmt.Errorf("blob %s is %w: it is listed as empty", t.Digest, bundle.ErrCorrupt)
	}
	a.mismatch = true
	return wrongBytes(a.server.Load(), t.Digest, sum.Digest())
}

// fetch gets a part, and after a cut goes on from where it was.
func (a *assembly) fetch(ctx context.Context, p *part) error {
	err := a.from.try(ctx, func(e *endpoint) error {
		start := p.next
		err := a.fetchFrom(ctx, e, p)
		// A trickle that keeps stalling must not count as progress for ever.
		if t := new(retry.Temporary); errors.As(err, &t) && p.next > start && (p.next-start > 4*stallBytes || !errors.Is(err, errStalled)) {
			return &retry.Temporary{Err: t.Err, Progressed: true}
		}
		return err
	})
	if err != nil && !errors.Is(err, bundle.ErrCorrupt) {
		return fmt.Errorf("layer %s: %w", a.t.Digest, err)
	}
	return err
}

func (a *assembly) fetchFrom(ctx context.Context, e *endpoint, p *part) error {
	resp, err := a.request(ctx, e, p)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	first, total := int64(0), resp.ContentLength
	if resp.StatusCode == http.StatusPartialContent {
		var last int64
		total = -1 // it may be given as "*"
		if n, _ := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total); n < 2 || first < 0 || first > p.next {
			return fmt.Errorf("%s answered with another range than was asked for", resp.Request.URL.Host)
		}
	}
	if total >= 0 && total != a.t.Size {
		return &retry.Temporary{Tries: corruptTries, Err: fmt.Errorf(
			"blob %s from %s is %w: it has %d bytes, not %d", a.t.Digest, e.host.name, bundle.ErrCorrupt, total, a.t.Size)}
	}
	a.server.Store(e)
	a.probe.Do(func() {
		if resp.StatusCode == http.StatusOK { // no ranges here, so this part is the whole
			a.mu.Lock()
			p.end, a.assigned = a.t.Size, a.t.Size
			a.mu.Unlock()
		}
		close(a.probed)
	})
	if _, err = io.CopyN(io.Discard, resp.Body, p.next-first); err == nil {
		err = a.receive(resp.Body, p)
	}
	if errors.Is(err, io.EOF) {
		return networkError(resp.Request.URL.Host, io.ErrUnexpectedEOF)
	}
	return err
}

func (a *assembly) request(ctx context.Context, e *endpoint, p *part) (*http.Response, error) {
	req := request{method: http.MethodGet, path: "blobs/" + a.t.Digest.String()}
	if p.next > 0 || p.end < a.t.Size {
		req.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", p.next, p.end-1)}}
	}
	if known := a.storage.Load(); known != nil && known.by == e {
		direct := req
		direct.url = known.to
		resp, err := e.do(ctx, direct, http.StatusOK, http.StatusPartialContent)
		if err == nil || errors.As(err, new(*retry.Temporary)) && errors.As(err, new(*statusError)) {
			return resp, err
		}
		a.storage.CompareAndSwap(known, nil) // a signed URL runs out, and the registry signs another
	}
	resp, err := e.do(ctx, req, http.StatusOK, http.StatusPartialContent)
	if err == nil && !e.host.owns(resp.Request.URL) {
		a.storage.Store(&redirect{e, resp.Request.URL})
	}
	return resp, err
}

func (a *assembly) receive(body io.Reader, p *part) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for p.next < p.end {
		n, err := fill(body, buf[:min(p.end-p.next, bufferSize)])
		if _, err := a.file.WriteAt(buf[:n], p.next); err != nil {
			return localError{fmt.Errorf("writing to the cache: %w", err)}
		}
		a.mu.Lock()
		p.next += int64(n)
		a.mu.Unlock()
		select {
		case a.arrived <- struct{}{}:
		default:
		}
		a.t.download.count(a.t, int64(n))
		if err != nil && p.next < p.end {
			return err
		}
	}
	return nil
}

// fill is io.ReadFull, but keeps the reader's own error.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}
