//go:build linux

package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// TryContainer creates a container from an image, passes the container's mounts to use, and deletes the container. It
// starts no process, so it needs no sandbox or runtime, and the image may be for any platform.
func (s *Store) TryContainer(ctx context.Context, snapshotter, name string, platform ocispec.Platform, use func([]mount.Mount) error) (err error) {
	ctx = namespaces.WithNamespace(ctx, state.Namespace)
	record, err := s.API.ImageService().Get(ctx, name)
	if err != nil {
		return fmt.Errorf("looking %q up: %w", name, err)
	}
	image := client.NewImageWithPlatform(s.API, record, platforms.Only(platform))
	id := "prebake-" + rand.Text()
	container, err := s.API.NewContainer(ctx, id,
		client.WithImage(image), client.WithSnapshotter(snapshotter), client.WithNewSnapshot(id, image), client.WithNewSpec())
	if err != nil {
		return fmt.Errorf("creating a container from %q: %w", name, err)
	}
	defer func() {
		cleanup, cancel := containerd.CleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, container.Delete(cleanup, client.WithSnapshotCleanup))
	}()
	mounts, err := s.API.SnapshotService(snapshotter).Mounts(ctx, id)
	if err == nil {
		err = use(mounts)
	}
	if err != nil {
		return fmt.Errorf("mounting a container of %q: %w", name, err)
	}
	return nil
}
