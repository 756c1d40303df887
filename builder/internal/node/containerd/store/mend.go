//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/moby/sys/userns"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Mend repairs the files of damaged snapshots in place. containerd cannot replace a snapshot that has children,
// and the children may be running pods or other people's images.
//
// If a snapshot has no folder to repair, Mend removes it and the snapshots above it. [Lease.Stage] then makes them again.
func (s *Store) Mend(ctx context.Context, m state.Mending) error {
	chain := m.Image.ChainIDs()
	for _, position := range m.Layers {
		err := s.mendInPlace(ctx, m, chain[:position+1])
		if errors.Is(err, fsck.ErrFolderLost) {
			// Every snapshot above a lost one is broken too, so even other people's layers may be removed.
			return s.discard(ctx, m.Snapshotter, chain[position], func(string) bool { return true })
		}
		if errors.Is(err, fsck.ErrNoFolders) {
			return s.replaceChain(ctx, m, position)
		}
		if err != nil {
			return fmt.Errorf("mending the snapshot of layer %s: %w", m.Image.Layers[position].Digest, err)
		}
	}
	return nil
}

// replaceChain discards a damaged snapshot. That snapshot may still partly work, so its layers are verified first.
func (s *Store) replaceChain(ctx context.Context, m state.Mending, position int) error {
	for _, blob := range m.Image.LayerBlobs()[position:] {
		if err := bundle.CheckBlob(ctx, m.From, blob); err != nil {
			return err
		}
	}
	chain := m.Image.ChainIDs()
	return s.discard(ctx, m.Snapshotter, chain[position], func(name string) bool {
		return m.Rebuildable[name] || slices.Contains(chain, name)
	})
}

// mendInPlace mends the top of a chain whose other snapshots are sound.
func (s *Store) mendInPlace(ctx context.Context, m state.Mending, chain []string) error {
	files, visible := s.files()
	if !visible || userns.RunningInUserNS() { // whiteouts cannot be made in a user namespace
		return fsck.ErrNoFolders
	}
	top := len(chain) - 1
	info, err := s.API.SnapshotService(m.Snapshotter).Stat(ctx, chain[top])
	if err != nil {
		return containerd.IgnoreNotFound(err)
	}
	// The snapshotter refuses a view if the snapshot's folder is gone, so that folder is made first.
	if hint := fsck.MarkedFolder(s.Home(ctx, m.Snapshotter), fsck.ParseMark(info.Labels)); hint != "" {
		if err := fsck.MakeFolder(hint); err != nil {
			return err
		}
	}
	return s.withView(ctx, m.Snapshotter, chain, func(where fsck.Location) error {
		if where.Folders[top] == "" {
			return fsck.ErrNoFolders
		}
		if err := fsck.Refill(ctx, m.From, m.Image, where); err != nil {
			return err
		}
		sound, err := files.NewMark(where.Folders[top])
		if err != nil {
			return err
		}
		return s.setMark(ctx, m.Snapshotter, chain[top], sound)
	})
}
