//go:build linux

package store

import (
	"context"
	"errors"
	"slices"

	"github.com/containerd/errdefs"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
)

// Folders returns this process's paths to the folders that hold the files of a chain of snapshots.
func (s *Store) Folders(ctx context.Context, snapshotter string, chain []string) ([]string, error) {
	if len(chain) == 0 {
		return nil, nil
	}
	var folders []string
	err := s.withView(ctx, snapshotter, chain, func(where fsck.Location) error {
		folders = slices.DeleteFunc(where.Folders, func(folder string) bool { return folder == "" })
		if len(folders) == 0 {
			return fsck.ErrNoFolders
		}
		return nil
	})
	if errdefs.IsNotFound(err) {
		return nil, errors.New("it is not unpacked")
	}
	return folders, err
}
