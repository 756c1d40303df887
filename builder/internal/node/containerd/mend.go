//go:build linux

package containerd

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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Mending says what [Client.Mend] does.
type Mending struct {
	Image       bundle.Resolved
	Snapshotter string
	// Layers are the positions of the damaged snapshots, lowest first.
	Layers []int
	From   bundle.Blobs
	// Rebuildable names the snapshots of all images that can be unpacked again from local disk.
	Rebuildable map[string]bool
}

// Mend puts the files of damaged snapshots right, where they are. containerd cannot replace a snapshot that has
// children, and those may be running pods or other people's images. Only the files that differ are touched.
//
// A snapshot that has no folder to mend is removed instead, with those above it, for [Lease.Stage] to make anew.
func (c *Client) Mend(ctx context.Context, m Mending) error {
	chain := ChainIDs(m.Image)
	for _, position := range m.Layers {
		err := c.mendInPlace(ctx, m, chain[:position+1])
		if errors.Is(err, errFolderLost) {
			// Whatever lies on it is broken too, whoever's it is.
			return c.discard(ctx, m.Snapshotter, chain[position], func(string) bool { return true })
		}
		if errors.Is(err, errNoFolders) {
			return c.replaceChain(ctx, m, position)
		}
		if err != nil {
			return fmt.Errorf("mending the snapshot of layer %s: %w", m.Image.Layers[position].Digest, err)
		}
	}
	return nil
}

// replaceChain discards a snapshot that may still be of some use, so only if it can be made again.
func (c *Client) replaceChain(ctx context.Context, m Mending, position int) error {
	for _, layer := range m.Image.Layers[position:] {
		if err := CheckBlob(ctx, m.From, layer); err != nil {
			return err
		}
	}
	chain := ChainIDs(m.Image)
	return c.discard(ctx, m.Snapshotter, chain[position], func(name string) bool {
		return m.Rebuildable[name] || slices.Contains(chain, name)
	})
}

// mendInPlace mends the top of a chain whose other snapshots are sound.
func (c *Client) mendInPlace(ctx context.Context, m Mending, chain []string) error {
	store, visible := c.files()
	if !visible || userns.RunningInUserNS() { // there, whiteouts cannot be made
		return errNoFolders
	}
	top := len(chain) - 1
	info, err := c.api.SnapshotService(m.Snapshotter).Stat(ctx, chain[top])
	if err != nil {
		return ignoreNotFound(err)
	}
	// The snapshotter says where a folder is only if it finds one there.
	if hint := store.folder(parseMark(info.Labels)); hint != "" {
		if err := makeFolder(hint); err != nil {
			return err
		}
	}
	return c.withView(ctx, m.Snapshotter, chain, func(where location) error {
		if where.folders[top] == "" {
			return errNoFolders
		}
		if err := refill(ctx, m, where); err != nil {
			return err
		}
		sound, err := store.newMark(where.folders[top])
		if err != nil {
			return err
		}
		return c.setMark(ctx, m.Snapshotter, chain[top], sound)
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
func refill(ctx context.Context, m Mending, where location) error {
	top := len(where.folders) - 1
	folder := where.folders[top]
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
	if !where.cumulative && top > 0 {
		first = top
		lower := slices.Clone(where.folders[:top])
		slices.Reverse(lower)
		opts = overlayOptions(lower)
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

func extractLayer(ctx context.Context, m Mending, position int, folder string, opts []archive.ApplyOpt) error {
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	blob, err := m.From.Open(reading, m.Image.Layers[position])
	if err != nil {
		return err
	}
	defer blob.Close()
	want := m.Image.DiffIDs[position]
	got, err := extract(ctx, source{blob, stopReading}, want.Algorithm(), folder, opts)
	if err != nil {
		return err
	}
	return checkDiffID(got, want)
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
	same, _ := holds(path, want)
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
