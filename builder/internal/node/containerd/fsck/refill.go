//go:build linux

package fsck

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// freshSuffix follows the path of a snapshot's folder in the path of the copy that [Refill] unpacks.
const freshSuffix = ".prebake-new"

// SweepRefills removes what a killed [Refill] left beside the observed snapshots. It leaves a Refill that is running alone.
func SweepRefills(observed *state.Observed) (err error) {
	for _, snapshot := range observed.Snapshots {
		if _, statErr := os.Lstat(snapshot.Folder + freshSuffix); snapshot.Folder == "" || statErr != nil {
			continue
		}
		lock := flock.New(filepath.Dir(snapshot.Folder), flock.SetFlag(os.O_RDONLY))
		if isFree, _ := lock.TryLock(); isFree {
			err = errors.Join(err, os.RemoveAll(snapshot.Folder+freshSuffix), lock.Close())
		}
	}
	return err
}

// Refill makes the top folder of a location what containerd's extractor would make of the image's layers.
// It unpacks them afresh beside the folder, and moves over only the entries that differ.
// The snapshots beneath the top one must be sound.
func Refill(ctx context.Context, blobs bundle.Blobs, image state.Image, where Location) error {
	top := len(where.Folders) - 1
	folder := where.Folders[top]
	if err := MakeFolder(folder); err != nil {
		return err
	}
	// Two images may share the layer, and be repaired at the same time.
	lock := flock.New(filepath.Dir(folder), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()

	fresh := folder + freshSuffix
	if err := errors.Join(os.RemoveAll(fresh), rootfs.MkdirAll(fresh, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(fresh)
	r := where.recipeAt(image, top)
	for _, blob := range r.layers {
		diffID, err := layer.Extract(ctx, blobs, blob.Descriptor, blob.DiffID.Algorithm(), fresh, r.options())
		if err != nil {
			return err
		}
		if err := layer.CheckDiffID(diffID, blob.DiffID); err != nil {
			return err
		}
	}
	if err := SyncTree(fresh); err != nil {
		return err
	}
	if err := merge(folder, fresh); err != nil {
		return err
	}
	return SyncTree(folder)
}

// MakeFolder makes a snapshot's folder with the modes that containerd gives it.
func MakeFolder(folder string) error {
	if err := rootfs.MkdirAll(filepath.Dir(folder), 0o700); err != nil {
		return err
	}
	return rootfs.MkdirAll(folder, 0o755)
}

// merge makes path the same as fresh, by moving entries out of fresh. An entry that is already right stays,
// because a running container may have it open.
func merge(path, fresh string) error {
	want, err := readEntry(fresh, belongsToImage)
	if err != nil {
		return err
	}
	have, err := readEntry(path, belongsToImage)
	switch {
	case err != nil: // it is missing or cannot be read, so it is replaced
	case have.isFolder() && want.isFolder():
		return errors.Join(mergeChildren(path, fresh), setFolderAttributes(path, have, want))
	case have.isFolder() || want.isFolder():
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	case isSameFile(have, want) && (!want.isRegular() || isSameContent(path, fresh)):
		return nil
	}
	return os.Rename(fresh, path)
}

// isSameFile compares everything but content. A file with several hard links never counts as the same, so that
// all of its names are replaced together and stay linked.
func isSameFile(have, want entry) bool {
	sameTime := have.modified == want.modified || want.mode&unix.S_IFMT == unix.S_IFCHR // a whiteout has the time of unpacking
	return have.inode == want.inode && have.links == 1 && want.links == 1 && sameTime && maps.Equal(have.xattrs, want.xattrs)
}

func isSameContent(path, fresh string) bool {
	have, haveErr := hashFile(path)
	want, wantErr := hashFile(fresh)
	return haveErr == nil && wantErr == nil && have == want
}

func mergeChildren(folder, fresh string) error {
	have, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, child := range have {
		if _, err := os.Lstat(filepath.Join(fresh, child.Name())); errors.Is(err, fs.ErrNotExist) {
			if err := os.RemoveAll(filepath.Join(folder, child.Name())); err != nil {
				return err
			}
		}
	}
	want, err := os.ReadDir(fresh)
	if err != nil {
		return err
	}
	for _, child := range want {
		if err := merge(filepath.Join(folder, child.Name()), filepath.Join(fresh, child.Name())); err != nil {
			return err
		}
	}
	return nil
}

func setFolderAttributes(folder string, have, want entry) error {
	errs := []error{unix.Lchown(folder, int(want.uid), int(want.gid))}
	for xattr := range have.xattrs {
		if _, wanted := want.xattrs[xattr]; !wanted {
			errs = append(errs, unix.Lremovexattr(folder, xattr))
		}
	}
	for xattr, value := range want.xattrs {
		errs = append(errs, unix.Lsetxattr(folder, xattr, []byte(value), 0))
	}
	errs = append(errs, unix.Chmod(folder, want.mode&0o7777), unix.UtimesNano(folder, []unix.Timespec{want.modified, want.modified}))
	if err := errors.Join(errs...); err != nil {
		return &fs.PathError{Op: "restoring the attributes of", Path: folder, Err: err}
	}
	return nil
}

// fewFiles is how many files are flushed one by one. Flushing a whole file system waits for every other
// writer, and at boot the pause image must not.
const fewFiles = 32

// SyncTree makes a snapshot's folder, and all in it, outlast a power cut.
func SyncTree(folder string) error {
	paths := []string{filepath.Dir(filepath.Dir(folder)), filepath.Dir(folder)}
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() || entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		if len(paths) > fewFiles {
			return fs.SkipAll
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(paths) > fewFiles {
		return rootfs.SyncFS(folder)
	}
	for _, path := range slices.Backward(paths) {
		if err := rootfs.Sync(path); err != nil {
			return err
		}
	}
	return nil
}
