package outfile

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback has the disk start on a finished stretch of f. It then works beside the download,
// and not after it, when a sync asks. It is only a hint.
func StartWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// createUnnamed fails if the file system has no such files, or if link could not name it later.
func createUnnamed(dir string, mode os.FileMode) (*os.File, error) {
	f, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, mode)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(procPath(f)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func link(f *os.File, name string) error {
	return unix.Linkat(unix.AT_FDCWD, procPath(f), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}

func procPath(f *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", f.Fd()) }

// Reopen returns the unfinished file, open for reading and writing anywhere. The caller closes it.
func (f *File) Reopen() (*os.File, error) {
	if f.partial == nil {
		return nil, writeError(f.path, errors.New("it is not a file of its own"))
	}
	return os.OpenFile(procPath(f.file), os.O_RDWR, 0)
}
