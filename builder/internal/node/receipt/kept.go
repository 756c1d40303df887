//go:build linux

package receipt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Kept is the copy of the guarded images' blobs.
type Kept struct{ bundle.Dir }

// OpenKept returns a node's kept copy, which need not exist yet.
func OpenKept(root rootfs.Root) (Kept, error) {
	dir, err := root.Path(Dir)
	return Kept{bundle.Dir(dir)}, err
}

func (k Kept) blobsDir() string {
	return filepath.Join(string(k.Dir), filepath.Base(blobsDir))
}

// Check returns an error that names the file if a blob is missing or has the wrong size,
// or with hash, the wrong digest.
func (k Kept) Check(ctx context.Context, blob ocispec.Descriptor, hash bool) error {
	info, err := os.Stat(k.Path(blob.Digest))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the kept blob %s is missing", k.Path(blob.Digest))
	case err != nil:
		return err
	case info.Size() != blob.Size:
		err = bundle.ErrCorrupt
	case hash:
		err = bundle.CheckBlob(ctx, k, blob)
	}
	if errors.Is(err, bundle.ErrCorrupt) {
		return fmt.Errorf("the kept blob %s is %s", k.Path(blob.Digest), bundle.ErrCorrupt.Error())
	}
	return err
}

// Flaws checks the kept blobs of images, in order. It hashes up to budget bytes of them, and every blob in suspect.
// Of the other blobs it checks only the size. content is containerd's store.
func (k Kept) Flaws(ctx context.Context, images []state.Image, budget int64, suspect map[digest.Digest]bool, content bundle.Dir) []state.KeptFlaw {
	independent := state.IndependentBlobs(images)
	var flaws []state.KeptFlaw
	checked := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if checked[blob.Digest] {
				continue
			}
			checked[blob.Digest] = true
			affordable := blob.Size <= budget
			if affordable {
				budget -= blob.Size
			}
			err := k.Check(ctx, blob, affordable || image.Pause || suspect[blob.Digest])
			isLinked := independent[blob.Digest] && sameFile(k.Path(blob.Digest), content.Path(blob.Digest))
			if (err != nil || isLinked) && ctx.Err() == nil {
				flaws = append(flaws, state.KeptFlaw{Image: image, Blob: blob, Err: err})
			}
		}
	}
	return flaws
}

// Blobs returns the digests of all kept files. A temporary file that a killed run left counts too.
func (k Kept) Blobs() map[digest.Digest]bool { return keptBlobs(rootfs.Host, k.blobsDir()) }

// Keep writes blobs, from containerd's store if that has a sound file and otherwise from another source.
// A blob that cannot be had does not hold up the others.
func (k Kept) Keep(ctx context.Context, blobs []state.KeptBlob, content bundle.Dir, from bundle.Blobs) error {
	var firstErr error
	for _, blob := range blobs {
		firstErr = cmp.Or(firstErr, k.write(ctx, blob, content, from))
	}
	return errors.Join(firstErr, rootfs.SyncFS(string(k.Dir)))
}

func (k Kept) write(ctx context.Context, blob state.KeptBlob, content bundle.Dir, from bundle.Blobs) error {
	if err := errors.Join(rootfs.MkdirAll(k.blobsDir(), 0o700), rootfs.MkdirAll(filepath.Dir(k.Path(blob.Digest)), 0o700)); err != nil {
		return err
	}
	isSound := blob.Imported || bundle.CheckBlob(ctx, content, blob.Descriptor) == nil
	if isSound && k.share(blob, content) {
		return nil
	}
	return k.replacement(blob.Digest).Write(func(f *os.File) error {
		r, err := bundle.OpenVerified(ctx, from, blob.Descriptor)
		if err != nil {
			return err
		}
		defer r.Close()
		_, err = io.Copy(f, r)
		return err
	})
}

// replacement writes a blob for root alone, because the image may be private.
func (k Kept) replacement(blob digest.Digest) rootfs.Replacement {
	return rootfs.Replacement{Path: k.Path(blob), Mode: 0o400, InBatch: true}
}

// share keeps containerd's file at no cost in space, and reports whether the file system can do that. A clone, as on
// XFS, is a file of its own. A hard link survives a deletion in containerd's store, but not a write to the file.
func (k Kept) share(blob state.KeptBlob, content bundle.Dir) bool {
	theirs, err := os.Open(content.Path(blob.Digest))
	if err != nil {
		return false
	}
	defer theirs.Close()
	ours := k.replacement(blob.Digest)
	clone := func(f *os.File) error { return unix.IoctlFileClone(int(f.Fd()), int(theirs.Fd())) }
	return ours.Write(clone) == nil || !blob.Independent && ours.Link(theirs.Name()) == nil
}

// Share makes an image's kept layers cost no space again, after a repair has imported them a second time.
func (k Kept) Share(ctx context.Context, image state.Image, guarded []state.Image, content bundle.Dir) {
	independent := state.IndependentBlobs(guarded)
	for _, layer := range image.LayerBlobs() {
		isShared := sameFile(k.Path(layer.Digest), content.Path(layer.Digest))
		if !independent[layer.Digest] && !isShared && bundle.CheckBlob(ctx, content, layer) == nil {
			k.share(state.KeptBlob{Descriptor: layer}, content)
		}
	}
}

// Drop deletes blobs, and the folders that this leaves empty.
func (k Kept) Drop(blobs []digest.Digest) error {
	for _, blob := range blobs {
		if err := os.RemoveAll(k.Path(blob)); err != nil {
			return err
		}
	}
	if len(k.Blobs()) > 0 {
		return nil
	}
	return os.RemoveAll(k.blobsDir())
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}
