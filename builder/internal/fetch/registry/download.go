package registry

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Layer is a blob to download.
type Layer struct {
	ocispec.Descriptor
	From *Repository
	// Image is what an error calls the image that needs it.
	Image string
}

// DownloadOptions are the options of [Client.Download].
type DownloadOptions struct {
	// Lasting says that the cache will stay, so that its files may as well go to the disk at once.
	Lasting bool
	// Progress is told how many of the bytes that the cache lacked have arrived.
	Progress func(done, total int64)
}

// Download is a set of layers on their way into the cache. It is a [bundle.Blobs] for them.
type Download struct {
	client    *Client
	opts      DownloadOptions
	transfers map[digest.Digest]*transfer
	stop      context.CancelFunc
	// finished is closed when all work has ended, with err.
	finished chan struct{}
	err      error

	mu          sync.Mutex
	done, total int64
}

// Download starts on layers, earlier ones first, and returns at once. Those in the cache are checked.
// The first failure ends all of them. The caller must call [Download.Close].
func (c *Client) Download(ctx context.Context, layers []Layer, opts DownloadOptions) *Download {
	d := &Download{client: c, opts: opts, transfers: map[digest.Digest]*transfer{}, finished: make(chan struct{})}
	ctx, d.stop = context.WithCancel(ctx)
	for rank, layer := range layers {
		t := &transfer{Layer: layer, download: d, rank: rank, changed: make(chan struct{})}
		if _, err := os.Stat(c.opts.Cache.Path(layer.Digest)); err != nil {
			t.uncounted = layer.Size
			d.total += layer.Size
		}
		d.transfers[layer.Digest] = t
	}
	go func() {
		defer close(d.finished)
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(c.opts.Connections)
		for _, layer := range layers {
			group.Go(func() error {
				if err := d.transfers[layer.Digest].run(ctx); err != nil {
					return fmt.Errorf("fetching %q: %w", layer.Image, err)
				}
				return nil
			})
		}
		d.err = group.Wait()
	}()
	return d
}

// Missing returns how many bytes the cache lacked at the start.
func (d *Download) Missing() int64 { return d.total }

// Close stops what is still running, and waits for that. A failure is not its to report: readers get it.
func (d *Download) Close() {
	d.stop()
	<-d.finished
}

// count reports n more bytes of t. Bytes that arrive twice count once.
func (d *Download) count(t *transfer, n int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n = min(n, t.uncounted); n > 0 && d.opts.Progress != nil {
		t.uncounted -= n
		d.done += n
		d.opts.Progress(d.done, d.total)
	}
}

// Wait returns when every layer is in the cache, or the download has failed.
func (d *Download) Wait() error {
	<-d.finished
	return d.err
}

// Open implements [bundle.Blobs]. The reader gives bytes as they arrive. If those prove wrong it ends in
// an error that wraps [bundle.ErrCorrupt], even where another try then succeeds: see [Download.Wait].
func (d *Download) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	t := d.transfers[blob.Digest]
	if t == nil {
		return nil, fmt.Errorf("blob %s: %w", blob.Digest, fs.ErrNotExist)
	}
	if blob.Size != t.Size {
		return nil, fmt.Errorf("blob %s is %w: it is listed with %d bytes and with %d", blob.Digest, bundle.ErrCorrupt, blob.Size, t.Size)
	}
	return &reader{ctx: ctx, t: t}, nil
}

// reader reads a blob from its partial file, and later from the cache.
type reader struct {
	ctx    context.Context
	t      *transfer
	offset int64
	// attempt is the one whose bytes were read so far.
	attempt int
	cached  *os.File
}

// Checks implements [bundle.Checked]: a transfer gives out its last bytes only when the digest is right.
func (r *reader) Checks() digest.Digest { return r.t.Digest }

func (r *reader) Read(p []byte) (int, error) {
	for r.cached == nil {
		n, changed, err := r.readPartial(p)
		if n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		if r.cached != nil {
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
	return r.cached.Read(p)
}

// readPartial reads what has arrived, or opens the finished blob, or returns a channel to wait on.
func (r *reader) readPartial(p []byte) (n int, changed <-chan struct{}, err error) {
	t := r.t
	t.mu.RLock()
	defer t.mu.RUnlock()
	if r.offset > 0 && r.attempt != t.attempt {
		return 0, nil, fmt.Errorf("fetching %q: %w", t.Image, t.spoiled)
	}
	r.attempt = t.attempt
	switch {
	case t.complete:
		if r.cached, err = os.Open(t.download.client.opts.Cache.Path(t.Digest)); err == nil {
			_, err = r.cached.Seek(r.offset, io.SeekStart)
		}
	case r.offset < t.readable:
		n, err = t.file.ReadAt(p[:min(int64(len(p)), t.readable-r.offset)], r.offset)
		r.offset += int64(n)
	}
	return n, t.changed, err
}

func (r *reader) Close() error {
	if r.cached == nil {
		return nil
	}
	return r.cached.Close()
}
