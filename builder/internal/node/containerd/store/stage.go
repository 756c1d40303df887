//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

func snapshotRef(snapshotter string) string {
	return "containerd.io/gc.ref.snapshot." + snapshotter
}

// stager holds the jobs of one call of [Lease.Stage]. There is one job for each blob and each layer, even if several
// images share it.
type stager struct {
	*Lease
	state.Staging
	store     fsck.Files
	seesFiles bool

	blobs       map[digest.Digest]*blobJob
	blobOrder   []*blobJob
	layers      map[string]*layerJob
	layerOrder  []*layerJob
	rebase      bool
	slots       *semaphore.Weighted
	done, total atomic.Int64
}

// Stage imports blobs and unpacks layers concurrently. It verifies every digest and diff ID, and commits a snapshot
// only after its files are synced to the disk. CRI sees nothing until an image record refers to the result. Anything
// that no record refers to is deleted when the lease ends.
func (l *Lease) Stage(ctx context.Context, staging state.Staging) error {
	err := l.stage(ctx, staging)
	refused := errors.As(err, new(snapshotterError))
	if !refused || ctx.Err() != nil || containerd.IsDiskFull(err) {
		return err
	}
	if sweepErr := l.Sweep(ctx, staging.Snapshotter); sweepErr != nil {
		return errors.Join(err, sweepErr)
	}
	return l.stage(ctx, staging)
}

func (l *Lease) stage(ctx context.Context, staging state.Staging) error {
	ctx, err := l.context(ctx)
	if err != nil {
		return err
	}
	s := &stager{
		Lease:   l,
		Staging: staging,
		blobs:   map[digest.Digest]*blobJob{},
		layers:  map[string]*layerJob{},
		slots:   semaphore.NewWeighted(int64(min(2*runtime.GOMAXPROCS(0), 16))),
	}
	s.store, s.seesFiles = l.files()
	for _, image := range staging.Images {
		if err := s.plan(ctx, image); err != nil {
			return err
		}
	}
	for _, blob := range staging.Blobs {
		s.addBlob(blob, nil)
	}
	s.rebase = len(s.layerOrder) > 1 && s.appliesLocally() && l.canRebase(ctx, s.Snapshotter)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		imports, ctx := errgroup.WithContext(ctx)
		imports.SetLimit(4)
		for _, job := range s.blobOrder {
			imports.Go(func() error { return s.importBlob(ctx, job) })
		}
		return imports.Wait()
	})
	for _, job := range s.layerOrder {
		group.Go(func() error {
			if err := s.unpack(ctx, job); err != nil {
				return fmt.Errorf("unpacking layer %s into %s: %w", job.blob.desc.Digest, s.Snapshotter, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// plan adds the jobs for one image. It gives each blob the labels that containerd's garbage collector follows from the
// image's record.
func (s *stager) plan(ctx context.Context, image state.Image) error {
	var chain []string
	if image.Unpack {
		chain = image.ChainIDs()
	}
	present, err := s.presentLayers(ctx, chain)
	if err != nil {
		return fmt.Errorf("looking in the snapshotter %q: %w", s.Snapshotter, err)
	}

	refs := map[string]string{"containerd.io/gc.ref.content.config": image.Config.Digest.String()}
	var below *layerJob
	for i, layer := range image.Layers {
		refs[fmt.Sprintf("containerd.io/gc.ref.content.l.%d", i)] = layer.Digest.String()
		if i < present && s.SpareLayers {
			continue
		}
		blob := s.addBlob(layer.Descriptor, nil)
		if !image.Unpack || i < present {
			continue
		}
		if s.layers[chain[i]] == nil {
			job := &layerJob{blob: blob, diffID: layer.DiffID, name: chain[i], below: below, done: make(chan struct{})}
			if i > 0 {
				job.parent = chain[i-1]
			}
			s.layers[chain[i]] = job
			s.layerOrder = append(s.layerOrder, job)
			s.total.Add(layer.Size)
		}
		below = s.layers[chain[i]]
	}

	config := s.addBlob(image.Config, nil)
	if len(chain) > 0 {
		config.labels[snapshotRef(s.Snapshotter)] = chain[len(chain)-1]
	}
	s.addBlob(image.Manifest, refs)
	child := image.Manifest
	for _, index := range slices.Backward(image.Indexes) {
		s.addBlob(index, map[string]string{"containerd.io/gc.ref.content.m." + child.Digest.Encoded()[:12]: child.Digest.String()})
		child = index
	}
	for _, blob := range image.Blobs() {
		if job := s.blobs[blob.Digest]; job != nil {
			addSourceLabels(job.labels, image.Names)
		}
	}
	return nil
}

// presentLayers returns how many of the lowest snapshots of a chain exist, and holds them.
func (s *stager) presentLayers(ctx context.Context, chain []string) (int, error) {
	top := len(chain)
	for ; top > 0 && s.layers[chain[top-1]] == nil; top-- {
		_, err := s.API.SnapshotService(s.Snapshotter).Stat(ctx, chain[top-1])
		if errdefs.IsNotFound(err) {
			continue
		}
		if err != nil {
			return 0, err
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
		s.blobs[desc.Digest] = job
		s.blobOrder = append(s.blobOrder, job)
		s.total.Add(desc.Size)
	}
	maps.Copy(job.labels, with)
	return job
}

func (s *stager) advance(n int64) {
	done := s.done.Add(n)
	if s.Progress != nil {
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
