//go:build linux

// Package pausetar reads and writes the archive in which EKS images keep their pause image.
package pausetar

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Archive is the open file, and the pause image in it.
type Archive struct {
	*bundle.File
	Image receipt.Image
}

// Open opens a node's archive, and gives its image a name. If there is none, the error wraps fs.ErrNotExist.
func Open(ctx context.Context, root rootfs.Root, pauseName string) (*Archive, error) {
	if _, err := root.Stat(distro.PauseArchive); err != nil {
		return nil, err
	}
	path, _ := root.Path(distro.PauseArchive) // Stat has resolved it
	f, err := bundle.OpenArchive(ctx, path, bundle.OpenOptions{})
	if err != nil {
		return nil, err
	}
	image, err := pauseIn(ctx, f, pauseName)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading %s: %w", distro.PauseArchive, err), f.Close())
	}
	return &Archive{File: f, Image: image}, nil
}

func pauseIn(ctx context.Context, f *bundle.File, pauseName string) (receipt.Image, error) {
	i := slices.IndexFunc(f.Images, func(image bundle.Image) bool { return slices.Contains(image.Names, distro.ArchivedPauseName) })
	if i < 0 && len(f.Images) != 1 {
		return receipt.Image{}, fmt.Errorf("it holds %d images, and none is named %s", len(f.Images), distro.ArchivedPauseName)
	}
	image := f.Images[max(i, 0)]
	image.Source = distro.PauseArchive
	return AsPause(ctx, f.Blobs, image, pauseName)
}

// AsPause returns the receipt's entry for an image that is to be the node's pause image.
func AsPause(ctx context.Context, blobs bundle.Blobs, image bundle.Image, pauseName string) (receipt.Image, error) {
	resolved, err := bundle.Resolve(ctx, blobs, image.Target, state.HostPlatform())
	if err != nil {
		return receipt.Image{}, err
	}
	image.Pause = true
	image.Names = append(slices.Clone(image.Names), state.NameForCRI(pauseName))
	slices.Sort(image.Names)
	image.Names = slices.Compact(image.Names)
	return receipt.NewImage(image, resolved), nil
}

// Holds reports whether a node's archive can be read, and has this image.
func Holds(ctx context.Context, root rootfs.Root, pause receipt.Image) bool {
	archive, err := Open(ctx, root, distro.ArchivedPauseName)
	if err != nil {
		return false
	}
	defer archive.Close()
	return archive.Image.ID() == pause.ID()
}

// Write makes the archive hold one image, and reports whether that changed it.
func Write(ctx context.Context, root rootfs.Root, pauseName string, image bundle.Image, blobs bundle.Blobs) (bool, error) {
	description := bundle.Description{PauseName: pauseName, Platforms: []ocispec.Platform{state.HostPlatform()}, Images: []bundle.Image{image}}
	if isWhole(ctx, root, description) {
		return false, nil
	}
	var archive bytes.Buffer
	if err := bundle.Write(ctx, &archive, &bundle.Bundle{Description: description, Blobs: blobs}); err != nil {
		return false, fmt.Errorf("writing %s: %w", distro.PauseArchive, err)
	}
	return root.WriteFile(distro.PauseArchive, archive.Bytes(), 0o644)
}

// isWhole reports whether the archive is the described one, with every blob intact. It is compared with its own blobs,
// as two bundles of one image may differ in the manifests that they carry of other platforms.
func isWhole(ctx context.Context, root rootfs.Root, description bundle.Description) bool {
	archive, err := Open(ctx, root, description.PauseName)
	if err != nil {
		return false
	}
	defer archive.Close()
	var again bytes.Buffer
	if err := bundle.Write(ctx, &again, &bundle.Bundle{Description: description, Blobs: archive.Blobs}); err != nil {
		return false
	}
	saved, err := root.ReadFile(distro.PauseArchive)
	return err == nil && bytes.Equal(saved, again.Bytes())
}
