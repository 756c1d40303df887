//go:build linux

package containerd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
)

// ErrInUse means that a damaged snapshot cannot be replaced.
var ErrInUse = errors.New("its snapshot is still used")

// DiscardSnapshots removes the damaged top of a chain, given lowest first, so that it can be unpacked again.
//
// A snapshot with children cannot be removed, and after a power cut every sandbox of the last boot is such
// a child. The snapshots of CRI's dead containers of this very image go too, as CRI never starts one again.
// The containers themselves stay for kubelet to remove. Any other child is ErrInUse, and nothing is removed.
func (c *Client) DiscardSnapshots(ctx context.Context, snapshotter string, chain []string) error {
	service := c.api.SnapshotService(snapshotter)
	var children []string
	onTop := map[string]bool{}
	err := service.Walk(ctx, func(_ context.Context, info snapshots.Info) error {
		if slices.Contains(chain, info.Parent) && !slices.Contains(chain, info.Name) {
			children = append(children, info.Name)
			onTop[info.Name] = info.Parent == chain[len(chain)-1]
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, child := range children {
		if ours := strings.HasPrefix(child, viewPrefix); !ours && (!onTop[child] || !c.deadContainer(ctx, child)) {
			return fmt.Errorf("%w by %s: remove that container or image, then run prebake repair", ErrInUse, child)
		}
	}
	for _, name := range slices.Backward(slices.Concat(chain, children)) {
		if err := ignoreNotFound(service.Remove(ctx, name)); err != nil {
			return fmt.Errorf("removing the snapshot %s: %w", name, err)
		}
	}
	return nil
}

// deadContainer reports whether a snapshot belongs to a container of CRI's that has no process. Both have one name.
func (c *Client) deadContainer(ctx context.Context, id string) bool {
	container, err := c.api.ContainerService().Get(ctx, id)
	if err != nil || container.Labels["io.cri-containerd.kind"] == "" {
		return false
	}
	t, err := c.api.TaskService().Get(ctx, &tasks.GetRequest{ContainerID: id})
	if err != nil {
		return errdefs.IsNotFound(errgrpc.ToNative(err))
	}
	return t.Process.Status == task.Status_STOPPED
}
