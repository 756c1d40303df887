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

// Lease holds what is staged against garbage collection, until records refer to it. It is for one goroutine.
type Lease struct {
	*Store
	id string // empty until there is something to hold
}

// NewLease returns a lease that is taken in containerd only once it has something to hold.
func (s *Store) NewLease() *Lease {
	return &Lease{Store: s}
}

// context takes the lease if need be, and returns a context in which containerd adds all that is made to it.
func (l *Lease) context(ctx context.Context) (context.Context, error) {
	if l.id == "" {
		// It expires by itself in case nothing of ours ever runs again.
		taken, err := l.API.LeasesService().Create(ctx, leases.WithRandomID(), leases.WithExpiration(24*time.Hour),
			leases.WithLabels(process.OwnerLabels()))
		if err != nil {
			return nil, fmt.Errorf("taking a lease in containerd: %w", err)
		}
		l.id = taken.ID
	}
	return leases.WithLease(ctx, l.id), nil
}

// Release drops the lease, even if ctx is done. It can then be used afresh.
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

// holdSnapshot keeps a snapshot and its parents, and reports whether it exists. It holds first and
// looks second, as the collector may be about to take the snapshots of an image that was just deleted.
func (l *Lease) holdSnapshot(ctx context.Context, snapshotter, name string) (bool, error) {
	if err := l.hold(ctx, leases.Resource{Type: "snapshots/" + snapshotter, ID: name}); err != nil {
		return false, err
	}
	_, err := l.API.SnapshotService(snapshotter).Stat(ctx, name)
	return err == nil, containerd.IgnoreNotFound(err)
}

// DropStaleLeases drops our leases whose process is gone.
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
