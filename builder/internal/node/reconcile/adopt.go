//go:build linux

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// pauseTar is the pause image in an EKS node's archive.
type pauseTar struct {
	*bundle.File
	image receipt.Image
}

// openPauseTar opens the archive. If there is none, the error wraps fs.ErrNotExist.
func openPauseTar(ctx context.Context, root rootfs.Root, pauseName string) (*pauseTar, error) {
	if _, err := root.Stat(node.PauseTar); err != nil {
		return nil, err
	}
	path, _ := root.Path(node.PauseTar)
	f, err := bundle.OpenArchive(ctx, path, bundle.OpenOptions{})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(f.Images, func(image bundle.Image) bool { return slices.Contains(image.Names, node.NodeadmPauseName) })
	if i < 0 && len(f.Images) != 1 {
		return nil, errors.Join(fmt.Errorf("%s holds %d images, and none is named %s", node.PauseTar, len(f.Images), node.NodeadmPauseName), f.Close())
	}
	image := f.Images[max(i, 0)]
	image.Source = node.PauseTar
	entry, err := asPause(ctx, f.Blobs, image, pauseName)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading %s: %w", node.PauseTar, err), f.Close())
	}
	return &pauseTar{f, entry}, nil
}

func asPause(ctx context.Context, blobs bundle.Blobs, image bundle.Image, pauseName string) (receipt.Image, error) {
	resolved, err := bundle.Resolve(ctx, blobs, image.Target, hostPlatform())
	image.Pause, image.Names = true, slices.Compact(slices.Sorted(slices.Values(append(image.Names, pauseName))))
	return receipt.NewImage(image, resolved), err
}

// adopt makes the pause image that the node already has the one to guard. It prefers the image in the store,
// whose discarded layers may come from an earlier bake's copy or from the archive.
func (in *install) adopt(ctx context.Context, have *containerd.State) error {
	tar, tarErr := openPauseTar(ctx, in.Root, in.want.PauseName)
	in.blobs = firstOf{in.blobs, in.kept, have.Blobs}
	if tarErr == nil {
		in.blobs, in.closers = firstOf{in.blobs, tar.Blobs}, append(in.closers, tar.Close)
	}
	why := fmt.Sprintf("containerd has no %q", in.node.Config.SandboxImage.Value)
	for _, name := range []string{in.node.Config.SandboxImage.Value, in.want.PauseName} {
		record, ok := lookUp(have, name)
		if !ok {
			continue
		}
		names := slices.DeleteFunc(namesOf(ctx, have, imageID(ctx, have, record)), func(other string) bool {
			return strings.HasPrefix(other, "sha256:") || have.Records[other].Target.Digest != record.Target.Digest || in.claims(other)
		})
		image, err := asPause(ctx, have.Blobs, bundle.Image{Source: cmp.Or(record.Labels[containerd.SourceLabel], name), Target: record.Target, Names: names}, in.want.PauseName)
		for _, blob := range image.Resolved().Layers {
			err = cmp.Or(err, receipt.CheckBlob(ctx, in.blobs, blob))
		}
		if err == nil {
			in.want.Images = slices.Insert(in.want.Images, 0, image)
			return nil
		}
		why = fmt.Sprintf("the layers of %q cannot be read (%v)", name, err)
	}
	switch old := in.old.Pause(); {
	case old != nil && slices.Contains(old.Names, in.want.PauseName):
		in.want.Images = slices.Insert(in.want.Images, 0, *old)
	case tarErr == nil:
		in.want.Images = slices.Insert(in.want.Images, 0, tar.image)
	case errors.Is(tarErr, fs.ErrNotExist):
		return fmt.Errorf("no pause image to adopt: %s, and there is no %s: name one with --pause-image instead", why, node.PauseTar)
	default:
		return fmt.Errorf("no pause image to adopt: %s, and %w", why, tarErr)
	}
	return nil
}

// claims reports whether one of the bundle's own images has this name.
func (in *install) claims(name string) bool {
	return slices.ContainsFunc(in.want.Images, func(image receipt.Image) bool { return slices.Contains(image.Names, name) })
}
