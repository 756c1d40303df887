//go:build linux

package containerd

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Image is an image to stage.
type Image struct {
	bundle.Resolved
	Unpack bool
}

// Staging says what [Lease.Stage] does.
type Staging struct {
	Images      []Image
	From        bundle.Blobs
	Snapshotter string
	// SpareLayers leaves out a compressed layer whose snapshot exists.
	SpareLayers bool
	// SkipSync commits snapshots without flushing the file system first. After a power cut they may
	// then hold empty files, so it suits only an image whose files are checked at every start.
	SkipSync bool
	// Progress, if set, counts compressed bytes, once for importing and once for unpacking.
	Progress func(done, total int64)
}

// ChainIDs returns the names of an image's snapshots, lowest first.
func ChainIDs(image bundle.Resolved) []string {
	var names []string
	for _, id := range identity.ChainIDs(slices.Clone(image.DiffIDs)) {
		names = append(names, id.String())
	}
	return names
}

func snapshotRef(snapshotter string) string { return "containerd.io/gc.ref.snapshot." + snapshotter }

// stager does each blob and each layer once, however many images share it.
type stager struct {
	*Lease
	Staging
	blobs       map[digest.Digest]*blobJob
	blobOrder   []*blobJob
	layers      map[string]*layerJob
	layerOrder  []*layerJob
	rebase      bool
	slots       *semaphore.Weighted
	done, total atomic.Int64
}

// Stage imports blobs and unpacks layers, all side by side. Every digest and diff ID is checked.
// Nothing is visible to CRI until a record names it, and what no record names goes with the lease.
func (l *Lease) Stage(ctx context.Context, staging Staging) error {
	s := &stager{
		Lease: l, Staging: staging, blobs: map[digest.Digest]*blobJob{}, layers: map[string]*layerJob{},
		slots: semaphore.NewWeighted(int64(min(2*runtime.GOMAXPROCS(0), 16))),
	}
	for _, image := range s.Images {
		if err := s.plan(ctx, image); err != nil {
			return err
		}
	}
	s.rebase = len(s.layerOrder) > 1 && s.appliesLocally() && l.canRebase(ctx, s.Snapshotter)

	g, ctx := errgroup.WithContext(leases.WithLease(ctx, l.lease.ID))
	g.Go(func() error {
		imports, ctx := errgroup.WithContext(ctx)
		imports.SetLimit(4)
		for _, job := range s.blobOrder {
			imports.Go(func() error { return s.importBlob(ctx, job) })
		}
		return imports.Wait()
	})
	for _, job := range s.layerOrder {
		g.Go(func() error {
			if err := s.unpack(ctx, job); err != nil {
				return fmt.Errorf("unpacking layer %s into %s: %w", job.blob.desc.Digest, s.Snapshotter, err)
			}
			return nil
		})
	}
	return g.Wait()
}

// plan adds an image's jobs. Its labels are the references that containerd's collector follows.
func (s *stager) plan(ctx context.Context, image Image) error {
	chain, present := ChainIDs(image.Resolved), 0
	if image.Unpack {
		var err error
		if present, err = s.presentLayers(ctx, chain); err != nil {
			return fmt.Errorf("looking in the snapshotter %q: %w", s.Snapshotter, err)
		}
	}

	refs := map[string]string{"containerd.io/gc.ref.content.config": image.Config.Digest.String()}
	var below *layerJob
	for i, layer := range image.Layers {
		refs[fmt.Sprintf("containerd.io/gc.ref.content.l.%d", i)] = layer.Digest.String()
		if i < present && s.SpareLayers {
			continue
		}
		blob := s.addBlob(layer, nil)
		if !image.Unpack || i < present {
			continue
		}
		if s.layers[chain[i]] == nil {
			job := &layerJob{blob: blob, diffID: image.DiffIDs[i], name: chain[i], below: below, done: make(chan struct{})}
			if i > 0 {
				job.parent = chain[i-1]
			}
			s.layers[chain[i]], s.layerOrder = job, append(s.layerOrder, job)
			s.total.Add(layer.Size)
		}
		below = s.layers[chain[i]]
	}

	config := s.addBlob(image.Config, nil)
	if image.Unpack && len(chain) > 0 {
		config.labels[snapshotRef(s.Snapshotter)] = chain[len(chain)-1]
	}
	s.addBlob(image.Manifest, refs)
	child := image.Manifest
	for _, index := range slices.Backward(image.Indexes) {
		s.addBlob(index, map[string]string{"containerd.io/gc.ref.content.m." + child.Digest.Encoded()[:12]: child.Digest.String()})
		child = index
	}
	return nil
}

// presentLayers returns how many of the lowest snapshots of a chain exist, and holds them.
func (s *stager) presentLayers(ctx context.Context, chain []string) (int, error) {
	top := len(chain)
	for ; top > 0 && s.layers[chain[top-1]] == nil; top-- {
		if _, err := s.api.SnapshotService(s.Snapshotter).Stat(ctx, chain[top-1]); err != nil {
			if err = ignoreNotFound(err); err != nil {
				return 0, err
			}
			continue
		}
		if held, err := s.holdSnapshot(ctx, s.Snapshotter, chain[top-1]); held || err != nil {
			return top, err
		}
	}
	for top > 0 && s.layers[chain[top-1]] != nil { // planned for another image, so not present yet
		top--
	}
	return top, nil
}

func (s *stager) addBlob(desc ocispec.Descriptor, with map[string]string) *blobJob {
	job := s.blobs[desc.Digest]
	if job == nil {
		job = &blobJob{desc: desc, labels: map[string]string{}, done: make(chan struct{})}
		s.blobs[desc.Digest], s.blobOrder = job, append(s.blobOrder, job)
		s.total.Add(desc.Size)
	}
	maps.Copy(job.labels, with)
	return job
}

func (s *stager) advance(n int64) {
	if done := s.done.Add(n); s.Progress != nil {
		s.Progress(done, s.total.Load())
	}
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
