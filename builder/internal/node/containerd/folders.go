//go:build linux

package containerd

import (
	"context"
	"errors"
	"slices"

	"github.com/containerd/errdefs"
)

// Folders returns our paths to the folders that a container's files are made of, for an image with this chain of snapshots.
func (c *Client) Folders(ctx context.Context, snapshotter string, chain []string) ([]string, error) {
	if len(chain) == 0 {
		return nil, nil
	}
	var folders []string
	err := c.withView(ctx, snapshotter, chain, func(where location) error {
		folders = slices.DeleteFunc(where.folders, func(folder string) bool { return folder == "" })
		if len(folders) == 0 {
			return errNoFolders
		}
		return nil
	})
	if errdefs.IsNotFound(err) {
		return nil, errors.New("it is not unpacked")
	}
	return folders, err
}
