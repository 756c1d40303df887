//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
)

// Sweep makes containerd's database, a snapshotter's own database and its folders agree again, after one of them
// was lost or put back to an older state. It removes only what cannot be used: records of snapshots that the
// snapshotter does not have, and what the snapshotter has that no record names. Either blocks a new unpack.
func (s *Store) Sweep(ctx context.Context, snapshotter string) error {
	if err := s.DropStaleLeases(ctx); err != nil {
		return err
	}
	for {
		if err := s.collect(ctx, snapshotter); err != nil {
			return fmt.Errorf("tidying the snapshotter %q: %w", snapshotter, err)
		}
		removed, err := s.removeGhosts(ctx, snapshotter)
		if err != nil {
			return fmt.Errorf("removing records of lost snapshots: %w", err)
		}
		if !removed {
			return nil
		}
	}
}

// collect waits until containerd has deleted all that nothing refers to. It looks into a snapshotter only
// after a removal there, so one is made first.
func (s *Store) collect(ctx context.Context, snapshotter string) error {
	err := s.withView(ctx, snapshotter, []string{""}, func(fsck.Location) error { return nil })
	return errors.Join(err, s.Collect(ctx))
}

// Collect waits until containerd has deleted all that nothing refers to.
func (s *Store) Collect(ctx context.Context) error {
	lease := s.NewLease()
	if _, err := lease.context(ctx); err != nil {
		return err
	}
	return lease.Discard(ctx)
}

// removeGhosts removes the records that have no snapshot behind them, and reports whether there were any.
// containerd lists none of them, so they are found through what refers to them.
func (s *Store) removeGhosts(ctx context.Context, snapshotter string) (bool, error) {
	references, err := s.snapshotReferences(ctx, snapshotter)
	if err != nil {
		return false, err
	}
	service := s.API.SnapshotService(snapshotter)
	removed := false
	for _, ref := range references {
		if _, err := service.Stat(ctx, ref.snapshot); !errdefs.IsNotFound(err) {
			continue
		}
		err := service.Remove(ctx, ref.snapshot)
		if errdefs.IsFailedPrecondition(err) && ref.drop != nil {
			err = ref.drop(ctx)
		}
		switch {
		case err == nil:
			removed = true
		case errdefs.IsNotFound(err): // it has no record either
		case errdefs.IsFailedPrecondition(err): // its children go first
		default:
			return false, err
		}
	}
	return removed, nil
}
