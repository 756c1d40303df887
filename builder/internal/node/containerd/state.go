//go:build linux

package containerd

import (
	"context"
	"fmt"
	"io"
	"io/fs"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Labels of image records.
const (
	PinLabel    = "io.cri-containerd.pinned"
	PinValue    = "pinned"
	SourceLabel = "io.cri-containerd.source"
	// managedLabel is CRI's own. While it is set, 1.x makes no record for the image's ID.
	managedLabel = "io.cri-containerd.image"
)

// Record is a name for an image.
type Record struct {
	Target ocispec.Descriptor
	Labels map[string]string
}

// Pinned reports whether the record pins its image.
func (r Record) Pinned() bool { return r.Labels[PinLabel] == PinValue }

// State is the metadata of the CRI namespace at one moment.
type State struct {
	Snapshotter string
	Records     map[string]Record
	// Content has the labels of each blob.
	Content map[digest.Digest]map[string]string
	// Snapshots has the names of those in Snapshotter.
	Snapshots map[string]bool
	// Blobs reads the content store.
	Blobs bundle.Blobs
}

func newState(snapshotter string, blobs bundle.Blobs) *State {
	return &State{snapshotter, map[string]Record{}, map[digest.Digest]map[string]string{}, map[string]bool{}, blobs}
}

// Has reports whether the content store lists a blob.
func (s *State) Has(blob ocispec.Descriptor) bool {
	_, ok := s.Content[blob.Digest]
	return ok
}

// Unpacked reports whether an image has its snapshots, and holds them against garbage collection.
func (s *State) Unpacked(image bundle.Resolved) bool {
	chain := ChainIDs(image)
	if len(chain) == 0 {
		return true
	}
	top := chain[len(chain)-1]
	return s.Snapshots[top] && s.Content[image.Config.Digest][snapshotRef(s.Snapshotter)] == top
}

// State reads the daemon's metadata, in three calls however many images there are.
func (c *Client) State(ctx context.Context, snapshotter string) (*State, error) {
	s := newState(snapshotter, c.Blobs())
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		list, err := c.api.ImageService().List(ctx)
		for _, image := range list {
			s.Records[image.Name] = Record{image.Target, image.Labels}
		}
		return err
	})
	g.Go(func() error {
		return c.api.ContentStore().Walk(ctx, func(info content.Info) error {
			s.Content[info.Digest] = info.Labels
			return nil
		})
	})
	g.Go(func() error {
		err := c.api.SnapshotService(snapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
			s.Snapshots[info.Name] = true
			return nil
		})
		if errdefs.IsInvalidArgument(err) {
			return fmt.Errorf("the snapshotter %q is not usable: %w%s", snapshotter, err, c.pluginErrors(ctx, snapshotterPlugin, snapshotter))
		} else if errdefs.IsNotFound(err) { // a snapshotter that was never used has no tables yet
			return nil
		}
		return err
	})
	if err := g.Wait(); err != nil {
		return nil, fmt.Errorf("reading containerd's store: %w", err)
	}
	return s, nil
}

// Blobs reads the daemon's content store.
func (c *Client) Blobs() bundle.Blobs { return contentBlobs{c.api.ContentStore()} }

type contentBlobs struct{ content.Provider }

func (b contentBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	r, err := b.ReaderAt(ctx, blob)
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("blob %s in containerd's store: %w", blob.Digest, fs.ErrNotExist)
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content.NewReader(r), r}, nil
}
