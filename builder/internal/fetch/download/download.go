// Package download brings layers into the cache, in parts that arrive side by side, and lets them be read meanwhile.
package download

import (
	"cmp"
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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// Layer is a blob to download.
type Layer struct {
	ocispec.Descriptor
	From *registry.Repository
	// Image is what an error calls the image that needs it.
	Image string
}

const defaultPartSize = 4 << 20

// Options are the options of [Start].
type Options struct {
	Cache *cache.Cache
	// Places take the layers that they list, in place of the cache.
	Places map[digest.Digest]*outfile.Stretch
	// Connections bounds the parts that arrive at once. A part keeps its place while it waits to try again,
	// so that a throttled download also slows down.
	Connections int
	// PartSize is the least that a ranged request asks for. Only tests set it.
	PartSize int64
	// Lasting says that the cache will stay, so that its files may as well go to the disk at once.
	Lasting bool
	// Progress is told how many of the bytes that the cache lacked have arrived.
	Progress func(done, total int64)
}

// Download is a set of layers on their way into the cache. It is a [bundle.Blobs] for them.
type Download struct {
	opts      Options
	gate      *gate
	transfers map[digest.Digest]*transfer
	stop      context.CancelFunc
	// finished is closed when all work has ended, with err.
	finished chan struct{}
	err      error

	mu          sync.Mutex
	done, total int64
}

// Start starts on layers, earlier ones first, and returns at once. Those in the cache are checked.
// The first failure ends all of them. The caller must call [Download.Close].
func Start(ctx context.Context, layers []Layer, opts Options) *Download {
	opts.PartSize = cmp.Or(opts.PartSize, defaultPartSize)
	d := &Download{opts: opts, gate: &gate{free: opts.Connections}, transfers: map[digest.Digest]*transfer{}, finished: make(chan struct{})}
	ctx, d.stop = context.WithCancel(ctx)
	for rank, layer := range layers {
		t := &transfer{Layer: layer, download: d, rank: rank, place: opts.Places[layer.Digest], changed: make(chan struct{})}
		if _, err := os.Stat(opts.Cache.Path(layer.Digest)); err != nil {
			t.uncounted = layer.Size
			d.total += layer.Size
		}
		d.transfers[layer.Digest] = t
	}
	go func() {
		defer close(d.finished)
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(opts.Connections)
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
	n = min(n, t.uncounted)
	if n > 0 && d.opts.Progress != nil {
		t.uncounted -= n
		d.done += n
		d.opts.Progress(d.done, d.total)
	}
}

// Wait returns when every layer has arrived, or the download has failed.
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
