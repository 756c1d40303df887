//go:build linux

package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
)

// discard removes a damaged snapshot and every snapshot above it. If any of those must stay, it removes nothing.
//
// A layer of an image may be removed if expendable accepts it. The snapshot of an exited CRI container may be removed
// too, because CRI never restarts a container. The container's record stays for kubelet to remove.
func (s *Store) discard(ctx context.Context, snapshotter, name string, expendable func(layer string) bool) error {
	if err := s.DropStaleLeases(ctx); err != nil { // this also removes snapshots that a killed prebake left half made
		return err
	}
	children := map[string][]snapshots.Info{}
	err := s.walkSnapshots(ctx, snapshotter, func(info snapshots.Info) {
		children[info.Parent] = append(children[info.Parent], info)
	})
	if err != nil {
		return err
	}
	doomed := []string{name}
	for i := 0; i < len(doomed); i++ {
		for _, child := range children[doomed[i]] {
			if !s.canDiscard(ctx, child, expendable) {
				return fmt.Errorf("its snapshot cannot be replaced while %s uses it: remove that container or image, then run prebake repair", child.Name)
			}
			doomed = append(doomed, child.Name)
		}
	}
	var refused []string
	for _, name := range slices.Backward(doomed) {
		err := s.API.SnapshotService(snapshotter).Remove(ctx, name)
		if errdefs.IsFailedPrecondition(err) {
			refused = append(refused, name)
		} else if containerd.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the snapshot %s: %w", name, err)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	return s.collectSnapshots(ctx, snapshotter, refused)
}

func (s *Store) canDiscard(ctx context.Context, info snapshots.Info, expendable func(string) bool) bool {
	if info.Kind == snapshots.KindCommitted {
		return expendable(info.Name)
	}
	return strings.HasPrefix(info.Name, viewPrefix) || s.deadContainer(ctx, info.Name)
}

// deadContainer reports whether a snapshot belongs to a CRI container that has no process. CRI names the snapshot after
// the container's ID.
func (s *Store) deadContainer(ctx context.Context, id string) bool {
	container, err := s.API.ContainerService().Get(ctx, id)
	if err != nil || container.Labels["io.cri-containerd.kind"] == "" {
		return false
	}
	found, err := s.API.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: id})
	if err != nil {
		return errdefs.IsNotFound(errgrpc.ToNative(err))
	}
	return found.Process.Status == task.Status_STOPPED
}
