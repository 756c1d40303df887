//go:build linux

package fsck

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/pkg/archive"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Files says where this process finds a store's files.
type Files struct {
	Root rootfs.Root
	// DataRoot is this process's path to containerd's root.
	DataRoot string
	// RootPaths has the root_path of each snapshotter whose config sets one, as the node sees that path.
	RootPaths map[string]string
}

// Home returns this process's path to the folder in which the config tells a snapshotter to keep its files.
func (f Files) Home(snapshotter string) string {
	if moved := f.RootPaths[snapshotter]; moved != "" {
		home, _ := f.Root.Path(moved) // a path that cannot be resolved holds no snapshots
		return home
	}
	return filepath.Join(f.DataRoot, containerd.SnapshotterPlugin+"."+snapshotter)
}

// Location says where the files of a chain of snapshots are.
type Location struct {
	// Folders has this process's path for each snapshot, lowest first, or "" where the snapshotter shows no folder.
	Folders []string
	// Cumulative means that a snapshot holds the files of all layers up to it, and not only those of its own layer.
	Cumulative bool
	// Mount is set for a snapshotter that has no folders. It shows the top snapshot's files while use runs.
	Mount func(use func(folder string) error) error
}

// Snapshotter answers questions about where snapshots are.
type Snapshotter struct {
	// Home is this process's path to the folder that the snapshotter says it uses now, or "" if it shows none.
	Home string
	// Locate finds the files of a chain of snapshots, which stay there while use runs.
	Locate func(ctx context.Context, chain []string, use func(Location) error) error
}

var (
	// ErrFolderLost means that the snapshotter lists a snapshot, and finds no folder for it.
	ErrFolderLost = errors.New("the snapshot's folder is gone")
	// ErrNoFolders means that a snapshot's files are not in a plain folder.
	ErrNoFolders = errors.New("the snapshotter shows its files in no folder that can be read from here")
)

// recipe says how containerd makes the folder of one snapshot.
type recipe struct {
	// layers are extracted into the folder, in this order.
	layers []state.Layer
	// lower has the folders that an overlay puts beneath this one, highest first.
	lower []string
}

// recipeAt returns the recipe of the snapshot at a position of an image's chain.
func (l Location) recipeAt(image state.Image, position int) recipe {
	if l.Cumulative {
		return recipe{layers: image.Layers[:position+1]}
	}
	lower := slices.Clone(l.Folders[:position])
	slices.Reverse(lower)
	return recipe{layers: image.Layers[position : position+1], lower: lower}
}

// options returns the options that containerd's differ gives its extractor. The lowest snapshot is a bind mount, so it gets none.
// https://github.com/containerd/containerd/blob/v2.4.2/core/diff/apply/apply_linux.go
func (r recipe) options() []archive.ApplyOpt {
	if len(r.lower) == 0 {
		return nil
	}
	return layer.OverlayOptions(r.lower)
}

func (r recipe) compressedSize() int64 {
	var size int64
	for _, blob := range r.layers {
		size += blob.Size
	}
	return size
}
