//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/gofrs/flock"
	"github.com/moby/sys/userns"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Mend puts the files of damaged snapshots right, where they are. containerd cannot replace a snapshot that has
// children, and those may be running pods or other people's images. Only the files that differ are touched.
//
// A snapshot that has no folder to mend is removed instead, with those above it, for [Lease.Stage] to make anew.
func (s *Store) Mend(ctx context.Context, m state.Mending) error {
	chain := m.Image.ChainIDs()
	for _, position := range m.Layers {
		err := s.mendInPlace(ctx, m, chain[:position+1])
		if errors.Is(err, fsck.ErrFolderLost) {
			// Whatever lies on it is broken too, whoever's it is.
			return s.discard(ctx, m.Snapshotter, chain[position], func(string) bool { return true })
		}
		if errors.Is(err, fsck.ErrNoFolders) {
			return s.replaceChain(ctx, m, position)
		}
		if err != nil {
			return fmt.Errorf("mending the snapshot of layer %s: %w", m.Image.Layers[position].Digest, err)
		}
	}
	return nil
}

// replaceChain discards a snapshot that may still be of some use, so only if it can be made again.
func (s *Store) replaceChain(ctx context.Context, m state.Mending, position int) error {
	for _, blob := range m.Image.LayerBlobs()[position:] {
		if err := bundle.CheckBlob(ctx, m.From, blob); err != nil {
			return err
		}
	}
	chain := m.Image.ChainIDs()
	return s.discard(ctx, m.Snapshotter, chain[position], func(name string) bool {
		return m.Rebuildable[name] || slices.Contains(chain, name)
	})
}

// mendInPlace mends the top of a chain whose other snapshots are sound.
func (s *Store) mendInPlace(ctx context.Context, m state.Mending, chain []string) error {
	files, visible := s.files()
	if !visible || userns.RunningInUserNS() { // there, whiteouts cannot be made
		return fsck.ErrNoFolders
	}
	top := len(chain) - 1
	info, err := s.API.SnapshotService(m.Snapshotter).Stat(ctx, chain[top])
	if err != nil {
		return containerd.IgnoreNotFound(err)
	}
	// The snapshotter says where a folder is only if it finds one there.
	if hint := files.Folder(fsck.ParseMark(info.Labels)); hint != "" {
		if err := makeFolder(hint); err != nil {
			return err
		}
	}
	return s.withView(ctx, m.Snapshotter, chain, func(where fsck.Location) error {
		if where.Folders[top] == "" {
			return fsck.ErrNoFolders
		}
		if err := refill(ctx, m, where); err != nil {
			return err
		}
		sound, err := files.NewMark(where.Folders[top])
		if err != nil {
			return err
		}
		return s.setMark(ctx, m.Snapshotter, chain[top], sound)
	})
}

// makeFolder makes a snapshot's folder with the modes that containerd gives it.
func makeFolder(folder string) error {
	if err := rootfs.MkdirAll(filepath.Dir(folder), 0o700); err != nil {
		return err
	}
	return rootfs.MkdirAll(folder, 0o755)
}

// refill unpacks the top of a location afresh beside its folder, and moves over what the folder lacks.
func refill(ctx context.Context, m state.Mending, where fsck.Location) error {
	top := len(where.Folders) - 1
	folder := where.Folders[top]
	if err := makeFolder(folder); err != nil {
		return err
	}
	// Two images may share the layer, and be repaired side by side.
	lock := flock.New(filepath.Dir(folder), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()

	fresh := folder + ".prebake-new"
	if err := errors.Join(os.RemoveAll(fresh), rootfs.MkdirAll(fresh, 0o755)); err != nil {
		return err
	}
	defer os.RemoveAll(fresh)
	first := 0
	var opts []archive.ApplyOpt
	if !where.Cumulative && top > 0 {
		first = top
		lower := slices.Clone(where.Folders[:top])
		slices.Reverse(lower)
		opts = layer.OverlayOptions(lower)
	}
	for position := first; position <= top; position++ {
		if err := extractLayer(ctx, m, position, fresh, opts); err != nil {
			return err
		}
	}
	if err := syncTree(fresh); err != nil {
		return err
	}
	if err := mergeInto(folder, fresh); err != nil {
		return err
	}
	return syncTree(folder)
}

func extractLayer(ctx context.Context, m state.Mending, position int, folder string, opts []archive.ApplyOpt) error {
	want := m.Image.Layers[position].DiffID
	got, err := layer.Extract(ctx, m.From, m.Image.Layers[position].Descriptor, want.Algorithm(), folder, opts)
	if err != nil {
		return err
	}
	return layer.CheckDiffID(got, want)
}

// mergeInto makes folder the same as fresh, by moving entries out of that. Entries that are right stay,
// as running containers may have them open.
func mergeInto(folder, fresh string) error {
	have, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range have {
		if _, err := os.Lstat(filepath.Join(fresh, entry.Name())); errors.Is(err, fs.ErrNotExist) {
			if err := os.RemoveAll(filepath.Join(folder, entry.Name())); err != nil {
				return err
			}
		}
	}
	want, err := os.ReadDir(fresh)
	if err != nil {
		return err
	}
	for _, entry := range want {
		if err := mergeEntry(filepath.Join(folder, entry.Name()), filepath.Join(fresh, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func mergeEntry(path, fresh string) error {
	want, err := os.Lstat(fresh)
	if err != nil {
		return err
	}
	have, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case have.IsDir() && want.IsDir():
		if err := copyOwnerAndMode(path, want); err != nil {
			return err
		}
		return mergeInto(path, fresh)
	case have.IsDir() || want.IsDir():
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	case have.Mode() == want.Mode() && have.Size() == want.Size() && sameContents(path, fresh, want.Mode()):
		return nil
	}
	return os.Rename(fresh, path)
}

func copyOwnerAndMode(folder string, from fs.FileInfo) error {
	stat := from.Sys().(*syscall.Stat_t)
	return errors.Join(os.Lchown(folder, int(stat.Uid), int(stat.Gid)), os.Chmod(folder, from.Mode()))
}

func sameContents(path, fresh string, mode fs.FileMode) bool {
	if mode&fs.ModeSymlink != 0 {
		have, _ := os.Readlink(path)
		want, _ := os.Readlink(fresh)
		return have == want
	}
	if !mode.IsRegular() {
		return true
	}
	want, err := os.Open(fresh)
	if err != nil {
		return false
	}
	defer want.Close()
	same, _ := fsck.Holds(path, want)
	return same
}

// fewFiles is how many files are flushed one by one. Flushing a whole file system waits for every other
// writer, and at boot the pause image must not.
const fewFiles = 32

// syncTree makes a snapshot's folder, and all in it, outlast a power cut.
func syncTree(folder string) error {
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
