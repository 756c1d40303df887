//go:build unix

package outfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// lock marks f as in use until it is closed. Where locks do not work, removeUnlocked removes nothing either.
func lock(f *os.File) { _ = unix.Flock(int(f.Fd()), unix.LOCK_EX) }

func removeUnlocked(path string) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0) // NFS locks only what is open for writing
	if err != nil {
		return
	}
	defer f.Close()
	if unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
		_ = os.Remove(path)
	}
}

// renameAndClose holds the lock until the file has its name.
func renameAndClose(f *os.File, from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return f.Close()
}
