//go:build linux

package store

import (
	"context"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
)

// snapshotReference is something that keeps a snapshot from being garbage collected.
//
// When containerd's collector deletes a snapshot, it leaves the snapshot in its parent's list of children. containerd
// then refuses to remove the parent. The only way to remove the parent is to drop its references, so that it is
// collected too.
type snapshotReference struct {
	snapshot string
	// drop removes the reference. It is nil for a container, because a container's snapshot never has children.
	drop func(context.Context) error
}

// snapshotReferences returns the references that all containers, images and leases have to a snapshotter's snapshots.
func (s *Store) snapshotReferences(ctx context.Context, snapshotter string) ([]snapshotReference, error) {
	var references []snapshotReference
	containers, err := s.API.ContainerService().List(ctx)
	if err != nil {
		return nil, err
	}
	for _, container := range containers {
		if container.Snapshotter == snapshotter && container.SnapshotKey != "" {
			references = append(references, snapshotReference{snapshot: container.SnapshotKey})
		}
	}

	err = s.API.ContentStore().Walk(ctx, func(info content.Info) error {
		for key, name := range info.Labels {
			if key != snapshotRef(snapshotter) && !strings.HasPrefix(key, snapshotRef(snapshotter)+"/") {
				continue
			}
			drop := func(ctx context.Context) error {
				return s.label(ctx, ocispec.Descriptor{Digest: info.Digest}, map[string]string{key: ""})
			}
			references = append(references, snapshotReference{snapshot: name, drop: drop})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	service := s.API.LeasesService()
	leases, err := service.List(ctx)
	if err != nil {
		return nil, err
	}
	for _, lease := range leases {
		resources, err := service.ListResources(ctx, lease)
		if containerd.IgnoreNotFound(err) != nil {
			return nil, err
		}
		for _, resource := range resources {
			if resource.Type != "snapshots/"+snapshotter {
				continue
			}
			drop := func(ctx context.Context) error { return service.DeleteResource(ctx, lease, resource) }
			references = append(references, snapshotReference{snapshot: resource.ID, drop: drop})
		}
	}
	return references, nil
}

// collectSnapshots has the collector remove snapshots that containerd will not remove when asked.
func (s *Store) collectSnapshots(ctx context.Context, snapshotter string, names []string) error {
	references, err := s.snapshotReferences(ctx, snapshotter)
	if err != nil {
		return err
	}
	for _, ref := range references {
		if ref.drop == nil || !slices.Contains(names, ref.snapshot) {
			continue
		}
		if err := ref.drop(ctx); containerd.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return s.Collect(ctx)
}
