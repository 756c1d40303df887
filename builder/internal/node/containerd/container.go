//go:build linux

package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// TryContainer creates a container from an image, tells use how to mount its files, and deletes it.
// It starts nothing, so it needs no sandbox or runtime, and the image may be for any platform.
func (c *Client) TryContainer(ctx context.Context, snapshotter, name string, platform ocispec.Platform, use func([]mount.Mount) error) (err error) {
	ctx = namespaces.WithNamespace(ctx, Namespace)
	record, err := c.api.ImageService().Get(ctx, name)
	if err != nil {
		return fmt.Errorf("looking %q up: %w", name, err)
	}
	image := containerd.NewImageWithPlatform(c.api, record, platforms.Only(platform))
	id := "prebake-" + rand.Text()
	container, err := c.api.NewContainer(ctx, id,
		containerd.WithImage(image), containerd.WithSnapshotter(snapshotter), containerd.WithNewSnapshot(id, image), containerd.WithNewSpec())
	if err != nil {
		return fmt.Errorf("creating a container from %q: %w", name, err)
	}
	defer func() {
		cleanup, cancel := CleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, container.Delete(cleanup, containerd.WithSnapshotCleanup))
	}()
	mounts, err := c.api.SnapshotService(snapshotter).Mounts(ctx, id)
	if err == nil {
		err = use(mounts)
	}
	if err != nil {
		return fmt.Errorf("mounting a container of %q: %w", name, err)
	}
	return nil
}
