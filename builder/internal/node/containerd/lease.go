//go:build linux

package containerd

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// ownerLabel names the process that holds a lease, so that a later one can drop what a killed one left.
const ownerLabel = "prebake.owner"

// Lease holds what is staged against garbage collection, until records refer to it.
type Lease struct {
	*Client
	lease leases.Lease
}

// Lease takes a lease. It expires by itself in case nothing of ours ever runs again.
func (c *Client) Lease(ctx context.Context) (*Lease, error) {
	l, err := c.api.LeasesService().Create(ctx, leases.WithRandomID(), leases.WithExpiration(24*time.Hour),
		leases.WithLabel(ownerLabel, ownIdentity()))
	if err != nil {
		return nil, fmt.Errorf("taking a lease in containerd: %w", err)
	}
	return &Lease{c, l}, nil
}

// Release drops the lease, even if ctx is done. With collect, it also waits until containerd
// has deleted all that nothing refers to.
func (l *Lease) Release(ctx context.Context, collect bool) error {
	ctx, cancel := CleanupContext(ctx)
	defer cancel()
	var opts []leases.DeleteOpt
	if collect {
		opts = append(opts, leases.SynchronousDelete)
	}
	return ignoreNotFound(l.api.LeasesService().Delete(ctx, l.lease, opts...))
}

// On returns the same lease, reached through another connection.
func (l *Lease) On(c *Client) *Lease { return &Lease{c, l.lease} }

// Hold keeps a blob, and all that it refers to, for as long as the lease lasts.
func (l *Lease) Hold(ctx context.Context, blob ocispec.Descriptor) error {
	return l.api.LeasesService().AddResource(ctx, l.lease, leases.Resource{Type: "content", ID: blob.Digest.String()})
}

// holdSnapshot keeps a snapshot and its parents, and reports whether it exists. It holds first and
// looks second, as the collector may be about to take the snapshots of an image that was just deleted.
func (l *Lease) holdSnapshot(ctx context.Context, snapshotter, name string) (bool, error) {
	if err := l.api.LeasesService().AddResource(ctx, l.lease, leases.Resource{Type: "snapshots/" + snapshotter, ID: name}); err != nil {
		return false, err
	}
	_, err := l.api.SnapshotService(snapshotter).Stat(ctx, name)
	return err == nil, ignoreNotFound(err)
}

// DropStaleLeases drops our leases whose process is gone.
func (c *Client) DropStaleLeases(ctx context.Context) error {
	list, err := c.api.LeasesService().List(ctx, fmt.Sprintf("labels.%q", ownerLabel))
	for _, l := range list {
		if gone(l.Labels[ownerLabel]) {
			if err := (&Lease{c, l}).Release(ctx, true); err != nil {
				return err
			}
		}
	}
	return err
}

// CleanupContext outlives the cancellation of ctx, but not for ever.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
}

func ignoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
