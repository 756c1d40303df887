//go:build linux

package store

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/process"
)

// Lease protects staged blobs and snapshots from garbage collection until an image record refers to them. It is not
// safe for concurrent use.
type Lease struct {
	*Store
	id string // empty until there is something to hold
}

// NewLease returns a lease. It is created in containerd only when it first has something to protect.
func (s *Store) NewLease() *Lease {
	return &Lease{Store: s}
}

// context creates the lease if necessary. containerd adds to the lease everything that is created with the returned
// context.
func (l *Lease) context(ctx context.Context) (context.Context, error) {
	if l.id == "" {
		// The lease expires, in case this process is killed and prebake never runs again.
		taken, err := l.API.LeasesService().Create(ctx, leases.WithRandomID(), leases.WithExpiration(24*time.Hour),
			leases.WithLabels(process.OwnerLabels()))
		if err != nil {
			return nil, fmt.Errorf("taking a lease in containerd: %w", err)
		}
		l.id = taken.ID
	}
	return leases.WithLease(ctx, l.id), nil
}

// Release deletes the lease, even if ctx is done. The next use of l creates a new lease.
func (l *Lease) Release(ctx context.Context) error {
	return l.drop(ctx)
}

// Discard is like [Lease.Release], but also waits until containerd has deleted what only the lease held.
func (l *Lease) Discard(ctx context.Context) error {
	return l.drop(ctx, leases.SynchronousDelete)
}

func (l *Lease) drop(ctx context.Context, opts ...leases.DeleteOpt) error {
	if l.id == "" {
		return nil
	}
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	err := l.API.LeasesService().Delete(ctx, leases.Lease{ID: l.id}, opts...)
	l.id = ""
	return containerd.IgnoreNotFound(err)
}

// Hold keeps a blob, and all that it refers to, for as long as the lease lasts.
func (l *Lease) Hold(ctx context.Context, blob ocispec.Descriptor) error {
	return l.hold(ctx, leases.Resource{Type: "content", ID: blob.Digest.String()})
}

func (l *Lease) hold(ctx context.Context, resource leases.Resource) error {
	if _, err := l.context(ctx); err != nil {
		return err
	}
	return l.API.LeasesService().AddResource(ctx, leases.Lease{ID: l.id}, resource)
}

// holdSnapshot adds a snapshot and its parents to the lease, and then reports whether the snapshot exists. The order
// matters: the garbage collector may be about to delete the snapshots of an image that was just removed.
func (l *Lease) holdSnapshot(ctx context.Context, snapshotter, name string) (bool, error) {
	if err := l.hold(ctx, leases.Resource{Type: "snapshots/" + snapshotter, ID: name}); err != nil {
		return false, err
	}
	_, err := l.API.SnapshotService(snapshotter).Stat(ctx, name)
	return err == nil, containerd.IgnoreNotFound(err)
}

// DropStaleLeases deletes the leases of prebake processes that have ended.
func (s *Store) DropStaleLeases(ctx context.Context) error {
	ours, err := s.API.LeasesService().List(ctx, fmt.Sprintf("labels.%q", process.OwnerLabel))
	if err != nil {
		return err
	}
	for _, lease := range ours {
		if !process.OwnerIsGone(s.PID, lease.Labels) {
			continue
		}
		stale := &Lease{Store: s, id: lease.ID}
		if err := stale.Discard(ctx); err != nil {
			return err
		}
	}
	return nil
}
