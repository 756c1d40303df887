//go:build linux

package containerd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
)

// Sweep makes containerd's database, a snapshotter's own database and its folders agree again, after one of them
// was lost or put back to an older state. It removes only what cannot be used: records of snapshots that the
// snapshotter does not have, and what the snapshotter has that no record names. Either blocks a new unpack.
func (c *Client) Sweep(ctx context.Context, snapshotter string) error {
	if err := c.DropStaleLeases(ctx); err != nil {
		return err
	}
	for {
		if err := c.collect(ctx, snapshotter); err != nil {
			return fmt.Errorf("tidying the snapshotter %q: %w", snapshotter, err)
		}
		removed, err := c.removeGhosts(ctx, snapshotter)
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
func (c *Client) collect(ctx context.Context, snapshotter string) error {
	err := c.withView(ctx, snapshotter, []string{""}, func(location) error { return nil })
	return errors.Join(err, c.Collect(ctx))
}

// Collect waits until containerd has deleted all that nothing refers to.
func (c *Client) Collect(ctx context.Context) error {
	lease := c.NewLease()
	if _, err := lease.context(ctx); err != nil {
		return err
	}
	return lease.Discard(ctx)
}

// removeGhosts removes the records that have no snapshot behind them and no children, and reports whether there
// were any. containerd lists none of them, so they are found through what refers to them.
func (c *Client) removeGhosts(ctx context.Context, snapshotter string) (bool, error) {
	names, err := c.referencedSnapshots(ctx, snapshotter)
	if err != nil {
		return false, err
	}
	service := c.api.SnapshotService(snapshotter)
	removed := false
	for _, name := range names {
		if _, err := service.Stat(ctx, name); !errdefs.IsNotFound(err) {
			continue
		}
		err := service.Remove(ctx, name)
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

// referencedSnapshots returns the snapshots that a container, an image or a lease keeps from being collected.
func (c *Client) referencedSnapshots(ctx context.Context, snapshotter string) ([]string, error) {
	var names []string
	containers, err := c.api.ContainerService().List(ctx)
	if err != nil {
		return nil, err
	}
	for _, container := range containers {
		if container.Snapshotter == snapshotter && container.SnapshotKey != "" {
			names = append(names, container.SnapshotKey)
		}
	}

	err = c.api.ContentStore().Walk(ctx, func(info content.Info) error {
		for key, name := range info.Labels {
			if strings.HasPrefix(key, snapshotRef(snapshotter)) {
				names = append(names, name)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	leases, err := c.api.LeasesService().List(ctx)
	if err != nil {
		return nil, err
	}
	for _, lease := range leases {
		resources, err := c.api.LeasesService().ListResources(ctx, lease)
		if ignoreNotFound(err) != nil {
			return nil, err
		}
		for _, resource := range resources {
			if resource.Type == "snapshots/"+snapshotter {
				names = append(names, resource.ID)
			}
		}
	}
	return names, nil
}
