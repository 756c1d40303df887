//go:build linux

// Package pausetar reads and writes the archive in which EKS images keep their pause image.
package pausetar

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Archive is the open file, and the pause image in it.
type Archive struct {
	*bundle.File
	Image state.Image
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

func pauseIn(ctx context.Context, f *bundle.File, pauseName string) (state.Image, error) {
	i := slices.IndexFunc(f.Images, func(image bundle.Image) bool { return slices.Contains(image.Names, distro.ArchivedPauseName) })
	if i < 0 && len(f.Images) != 1 {
		return state.Image{}, fmt.Errorf("it holds %d images, and none is named %s", len(f.Images), distro.ArchivedPauseName)
	}
	image := f.Images[max(i, 0)]
	image.Source = distro.PauseArchive
	return AsPause(ctx, f.Blobs, image, pauseName)
}

// AsPause returns the receipt's entry for an image that is to be the node's pause image.
func AsPause(ctx context.Context, blobs bundle.Blobs, image bundle.Image, pauseName string) (state.Image, error) {
	resolved, err := bundle.Resolve(ctx, blobs, image.Target, state.HostPlatform())
	if err != nil {
		return state.Image{}, err
	}
	image.Pause = true
	image.Names = append(slices.Clone(image.Names), state.NameForCRI(pauseName))
	slices.Sort(image.Names)
	image.Names = slices.Compact(image.Names)
	return state.NewImage(image, resolved), nil
}

// Content returns what a node's archive should hold, or nil if it holds that already. isOwn means that the pause
// image comes from a bundle, which has all of its manifests.
//
// The archive must be the same image as the baked one. nodeadm imports it at boot for SOCI, and an older image in it
// would take the name back.
func Content(ctx context.Context, root rootfs.Root, pauseName string, pause state.Image, isOwn bool, blobs bundle.Blobs) state.Content {
	entry := bundle.Image{Source: pause.Source, Target: pause.Target(), Names: pause.Names, Pause: true, Settings: image.DefaultSettings()}
	if !isOwn { // the node may lack the index's other manifests, and ctr cannot import an index without them
		entry.Target, entry.Names = pause.Manifest, []string{pauseName}
	}
	description := bundle.Description{PauseName: pauseName, Platforms: []ocispec.Platform{state.HostPlatform()}, Images: []bundle.Image{entry}}
	if archive, err := Open(ctx, root, pauseName); err == nil {
		defer archive.Close()
		if !isOwn && archive.Image.ID() == pause.ID() || isWhole(ctx, root, archive, description) {
			return nil
		}
	}
	return newArchive(func(w io.Writer) error {
		return bundle.Write(ctx, w, &bundle.Bundle{Description: description, Blobs: blobs})
	})
}

// newArchive writes an archive that differs from the one on the node.
type newArchive func(io.Writer) error

func (newArchive) IsAt(string) bool               { return false }
func (write newArchive) CopyTo(w io.Writer) error { return write(w) }

// isWhole reports whether the archive has the description, and every blob intact. The archive is compared with its
// own blobs, because two bundles of one image may carry different manifests of other platforms.
func isWhole(ctx context.Context, root rootfs.Root, archive *Archive, description bundle.Description) bool {
	var again bytes.Buffer
	if err := bundle.Write(ctx, &again, &bundle.Bundle{Description: description, Blobs: archive.Blobs}); err != nil {
		return false
	}
	saved, err := root.ReadFile(distro.PauseArchive)
	return err == nil && bytes.Equal(saved, again.Bytes())
}
