//go:build linux

package store

import (
	"context"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// canRebase reports whether a snapshotter lets a layer be unpacked before its parent.
func (s *Store) canRebase(ctx context.Context, snapshotter string) bool {
	capabilities, err := s.API.GetSnapshotterCapabilities(ctx, snapshotter)
	return err == nil && slices.Contains(capabilities, "rebase")
}

// CheckSnapshotter returns an error unless the daemon has the snapshotter and the snapshotter can create a snapshot.
// Creating one also clears a folder that a power cut has left: see [containerd.MetForgottenFolder].
func (s *Store) CheckSnapshotter(ctx context.Context, snapshotter string) error {
	return s.withView(ctx, snapshotter, []string{""}, func(fsck.Location) error { return nil })
}

// SnapshotterFolder returns this process's path to a folder on the disk that a snapshotter unpacks to. That folder may
// no longer exist. The result is empty if the snapshotter has no plain folders.
func (s *Store) SnapshotterFolder(ctx context.Context, snapshotter string) string {
	folder := ""
	_ = s.withView(ctx, snapshotter, []string{""}, func(where fsck.Location) error { // unpacking meets the same error, and may mend it
		folder = where.Folders[0]
		return nil
	})
	return folder
}

// Home returns this process's path to the folder in which a snapshotter keeps its snapshots now, or "" if it shows none.
// containerd's own snapshotters publish that folder. Any other is asked for an empty view, which costs a few synced writes.
func (s *Store) Home(ctx context.Context, snapshotter string) string {
	if published := s.PluginExports(ctx, containerd.SnapshotterPlugin)[snapshotter]["root"]; published != "" && !state.IsRemote(snapshotter) {
		if home, visible := s.Local(published); visible {
			return home
		}
	}
	return fsck.HomeOf(s.SnapshotterFolder(ctx, snapshotter))
}
