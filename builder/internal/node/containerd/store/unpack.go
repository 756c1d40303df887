//go:build linux

package store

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

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

type layerJob struct {
	blob         *blobJob
	diffID       digest.Digest
	name, parent string        // chain IDs
	below        *layerJob     // makes the parent, if that does not exist yet
	done         chan struct{} // closed once the snapshot is committed
}

// appliesLocally reports whether this process can extract layers in place of the daemon. Snapshotters other than
// overlayfs and native may need their own differ, and whiteouts cannot be made in a user namespace.
func (s *stager) appliesLocally() bool {
	plain := s.Snapshotter == "overlayfs" || s.Snapshotter == "native"
	return plain && !userns.RunningInUserNS()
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

// snapshotterError is an error from the snapshotter. [Store.Sweep] may remove its cause.
type snapshotterError struct{ error }

func (e snapshotterError) Unwrap() error { return e.error }

func (job *layerJob) awaitParent(ctx context.Context) error {
	if job.below == nil {
		return nil
	}
	return await(ctx, job.below.done)
}

// makeSnapshot unpacks one layer. If early is set, it extracts the layer before the parent snapshot exists, and waits
// for the parent only to commit.
func (s *stager) makeSnapshot(ctx context.Context, job *layerJob, early bool) error {
	if !early {
		if err := job.awaitParent(ctx); err != nil {
			return err
		}
	}
	key := fmt.Sprintf(snapshots.UnpackKeyFormat, "prebake-"+rand.Text(), job.name)
	err := s.fillAndCommit(ctx, job, key, early)
	if err == nil {
		return nil
	}
	cleanup, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	_ = s.API.SnapshotService(s.Snapshotter).Remove(cleanup, key) // if this fails, the snapshot is deleted with the lease

	if errdefs.IsAlreadyExists(err) { // another client may have unpacked the same layer first
		held, holdErr := s.holdSnapshot(ctx, s.Snapshotter, job.name)
		if held || holdErr != nil {
			return holdErr
		}
	}
	return err
}

func (s *stager) fillAndCommit(ctx context.Context, job *layerJob, key string, early bool) error {
	folder, err := s.fill(ctx, job, key, early)
	if err != nil {
		return err
	}
	var opts []snapshots.Opt
	if folder != "" {
		sound, err := s.seal(folder)
		if err != nil {
			return err
		}
		opts = append(opts, snapshots.WithLabels(fsck.MarkLabels(sound)))
	}
	if early {
		opts = append(opts, snapshots.WithParent(job.parent))
	}
	// A snapshot is committed only once its blob has proved to be what the manifest says.
	if err := errors.Join(job.awaitParent(ctx), await(ctx, job.blob.done)); err != nil {
		return err
	}
	if err := s.API.SnapshotService(s.Snapshotter).Commit(ctx, job.name, key, opts...); err != nil {
		return snapshotterError{err}
	}
	return nil
}

// seal writes a folder out to the disk, and returns its mark.
func (s *stager) seal(folder string) (*state.Mark, error) {
	flush := rootfs.SyncFS
	if s.Urgent {
		flush = fsck.SyncTree
	}
	if err := flush(folder); err != nil {
		return nil, err
	}
	return s.store.NewMark(folder)
}

// fill prepares an active snapshot and applies the layer to it. It returns the snapshot's folder, if we can see it.
func (s *stager) fill(ctx context.Context, job *layerJob, key string, early bool) (string, error) {
	if err := s.slots.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer s.slots.Release(1)
	parent := job.parent
	if early {
		parent = ""
	}
	// The label containerd.io/snapshot.ref is left out. With it, a remote snapshotter such as SOCI would contact the registry.
	mounts, err := s.API.SnapshotService(s.Snapshotter).Prepare(ctx, key, parent)
	if err != nil {
		return "", snapshotterError{err}
	}

	var diffID digest.Digest
	dirs, local := s.localDirs(mounts)
	switch {
	case local && s.appliesLocally():
		diffID, err = s.applyHere(ctx, job, dirs, early)
	case early:
		err = errNeedsParent
	default:
		diffID, err = s.applyInDaemon(ctx, job, mounts)
	}
	if err != nil {
		return "", err
	}
	if !local {
		dirs.top = ""
	}
	return dirs.top, layer.CheckDiffID(diffID, job.diffID)
}

func (s *stager) applyInDaemon(ctx context.Context, job *layerJob, mounts []mount.Mount) (digest.Digest, error) {
	if err := await(ctx, job.blob.done); err != nil {
		return "", err
	}
	diff, err := s.API.DiffService().Apply(ctx, job.blob.desc, mounts)
	return diff.Digest, err
}
