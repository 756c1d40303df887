//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/containerd/errdefs"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
)

// Sweep makes containerd's database, a snapshotter's database and the snapshotter's folders agree again, after one of
// them was lost or replaced by an older copy. It removes records of snapshots that the snapshotter does not have, and
// snapshots that have no record. Neither kind can be used, and both make a new unpack fail.
func (s *Store) Sweep(ctx context.Context, snapshotter string) error {
	if err := s.DropStaleLeases(ctx); err != nil {
		return err
	}
	for {
		if err := s.collect(ctx, snapshotter); err != nil {
			return fmt.Errorf("tidying the snapshotter %q: %w", snapshotter, err)
		}
		removed, err := s.removeOrphanRecords(ctx, snapshotter)
		if err != nil {
			return fmt.Errorf("removing records of lost snapshots: %w", err)
		}
		if !removed {
			return nil
		}
	}
}

// collect is [Store.Collect] for a snapshotter's folders too. containerd cleans a snapshotter only after one of its
// snapshots was removed, so collect first creates and removes a view.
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

// removeOrphanRecords removes the snapshot records that have no snapshot behind them, and reports whether there were
// any. containerd does not list such records, so they are found through the references to them.
func (s *Store) removeOrphanRecords(ctx context.Context, snapshotter string) (bool, error) {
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
