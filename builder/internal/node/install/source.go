//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Opener opens the bundle. It is called once the node is known to be one that we can bake, and before anything on it changes.
type Opener func(context.Context, Opening) (*Source, error)

// Opening is what the node has to offer to whoever opens the bundle.
type Opening struct {
	// Scratch is a folder that lasts until the source is closed.
	Scratch string
	// Held has the blobs of the kept copy and of containerd's store.
	Held bundle.Held
	// KeepsPause means that the bundle's pause image will be used only if the user named it.
	KeepsPause bool
	// RegistryHostsDirs are the folders with containerd's hosts.toml files. They are set only if the node is this machine,
	// because the files of a mounted tree describe another machine's network.
	RegistryHostsDirs []string
}

// Source is an open bundle.
type Source struct {
	*bundle.Bundle
	// NamesPause means that the user chose the pause image or its name.
	NamesPause bool
	// Arriving means that its layers are still being written to the scratch folder.
	Arriving bool
	// Wait, if set, returns nil once all of it has arrived and is sound.
	Wait  func(context.Context) error
	Close func() error
}

func (s *Source) await(ctx context.Context) error {
	if s.Wait == nil {
		return nil
	}
	return s.Wait(ctx)
}

// openSource also returns the room that there is for what the source has yet to write.
func (s *site) openSource(ctx context.Context, open Opener) (*Source, disks, error) {
	scratch, err := s.scratch()
	if err != nil {
		return nil, disks{}, err
	}
	room, err := s.measureDisks()
	if err != nil {
		return nil, disks{}, err
	}
	opening := Opening{Scratch: scratch, Held: s.local, KeepsPause: s.mayKeepPause()}
	if s.Node.Root == rootfs.Host {
		opening.RegistryHostsDirs = s.Node.Config.RegistryHostsDirs()
	}
	source, err := open(ctx, opening)
	if err != nil {
		return nil, disks{}, err
	}
	s.atEnd(source.Close)
	if !source.Arriving {
		room, err = s.measureDisks()
	}
	return source, room, err
}

// baseBlobs are the node's own blobs, which stand in for those that a delta leaves out.
type baseBlobs struct {
	bundle.Blobs
	description bundle.Description
}

// Open implements [bundle.Blobs].
func (b baseBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	r, err := b.Blobs.Open(ctx, blob)
	if errors.Is(err, fs.ErrNotExist) && b.description.LeavesOut(blob.Digest) {
		return nil, lacksBase(b.description.Delta, blob)
	}
	return r, err
}

func lacksBase(delta *bundle.Delta, layer ocispec.Descriptor) error {
	return failure.NotFound.Mark(fmt.Errorf(
		"this node has no sound copy of the layer %s, which the delta leaves out: install its base %s first, or make a whole bundle with prebake join -o FILE BASE DELTA. "+
			"If that base is a receipt, fetch again --since this node's own, or with no --since",
		layer.Digest, delta.Base))
}

// checkBase refuses a delta for which the node lacks a layer of one of images, before any work is done.
func (b *bake) checkBase(ctx context.Context, images []receipt.Image) error {
	for _, image := range images {
		for _, layer := range image.Layers {
			if b.source.LeavesOut(layer.Digest) && !b.local.Lists(ctx, layer.Descriptor) {
				return fmt.Errorf("importing %q: %w", image.Source, lacksBase(b.source.Delta, layer.Descriptor))
			}
		}
	}
	return nil
}
