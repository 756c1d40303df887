//go:build linux

package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/moby/sys/userns"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

type layerJob struct {
	blob         *blobJob
	diffID       digest.Digest
	name, parent string        // chain IDs
	below        *layerJob     // makes the parent, if that does not exist yet
	done         chan struct{} // closed once the snapshot is committed
}

// appliesLocally reports whether this process can do what the daemon's differ would. Other
// snapshotters may need a differ of their own, and whiteouts cannot be made in a user namespace.
func (s *stager) appliesLocally() bool {
	return (s.Snapshotter == "overlayfs" || s.Snapshotter == "native") && !userns.RunningInUserNS()
}

func (s *stager) unpack(ctx context.Context, job *layerJob) error {
	err := errNeedsParent
	if s.rebase && job.below != nil {
		err = s.makeSnapshot(ctx, job, true)
	}
	if errors.Is(err, errNeedsParent) {
		err = s.makeSnapshot(ctx, job, false)
	}
	if err != nil {
		return err
	}
	s.advance(job.blob.desc.Size)
	close(job.done)
	return nil
}

// makeSnapshot unpacks one layer. If early, it does not wait for the parent until it commits.
func (s *stager) makeSnapshot(ctx context.Context, job *layerJob, early bool) error {
	awaitParent := func() error {
		if job.below == nil {
			return nil
		}
		return await(ctx, job.below.done)
	}
	parent, commitOpts := job.parent, []snapshots.Opt(nil)
	if early {
		parent, commitOpts = "", []snapshots.Opt{snapshots.WithParent(job.parent)}
	} else if err := awaitParent(); err != nil {
		return err
	}

	snapshotter := s.api.SnapshotService(s.Snapshotter)
	key := fmt.Sprintf(snapshots.UnpackKeyFormat, "prebake-"+rand.Text(), job.name)
	err := s.fill(ctx, job, key, parent, early)
	// A snapshot is committed only once its blob has proved to be what the manifest says.
	if err == nil {
		err = errors.Join(awaitParent(), await(ctx, job.blob.done))
	}
	if err == nil {
		err = snapshotter.Commit(ctx, job.name, key, commitOpts...)
	}
	if err == nil {
		return nil
	}
	cleanup, cancel := CleanupContext(ctx)
	defer cancel()
	_ = snapshotter.Remove(cleanup, key) // else it goes with the lease
	if errdefs.IsAlreadyExists(err) {    // someone else was quicker
		if held, holdErr := s.holdSnapshot(ctx, s.Snapshotter, job.name); held || holdErr != nil {
			return holdErr
		}
	}
	return err
}

// fill prepares an active snapshot and applies the layer to it.
func (s *stager) fill(ctx context.Context, job *layerJob, key, parent string, early bool) error {
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	// No label names the target: given one, a remote snapshotter such as SOCI would ask the registry.
	mounts, err := s.api.SnapshotService(s.Snapshotter).Prepare(ctx, key, parent)
	var got digest.Digest
	dirs, local := s.localDirs(mounts)
	switch {
	case err != nil:
	case local && s.appliesLocally():
		got, err = s.applyHere(ctx, job, dirs, early)
	case early:
		err = errNeedsParent
	default:
		got, err = s.applyInDaemon(ctx, job, mounts)
	}
	s.slots.Release(1)

	switch {
	case err != nil:
		return err
	case got != job.diffID:
		return fmt.Errorf("%w: it unpacks to %s, but the image's config says %s", bundle.ErrCorrupt, got, job.diffID)
	case local && !s.SkipSync:
		return rootfs.SyncFS(dirs.top)
	}
	return nil
}

func (s *stager) applyInDaemon(ctx context.Context, job *layerJob, mounts []mount.Mount) (digest.Digest, error) {
	if err := await(ctx, job.blob.done); err != nil {
		return "", err
	}
	diff, err := s.api.DiffService().Apply(ctx, job.blob.desc, mounts)
	return diff.Digest, err
}
