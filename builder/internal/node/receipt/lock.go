//go:build linux

package receipt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

const (
	runFile  = Dir + "/run.lock"
	lockFile = Dir + "/lock"
	// scratchDir is not in /tmp, because /tmp is often a small tmpfs.
	scratchDir = Dir + "/scratch"
)

// ErrBusy means that another prebake holds a lock.
var ErrBusy = failure.Locked.Mark(errors.New("another prebake is changing this node"))

// Lock keeps repairs out while a bake commits. Repairs share the lock, because containerd keeps them out of each
// other's way, and the pause image must never wait for a large image. It is never held while waiting for a registry.
type Lock struct {
	file *flock.Flock
}

// LockForRepair shares the lock. If it has to wait it calls waiting, and if that is nil it returns [ErrBusy] instead.
func LockForRepair(ctx context.Context, root rootfs.Root, waiting func()) (*Lock, error) {
	return acquire(ctx, root, lockFile, (*flock.Flock).TryRLock, waiting)
}

// Release unlocks.
func (l *Lock) Release() {
	_ = l.file.Unlock()
}

// RunLock makes runs that change the receipt, or start a private containerd, follow each other. Repairs go on meanwhile.
type RunLock struct {
	root rootfs.Root
	lock *Lock
}

// LockRun waits until no other such run is under way. waiting is as for [LockForRepair].
func LockRun(ctx context.Context, root rootfs.Root, waiting func()) (*RunLock, error) {
	lock, err := acquire(ctx, root, runFile, (*flock.Flock).TryLock, waiting)
	if err != nil {
		return nil, err
	}
	return &RunLock{root: root, lock: lock}, nil
}

// LockForCommit waits until no repair is under way, and keeps them out.
func (r *RunLock) LockForCommit(ctx context.Context, waiting func()) (*Lock, error) {
	return acquire(ctx, r.root, lockFile, (*flock.Flock).TryLock, waiting)
}

// Scratch returns an empty folder that is removed when the lock is released.
func (r *RunLock) Scratch() (string, error) {
	dir, err := r.root.Path(scratchDir)
	if err != nil {
		return "", err
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	return dir, rootfs.MkdirAll(dir, 0o700)
}

// Release unlocks. On a node with neither a receipt nor kept blobs, it also removes prebake's folder.
func (r *RunLock) Release() {
	defer r.lock.Release()
	if scratch, err := r.root.Path(scratchDir); err == nil {
		_ = os.RemoveAll(scratch)
	}
	if r.root.Exists(File) || r.root.Exists(blobsDir) {
		return
	}
	for _, name := range []string{notesFile, sizesFile, bootFile, lockFile, runFile, Dir} {
		_, _ = r.root.Remove(name)
	}
}

func acquire(ctx context.Context, root rootfs.Root, name string, try func(*flock.Flock) (bool, error), waiting func()) (*Lock, error) {
	path, err := root.Path(name)
	if err != nil {
		return nil, err
	}
	file := flock.New(path, flock.SetPermissions(0o600))
	for told := false; ; told = true {
		held, err := tryOnce(file, try)
		if err != nil {
			return nil, fmt.Errorf("locking %s: %w", Dir, err)
		}
		if held {
			return &Lock{file}, nil
		}
		if waiting == nil {
			return nil, ErrBusy
		}
		if !told {
			waiting()
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting, as %w: %w", ErrBusy, context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func tryOnce(file *flock.Flock, try func(*flock.Flock) (bool, error)) (bool, error) {
	if err := rootfs.MkdirAll(filepath.Dir(file.Path()), 0o755); err != nil {
		return false, err
	}
	held, err := try(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if !held {
		return false, err
	}
	// The last holder may have removed the file since we opened it.
	ours, err := file.Stat()
	current, statErr := os.Stat(file.Path())
	if err != nil || statErr != nil || !os.SameFile(ours, current) {
		return false, errors.Join(err, file.Unlock())
	}
	return true, nil
}

// Alone runs write while no other repair writes a file of [Dir].
func Alone(root rootfs.Root, write func() error) error {
	dir, err := root.Path(Dir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second) // not the repair's own context, which may have just ended
	defer cancel()
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return errors.Join(ErrBusy, err)
	}
	defer lock.Close()
	return write()
}
