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
		err = copyBlob(ctx, io.Discard, k, blob)
	}
	if errors.Is(err, bundle.ErrCorrupt) {
		return fmt.Errorf("the kept blob %s is %s", k.Path(blob.Digest), bundle.ErrCorrupt.Error())
	}
	return err
}

// QuickBudget is how much of the kept copy an ordinary check hashes. Of the rest it checks only the sizes.
const QuickBudget = 64 << 20

// Flaw is a kept blob that is missing or damaged, and the first image that needs it.
type Flaw struct {
	Image Image
	Blob  ocispec.Descriptor
	Err   error
}

// Flaws checks the blobs of images, in order, and hashes up to budget bytes of them.
func (k Kept) Flaws(ctx context.Context, images []Image, budget int64) []Flaw {
	var flaws []Flaw
	checked := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if checked[blob.Digest] {
				continue
			}
			checked[blob.Digest] = true
			hash := blob.Size <= budget
			if hash {
				budget -= blob.Size
			}
			if err := k.Check(ctx, blob, hash); err != nil && ctx.Err() == nil {
				flaws = append(flaws, Flaw{Image: image, Blob: blob, Err: err})
			}
		}
	}
	return flaws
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

// Keeping says what [Kept.Keep] does.
type Keeping struct {
	// Guarded are all the node's, as they decide together which blobs may be shared.
	Guarded []Image
	From    bundle.Blobs
	// Content is containerd's store, and Imported the blobs that it has just checked and written.
	Content  bundle.Dir
	Imported map[digest.Digest]bool
	// Suspect blobs are hashed, and not just measured.
	Suspect map[digest.Digest]bool
}

// Keep makes sure of a copy of each image's blobs, and reports whether it had to write any. A file gives way only
// to a sound one. One that cannot be had does not hold up the others.
func (k Kept) Keep(ctx context.Context, images []Image, keeping Keeping) (bool, error) {
	independent := Independent(keeping.Guarded)
	seen := map[digest.Digest]bool{}
	wrote := false
	var failures error
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if seen[blob.Digest] {
				continue
			}
			seen[blob.Digest] = true
			hash := image.Pause || keeping.Suspect[blob.Digest]
			entangled := independent[blob.Digest] && sameFile(k.Path(blob.Digest), keeping.Content.Path(blob.Digest))
			if !entangled && k.Check(ctx, blob, hash) == nil {
				continue
			}
			err := k.write(ctx, blob, keeping, independent[blob.Digest])
			wrote = wrote || err == nil
			if failures == nil {
				failures = err
			}
		}
	}
	if !wrote {
		return false, failures
	}
	return true, errors.Join(failures, rootfs.SyncFS(string(k.Dir)))
}

func (k Kept) write(ctx context.Context, blob ocispec.Descriptor, keeping Keeping, independent bool) error {
	path := k.Path(blob.Digest)
	if err := errors.Join(rootfs.MkdirAll(k.blobsDir(), 0o700), rootfs.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	theirs := keeping.Content.Path(blob.Digest)
	sound := keeping.Imported[blob.Digest] || copyBlob(ctx, io.Discard, keeping.Content, blob) == nil
	if sound && share(theirs, path, independent) {
		return nil
	}
	// Keep syncs them all at once. Until then no receipt names a new file, and an old one was of no use.
	return putInPlace(path, func(f *os.File) error { return copyBlob(ctx, f, keeping.From, blob) })
}

// Blobs returns the digests of all that is kept.
func (k Kept) Blobs() map[digest.Digest]bool {
	blobs := map[digest.Digest]bool{}
	for _, algorithm := range rootfs.Host.List(k.blobsDir()) {
		for _, name := range rootfs.Host.List(filepath.Join(k.blobsDir(), algorithm)) {
			blobs[digest.NewDigestFromEncoded(digest.Algorithm(algorithm), name)] = true
		}
	}
	return blobs
}

// BlobsOf returns the digests of all that images are made of.
func BlobsOf(images []Image) map[digest.Digest]bool {
	blobs := map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			blobs[blob.Digest] = true
		}
	}
	return blobs
}

// Prune deletes all but the needed blobs, and reports whether there were any others.
func (k Kept) Prune(needed map[digest.Digest]bool) (bool, error) {
	pruned := false
	for blob := range k.Blobs() {
		if needed[blob] {
			continue
		}
		if err := os.RemoveAll(k.Path(blob)); err != nil {
			return pruned, err
		}
		pruned = true
	}
	if len(needed) == 0 {
		return pruned, os.RemoveAll(k.blobsDir())
	}
	return pruned, nil
}
