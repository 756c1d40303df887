// Package outfile writes the files that a user asks for: whole, or not at all.
package outfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
)

// File is a file that takes its name at [File.Commit]. Until then an earlier file of that name stays as it is.
type File struct {
	file *os.File
	// size bytes were written, and flushed of them handed to the disk.
	size, flushed int64
	// target is empty for a device or a pipe, which is written directly.
	target string
}

// Create starts a file. The caller must call [File.Discard] in the end.
func Create(path string) (*File, error) {
	old, err := os.Stat(path)
	switch {
	case err == nil && old.IsDir():
		return nil, fmt.Errorf("writing %q: it is a folder: name a file", path)
	case err == nil && !old.Mode().IsRegular():
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		return &File{file: f}, err
	}
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	f, err := os.OpenFile(filepath.Join(filepath.Dir(target), ".prebake-"+rand.Text()+".partial"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if pathErr := new(fs.PathError); errors.As(err, &pathErr) {
		return nil, fmt.Errorf("writing %q: in folder %q: %w", path, filepath.Dir(target), pathErr.Err)
	}
	if old != nil {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	return &File{file: f, target: target}, err
}

// Write implements [io.Writer].
func (f *File) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	f.size += int64(n)
	// A page that is on its way to the disk may block a write, so the last one is left out.
	if end := f.size &^ (writebackStep - 1); end > f.flushed {
		StartWriteback(f.file, f.flushed, end-f.flushed)
		f.flushed = end
	}
	return n, failure.MarkFullDisk(err)
}

const writebackStep = 8 << 20

// Reset empties the file. It fails for a pipe.
func (f *File) Reset() error {
	f.size, f.flushed = 0, 0
	if _, err := f.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return f.file.Truncate(0)
}

// Size returns how many bytes were written.
func (f *File) Size() int64 { return f.size }

// Commit syncs the file and gives it its name.
func (f *File) Commit() error {
	if f.target == "" {
		return f.file.Close()
	}
	if err := errors.Join(f.file.Sync(), f.file.Close()); err != nil {
		return failure.MarkFullDisk(fmt.Errorf("writing %q: %w", f.target, err))
	}
	return os.Rename(f.file.Name(), f.target)
}

// Discard removes the file, unless it was committed.
func (f *File) Discard() {
	_ = f.file.Close()
	if f.target != "" {
		_ = os.Remove(f.file.Name())
	}
}
