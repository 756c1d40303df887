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
)

// DiscardSnapshots removes the damaged top of a chain, given lowest first, so that it can be unpacked again.
//
// A snapshot with children cannot be removed, and after a power cut every sandbox of the last boot is such
// a child. Their snapshots go too: they are read-only, and a dead sandbox is never started again. The
// containers themselves stay for kubelet to remove. Any other child is an error, and nothing is removed.
func (c *Client) DiscardSnapshots(ctx context.Context, snapshotter string, chain []string) error {
	service := c.api.SnapshotService(snapshotter)
	var children []string
	err := service.Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if slices.Contains(chain, info.Parent) && !slices.Contains(chain, info.Name) {
			children = append(children, info.Name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, child := range children {
		if ours := strings.HasPrefix(child, viewPrefix); !ours && !c.deadSandbox(ctx, child) {
			return fmt.Errorf("the damaged snapshot is still used by %s: remove that container or image, then run prebake repair", child)
		}
	}
	for _, name := range slices.Backward(slices.Concat(chain, children)) {
		if err := ignoreNotFound(service.Remove(ctx, name)); err != nil {
			return fmt.Errorf("removing the snapshot %s: %w", name, err)
		}
	}
	return nil
}

// deadSandbox reports whether a snapshot belongs to a sandbox that has no process. CRI gives both one name.
func (c *Client) deadSandbox(ctx context.Context, id string) bool {
	container, err := c.api.ContainerService().Get(ctx, id)
	if err != nil || container.Labels["io.cri-containerd.kind"] != "sandbox" {
		return false
	}
	t, err := c.api.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: id})
	if err != nil {
		return errdefs.IsNotFound(errgrpc.ToNative(err))
	}
	return t.Process.Status == task.Status_STOPPED
}
