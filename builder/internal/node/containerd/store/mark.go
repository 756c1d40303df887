//go:build linux

package store

import (
	"context"
	"fmt"

	"github.com/containerd/containerd/v2/core/snapshots"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Mark labels the snapshots that an observation has vetted, so that later ones can check them cheaply.
func (s *Store) Mark(ctx context.Context, observed *state.Observed) error {
	for name, snapshot := range observed.Snapshots {
		if snapshot.Vetted == nil {
			continue
		}
		if err := s.setMark(ctx, observed.Snapshotter, name, snapshot.Vetted); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) setMark(ctx context.Context, snapshotter, name string, m *state.Mark) error {
	info := snapshots.Info{Name: name, Labels: fsck.MarkLabels(m)}
	_, err := s.API.SnapshotService(snapshotter).Update(ctx, info, labelPaths(info.Labels)...)
	if containerd.IgnoreNotFound(err) != nil {
		return fmt.Errorf("labelling the snapshot %s: %w", name, err)
	}
	return nil
}

// DiskUsage returns what a snapshot took on the disk when it was committed.
func (s *Store) DiskUsage(ctx context.Context, snapshotter, name string) (state.Size, error) {
	usage, err := s.API.SnapshotService(snapshotter).Usage(ctx, name)
	return state.Size{Bytes: usage.Size, Inodes: usage.Inodes}, err
}
