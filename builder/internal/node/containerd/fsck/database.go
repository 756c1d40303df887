//go:build linux

package fsck

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// ErrCorruptDatabase marks a database that containerd cannot open or read.
var ErrCorruptDatabase = errors.New("corrupt")

// ReadDatabase reads a database that no daemon has open. If there is none yet, it does nothing.
func ReadDatabase(file string, read func(*bolt.Tx) error) error {
	return readDatabaseWith(file, bolt.Options{}, read)
}

func readDatabaseWith(file string, opts bolt.Options, read func(*bolt.Tx) error) (err error) {
	info, err := os.Stat(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || info.Size() == 0 {
		return err
	}

	// bolt trusts its pages, and panics on one that is torn or lies past the end of the file.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = corruptUnlessUnreadable(file, fmt.Errorf("%v", cause))
		}
	}()
	opts.ReadOnly = true
	opts.Timeout = 5 * time.Second // a daemon that is shutting down lets go within this time
	db, err := bolt.Open(file, 0, &opts)
	var errno unix.Errno
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return failure.Locked.Mark(fmt.Errorf("another containerd is using %s: pass its socket as --address, or stop it", file))
	case errors.As(err, &errno) || errors.Is(err, bolterrors.ErrVersionMismatch):
		return fmt.Errorf("opening %s: %w", file, err)
	case err != nil:
		return corruptUnlessUnreadable(file, err)
	}
	defer db.Close()
	return db.View(read)
}

// corruptUnlessUnreadable explains why bolt could not use a file. bolt maps the file into memory, where a read error
// of the disk looks like a torn page. So the file counts as corrupt only if plain reads of all of it succeed.
func corruptUnlessUnreadable(name string, cause error) error {
	file, err := os.Open(name)
	if err == nil {
		defer file.Close()
		_, err = io.Copy(io.Discard, file)
	}
	if err != nil {
		return fmt.Errorf("the disk failed to read a database, which may still be sound: %w", err)
	}
	return fmt.Errorf("%s is %w: %w", name, ErrCorruptDatabase, cause)
}

// checkDatabase reads the pages that containerd reads when it opens a database. That includes the list of free pages
// only for a snapshotter's database. meta.db stores no such list, and bolt would rebuild it in a goroutine whose panic
// nothing can catch.
func checkDatabase(file string) error {
	err := ReadDatabase(file, func(tx *bolt.Tx) error {
		if !isInOrder(tx.Cursor().Bucket()) {
			return fmt.Errorf("%s is %w: its keys are out of order", file, ErrCorruptDatabase)
		}
		return nil
	})
	if err != nil || filepath.Base(file) != containerd.SnapshotterFile {
		return err
	}
	return readDatabaseWith(file, bolt.Options{PreLoadFreelist: true}, func(*bolt.Tx) error { return nil })
}

// isInOrder visits every page of a bucket that holds a key, and reports whether the keys are sorted.
func isInOrder(bucket *bolt.Bucket) bool {
	var previous []byte
	cursor := bucket.Cursor()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		if bytes.Compare(previous, key) >= 0 {
			return false
		}
		previous = key
		if value != nil {
			continue
		}
		if child := bucket.Bucket(key); child != nil && !isInOrder(child) {
			return false
		}
	}
	return true
}

// SetAsideCorrupt renames those of containerd's databases that are corrupt and that no daemon has open, so that
// containerd starts new ones. It returns the new names. It refuses while any container may be running,
// because the garbage collector would then delete that container's files.
func (f Files) SetAsideCorrupt(snapshotter, stateDir string) ([]string, error) {
	var moved []string
	for _, file := range []string{filepath.Join(f.DataRoot, containerd.MetadataFile), filepath.Join(f.Home(snapshotter), containerd.SnapshotterFile)} {
		if containerd.IsLocked(file) {
			continue
		}
		err := checkDatabase(file)
		if !errors.Is(err, ErrCorruptDatabase) {
			continue
		}
		if containerd.HasTasks(f.Root, stateDir) {
			return moved, fmt.Errorf("%w, and containers may still be running: reboot the node", err)
		}
		aside := file + ".corrupt"
		if err := errors.Join(os.Rename(file, aside), rootfs.Sync(filepath.Dir(file))); err != nil {
			return moved, err
		}
		moved = append(moved, aside)
	}
	return moved, nil
}

// HasDatabase reports whether containerd's own database is there.
func (f Files) HasDatabase() bool {
	_, err := os.Stat(filepath.Join(f.DataRoot, containerd.MetadataFile))
	return err == nil
}
