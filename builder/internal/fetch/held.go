package fetch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/download"
)

// heldLayer is a layer that the node reports it already has. The layer is downloaded only if it is read and turns out to be
// damaged or missing.
type heldLayer struct {
	held  bundle.Held
	start func() *download.Download

	once     sync.Once
	download *download.Download
}

// Open implements [bundle.Blobs].
func (l *heldLayer) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	r, err := l.held.Open(ctx, blob)
	if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	l.once.Do(func() { l.download = l.start() })
	return l.download.Open(ctx, blob)
}

// close stops the download, if there is one. The layer must not be read afterwards.
func (l *heldLayer) close() {
	if l.download != nil {
		l.download.Close()
	}
}

// routeHeld makes blobs read from held every layer that held lists. It returns those layers, and then the layers that must be
// downloaded.
func routeHeld(ctx context.Context, held bundle.Held, queue []download.Layer, blobs routes, opts download.Options) ([]*heldLayer, []download.Layer) {
	if held == nil {
		return nil, queue
	}
	opts.Progress = nil // The total of the progress does not include these layers.
	var routed []*heldLayer
	var others []download.Layer
	for _, layer := range queue {
		if !held.Lists(ctx, layer.Descriptor) {
			others = append(others, layer)
			continue
		}
		route := &heldLayer{held: held, start: func() *download.Download { return download.Start(ctx, []download.Layer{layer}, opts) }}
		blobs[layer.Digest] = route
		routed = append(routed, route)
	}
	return routed, others
}
