// Package download downloads layers into the cache. A large layer is split into ranges that download in parallel, and a layer can
// be read while it is still downloading.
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
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// Layer is a blob to download.
type Layer struct {
	ocispec.Descriptor
	From *registry.Repository
	// Image names an image that needs the layer, for error messages.
	Image string
}

const defaultPartSize = 4 << 20

// Options are the options of [Start].
type Options struct {
	Cache *cache.Cache
	// Places gives some layers a position in the output file. Those layers are written there, and not to the cache.
	Places map[digest.Digest]*outfile.Stretch
	// Connections limits how many parts download at once. A part keeps its slot while it waits to retry, so that a throttled
	// download also slows down.
	Connections int
	// PartSize is the smallest size of a ranged request. Only tests set it.
	PartSize int64
	// Lasting is set if the cache will be kept. Its files are then flushed to the disk while they download.
	Lasting bool
	// Progress is called with the number of bytes downloaded so far. Layers that the cache already had are not counted.
	Progress func(done, total int64)
}

// Download is a set of layers that are being downloaded. It implements [bundle.Blobs] for them.
type Download struct {
	opts      Options
	gate      *gate
	transfers map[digest.Digest]*transfer
	stop      context.CancelFunc
	// finished is closed when all work has ended. err may be read after that.
	finished chan struct{}
	err      error

	mu          sync.Mutex
	done, total int64
}

// Start begins to download the layers in order, and returns at once. A layer that is already in the cache is verified instead. The
// first failure stops all downloads. The caller must call [Download.Close].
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

// Close stops the downloads that are still running, and waits for them to end. Failures are reported to readers and by
// [Download.Wait], not here.
func (d *Download) Close() {
	d.stop()
	<-d.finished
}

// count reports the progress of n more bytes of t. Bytes that are downloaded twice count once.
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

// Open implements [bundle.Blobs]. The reader returns bytes as they arrive. If the digest turns out to be wrong, the reader fails
// with an error that wraps [bundle.ErrCorrupt], even if a retry then succeeds. [Download.Wait] reports the final result.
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
