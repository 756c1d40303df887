//go:build linux

package receipt

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Independent returns the blobs that are never kept as a hard link to containerd's file, because damage to that
// one file would stop a pod and take the last resort with it. Only an application's unpacked layers are not
// among them: those exist a second time, as snapshots.
func Independent(images []Image) map[digest.Digest]bool {
	independent := map[digest.Digest]bool{}
	for _, image := range images {
		blobs := image.Metadata()
		if image.Pause || !image.Unpack {
			blobs = image.Blobs()
		}
		for _, blob := range blobs {
			independent[blob.Digest] = true
		}
	}
	return independent
}

// Share makes an image's kept layers cost no space again, after a repair has imported them anew.
func (k Kept) Share(ctx context.Context, image Image, guarded []Image, content bundle.Dir) {
	independent := Independent(guarded)
	for _, layer := range image.Layers {
		ours, theirs := k.Path(layer.Digest), content.Path(layer.Digest)
		if independent[layer.Digest] || sameFile(ours, theirs) {
			continue
		}
		if copyBlob(ctx, io.Discard, content, layer.Descriptor) == nil {
			share(theirs, ours, false)
		}
	}
}

// share keeps containerd's file at no cost in space, and reports whether the file system can do that. A clone,
// as on XFS, is a file of its own. A hard link outlives a deletion there and a mount on top, but not a write.
func share(theirs, ours string, independent bool) bool {
	if clone(theirs, ours) == nil {
		return true
	}
	if independent {
		return false
	}
	temp := temporaryName(ours)
	defer os.Remove(temp)
	return os.Link(theirs, temp) == nil && os.Rename(temp, ours) == nil
}

func clone(theirs, ours string) error {
	source, err := os.Open(theirs)
	if err != nil {
		return err
	}
	defer source.Close()
	return putInPlace(ours, func(f *os.File) error { return unix.IoctlFileClone(int(f.Fd()), int(source.Fd())) })
}

// putInPlace fills a new file and gives it a name. It syncs the file only if it takes another's place.
func putInPlace(path string, fill func(*os.File) error) error {
	temp := temporaryName(path)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := errors.Join(fill(f), f.Close()); err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		if err := rootfs.Sync(temp); err != nil {
			return err
		}
	}
	return os.Rename(temp, path)
}

// temporaryName differs each time, as repairs run side by side. [Kept.Prune] clears what a killed one left.
func temporaryName(path string) string {
	return path + "." + rand.Text()
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}
