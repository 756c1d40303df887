//go:build linux

package containerd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Observe lists the daemon's records, and then looks whether the files behind them are really there.
// It changes nothing, but may make a view of a snapshot and remove it again.
func (c *Client) Observe(ctx context.Context, query Query) (*Observed, error) {
	observed, err := c.list(ctx, query.Snapshotter)
	if err != nil {
		return nil, fmt.Errorf("reading containerd's store: %w", err)
	}
	identify(ctx, observed, query, c.Blobs())

	if store, visible := c.files(); visible {
		in := newInspector(observed, query, store)
		in.locate = func(ctx context.Context, chain []string, use func(location) error) error {
			return c.withView(ctx, query.Snapshotter, chain, use)
		}
		if err := in.inspect(ctx); err != nil {
			return nil, err
		}
	} else {
		observed.Unseen = fmt.Errorf("%s is not the folder that containerd has there, as in a container", c.dataRoot)
	}

	if query.CRIPatience > 0 {
		observed.CRI, observed.CRIError = c.awaitNames(ctx, loadableNames(observed, query), query.CRIPatience)
	}
	return observed, context.Cause(ctx)
}

// list reads the daemon's metadata, in three calls however many images there are.
func (c *Client) list(ctx context.Context, snapshotter string) (*Observed, error) {
	observed := NewObserved(snapshotter)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		images, err := c.api.ImageService().List(ctx)
		for _, image := range images {
			observed.Records[image.Name] = Record{Target: image.Target, Labels: image.Labels}
		}
		return err
	})
	group.Go(func() error {
		return c.api.ContentStore().Walk(ctx, func(info content.Info) error {
			observed.addBlob(info.Digest, info.Labels)
			return nil
		})
	})
	group.Go(func() error {
		return c.walkSnapshots(ctx, snapshotter, func(info snapshots.Info) {
			observed.Snapshots[info.Name] = Snapshot{
				Condition: Present,
				Parent:    info.Parent,
				InUse:     info.Kind == snapshots.KindActive,
				mark:      parseMark(info.Labels),
			}
		})
	})
	return observed, group.Wait()
}

func (c *Client) walkSnapshots(ctx context.Context, snapshotter string, visit func(snapshots.Info)) error {
	err := c.api.SnapshotService(snapshotter).Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		visit(info)
		return nil
	})
	if errdefs.IsInvalidArgument(err) {
		return fmt.Errorf("the snapshotter %q is not usable: %w%s", snapshotter, err, c.pluginErrors(ctx, snapshotterPlugin, snapshotter))
	}
	return ignoreNotFound(err) // a snapshotter that was never used has no tables yet
}

func (o *Observed) addBlob(blob digest.Digest, labels map[string]string) {
	o.Blobs[blob] = Present
	if held := labels[snapshotRef(o.Snapshotter)]; held != "" {
		o.Holds[blob] = held
	}
}

// HostPlatform is the platform whose images run on this machine.
func HostPlatform() ocispec.Platform {
	return platforms.Normalize(ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH, Variant: platforms.DefaultSpec().Variant})
}

// identify fills in the ID of the records that bear on a query. It reads no blob for the query's own images.
func identify(ctx context.Context, observed *Observed, query Query, blobs bundle.Blobs) {
	type identity struct {
		id   digest.Digest
		dead bool
	}
	byTarget := map[digest.Digest]identity{}
	wanted := map[string]bool{}
	for _, subject := range query.Images {
		byTarget[subject.Target().Digest] = identity{id: subject.Config.Digest}
		for _, name := range subject.Names {
			wanted[name] = true
		}
	}
	for name, record := range observed.Records {
		found, known := byTarget[record.Target.Digest]
		if !known {
			matters := query.IdentifyAll || wanted[name] || NameForCRI(name) != name
			if !matters {
				continue
			}
			resolved, err := bundle.Resolve(ctx, blobs, record.Target, HostPlatform())
			found = identity{id: resolved.Config.Digest, dead: isLost(err)}
			byTarget[record.Target.Digest] = found
		}
		record.ID = found.id
		record.Dead = found.dead
		observed.Records[name] = record
	}
}

// isLost reports whether a blob could not be read because it is gone or wrong, and not because the daemon is.
// Of one that has a record and no file, the daemon says so only at the first read.
func isLost(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errdefs.IsNotFound(err) || errors.Is(err, bundle.ErrCorrupt)
}

// loadableNames returns the names of a query that CRI should know, each with its image's ID.
func loadableNames(observed *Observed, query Query) map[string]digest.Digest {
	names := map[string]digest.Digest{}
	for _, subject := range query.Images {
		readable := observed.HasBlobs(subject.Metadata())
		for _, name := range subject.Names {
			record := observed.Records[name]
			throughOtherBlobs := record.Target.Digest != subject.Target().Digest
			if record.ID == subject.Config.Digest && (readable || throughOtherBlobs) {
				names[name] = record.ID
			}
		}
	}
	return names
}

// awaitNames returns what CRI knows, once that includes expected, or once CRI has made no progress for patience.
// CRI learns of a change through an event, a little after it is made.
func (c *Client) awaitNames(ctx context.Context, expected map[string]digest.Digest, patience time.Duration) (map[string]digest.Digest, error) {
	if err := c.AwaitCRI(ctx); err != nil {
		return nil, err
	}
	fewest := len(expected) + 1
	var deadline time.Time
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		known, err := c.criNames(ctx)
		if err != nil {
			return nil, err
		}
		lacking := 0
		for name, id := range expected {
			if known[name] != id {
				lacking++
			}
		}
		if lacking < fewest {
			fewest = lacking
			deadline = time.Now().Add(patience)
		}
		if lacking == 0 || time.Now().After(deadline) {
			return known, nil
		}
		if err := Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// Blobs reads the daemon's content store.
func (c *Client) Blobs() bundle.Blobs {
	return contentBlobs{c.api.ContentStore()}
}

type contentBlobs struct{ content.Provider }

func (b contentBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	r, err := b.ReaderAt(ctx, blob)
	if errdefs.IsNotFound(err) {
		return nil, fmt.Errorf("blob %s in containerd's store: %w", blob.Digest, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content.NewReader(r), r}, nil
}
