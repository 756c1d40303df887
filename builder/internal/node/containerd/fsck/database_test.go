//go:build linux

package fsck

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

func TestOnlyACorruptDatabaseIsSetAside(t *testing.T) {
	for name, c := range map[string]struct {
		change func([]byte) []byte
		moves  bool
	}{
		"sound":     {func(data []byte) []byte { return data }, false},
		"empty":     {func([]byte) []byte { return nil }, false},
		"garbled":   {func(data []byte) []byte { return bytes.Repeat([]byte("x"), len(data)) }, true},
		"cut short": {func(data []byte) []byte { return data[:2*os.Getpagesize()] }, true},
	} {
		files := Files{Root: rootfs.Host, DataRoot: t.TempDir(), RootPaths: map[string]string{"overlayfs": t.TempDir()}}
		file := filepath.Join(files.Home("overlayfs"), containerd.SnapshotterFile)
		db, err := bolt.Open(file, 0o600, nil)
		check(t, err)
		check(t, db.Close())
		data, err := os.ReadFile(file)
		check(t, err, os.WriteFile(file, c.change(data), 0o600))

		moved, err := files.SetAsideCorrupt("overlayfs", t.TempDir())
		if _, statErr := os.Stat(file); err != nil || (len(moved) == 1) != c.moves || (statErr != nil) != c.moves {
			t.Errorf("%s: moved %v, %v", name, moved, err)
		}
	}
}

func TestADatabaseThatTheDiskCannotReadIsNotCorrupt(t *testing.T) {
	err := corruptUnlessUnreadable(failsEveryRead, errors.New("unexpected fault address"))
	if errors.Is(err, ErrCorruptDatabase) || !errors.Is(err, unix.EIO) {
		t.Errorf("got %v", err)
	}
}
