//go:build linux

package receipt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Kept is the copy of the guarded images' blobs.
type Kept struct{ bundle.Dir }

// OpenKept returns a node's kept copy, which need not exist yet.
func OpenKept(root rootfs.Root) (Kept, error) {
	dir, err := root.Path(Dir)
	return Kept{bundle.Dir(dir)}, err
}

func (k Kept) blobsDir() string { return filepath.Join(string(k.Dir), "blobs") }

// Check returns an error that names the file if a blob is missing or has the wrong size,
// or with deep, the wrong digest.
func (k Kept) Check(ctx context.Context, blob ocispec.Descriptor, deep bool) error {
	info, err := os.Stat(k.Path(blob.Digest))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the kept blob %s is missing", k.Path(blob.Digest))
	case err != nil:
		return err
	case info.Size() != blob.Size:
		err = bundle.ErrCorrupt
	case deep:
		err = CheckBlob(ctx, k, blob)
	}
	if errors.Is(err, bundle.ErrCorrupt) {
		return fmt.Errorf("the kept blob %s is %w", k.Path(blob.Digest), bundle.ErrCorrupt)
	}
	return err
}

// CheckBlob reads a blob to its end, and so checks its digest.
func CheckBlob(ctx context.Context, blobs bundle.Blobs, blob ocispec.Descriptor) error {
	return copyBlob(ctx, io.Discard, blobs, blob)
}

func copyBlob(ctx context.Context, w io.Writer, blobs bundle.Blobs, blob ocispec.Descriptor) error {
	r, err := bundle.OpenVerified(ctx, blobs, blob)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

// Keep makes sure of a copy of each image's blobs, and reports whether it had to write any.
// It hashes the existing copies of suspect blobs. Callers sync the file system afterwards.
//
// A blob that containerd has on the same file system becomes a hard link to that file, which costs no space,
// and outlives both a deletion there and a mount on top. The pause image's blobs are always real copies,
// so that no damage to containerd's file reaches them.
func (k Kept) Keep(ctx context.Context, images []Image, from bundle.Blobs, content bundle.Dir, suspect map[digest.Digest]bool) (wrote bool, err error) {
	seen := map[string]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			path := k.Path(blob.Digest)
			if seen[path] {
				continue
			}
			seen[path] = true
			if suspect[blob.Digest] && errors.Is(k.Check(ctx, blob, true), bundle.ErrCorrupt) {
				_ = os.Remove(path)
			}
			shared := sameFile(path, content.Path(blob.Digest))
			if image.Pause && !shared && k.Check(ctx, blob, true) == nil || !image.Pause && shared {
				continue
			}
			if err := errors.Join(rootfs.MkdirAll(k.blobsDir(), 0o700), rootfs.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
				return wrote, err
			}
			if !image.Pause && k.link(ctx, content, blob) {
				wrote = true
				continue
			}
			if !image.Pause && k.Check(ctx, blob, false) == nil {
				continue
			}
			_ = os.Remove(path) // it is damaged, or containerd's own file
			if err := rootfs.Host.Replace(path, 0o444, func(w io.Writer) error { return copyBlob(ctx, w, from, blob) }); err != nil {
				return wrote, err
			}
			wrote = true
		}
	}
	return wrote, nil
}

// Share turns kept blobs back into links to containerd's files, after a repair has imported them anew.
func (k Kept) Share(ctx context.Context, image Image, pause *Image, content bundle.Dir) {
	own := map[string]bool{}
	if pause != nil {
		for _, blob := range pause.Blobs() {
			own[k.Path(blob.Digest)] = true
		}
	}
	for _, blob := range image.Blobs() {
		if path := k.Path(blob.Digest); !own[path] && !sameFile(path, content.Path(blob.Digest)) {
			k.link(ctx, content, blob)
		}
	}
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// link makes a kept blob a link to containerd's file. A copy that exists gives way only to a sound one.
func (k Kept) link(ctx context.Context, content bundle.Dir, blob ocispec.Descriptor) bool {
	from, to := content.Path(blob.Digest), k.Path(blob.Digest)
	if info, err := os.Stat(from); err != nil || info.Size() != blob.Size {
		return false
	}
	temp := to + ".link"
	defer os.Remove(temp)
	if os.Link(from, temp) != nil || k.Check(ctx, blob, false) == nil && CheckBlob(ctx, content, blob) != nil {
		return false
	}
	return os.Rename(temp, to) == nil
}

// Prune deletes whatever none of images needs, and reports whether there was any.
func (k Kept) Prune(images []Image) (pruned bool, err error) {
	needed := map[string]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			needed[k.Path(blob.Digest)] = true
		}
	}
	err = filepath.WalkDir(k.blobsDir(), func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || needed[path] {
			return err
		}
		pruned = true
		return os.Remove(path)
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return pruned, err
}
