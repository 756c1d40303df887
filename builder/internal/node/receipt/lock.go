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
)

// ErrBusy means that another prebake holds the lock.
var ErrBusy = errors.New("another prebake is changing this node")

// Lock makes runs take turns. Whoever changes the receipt holds it alone. Repairs share it:
// containerd keeps them out of each other's way, and pause must never wait for a large image.
type Lock struct {
	file      *flock.Flock
	dir       string
	exclusive bool
}

// Acquire takes the lock. If it has to wait it calls waiting, and if that is nil it returns ErrBusy instead.
func Acquire(ctx context.Context, root rootfs.Root, exclusive bool, waiting func()) (*Lock, error) {
	dir, err := root.Path(Dir)
	if err != nil {
		return nil, err
	}
	l := &Lock{flock.New(filepath.Join(dir, "lock"), flock.SetPermissions(0o600)), dir, exclusive}
	for told := false; ; told = true {
		if held, err := l.try(); err != nil {
			return nil, fmt.Errorf("locking %s: %w", Dir, err)
		} else if held {
			return l, nil
		}
		if waiting == nil {
			return nil, ErrBusy
		} else if !told {
			waiting()
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting, as %w: %w", ErrBusy, context.Cause(ctx))
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (l *Lock) try() (bool, error) {
	if err := rootfs.MkdirAll(l.dir, 0o755); err != nil {
		return false, err
	}
	try := l.file.TryRLock
	if l.exclusive {
		try = l.file.TryLock
	}
	held, err := try()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if !held {
		return false, err
	}
	// The last holder may have removed the file since we opened it.
	ours, err := l.file.Stat()
	if current, statErr := os.Stat(l.file.Path()); err != nil || statErr != nil || !os.SameFile(ours, current) {
		return false, errors.Join(err, l.file.Unlock())
	}
	return true, nil
}

// Release lets go. On a node with no receipt, an exclusive holder leaves nothing behind.
func (l *Lock) Release() {
	if _, err := os.Stat(filepath.Join(l.dir, filepath.Base(File))); l.exclusive && errors.Is(err, fs.ErrNotExist) {
		for _, name := range []string{"blobs", filepath.Base(ScratchDir), filepath.Base(notesFile), "lock"} {
			_ = os.RemoveAll(filepath.Join(l.dir, name))
		}
		_ = os.Remove(l.dir)
	}
	_ = l.file.Unlock()
}

// ScratchDir is for whoever holds the lock alone. It is on the disk, as /tmp is often small.
const ScratchDir = Dir + "/scratch"

// Scratch returns an empty [ScratchDir], and a function that removes it.
func (l *Lock) Scratch() (dir string, remove func(), err error) {
	dir = filepath.Join(l.dir, filepath.Base(ScratchDir))
	if err = os.RemoveAll(dir); err == nil {
		err = rootfs.MkdirAll(dir, 0o700)
	}
	return dir, func() { _ = os.RemoveAll(dir) }, err
}
