//go:build linux

package store

import (
	"context"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
)

// canRebase reports whether a snapshotter lets a layer be unpacked before its parent.
func (s *Store) canRebase(ctx context.Context, snapshotter string) bool {
	capabilities, err := s.API.GetSnapshotterCapabilities(ctx, snapshotter)
	return err == nil && slices.Contains(capabilities, "rebase")
}

// CheckSnapshotter returns an error unless the daemon has a snapshotter, and that answers.
func (s *Store) CheckSnapshotter(ctx context.Context, snapshotter string) error {
	return s.withView(ctx, snapshotter, []string{""}, func(fsck.Location) error { return nil })
}

// SnapshotterFolder returns our path to a folder on the disk that a snapshotter unpacks to, which need not
// exist any more. It returns "" if the snapshotter shows none.
func (s *Store) SnapshotterFolder(ctx context.Context, snapshotter string) string {
	folder := ""
	_ = s.withView(ctx, snapshotter, []string{""}, func(where fsck.Location) error { // unpacking meets the same error, and may mend it
		folder = where.Folders[0]
		return nil
	})
	return folder
}
