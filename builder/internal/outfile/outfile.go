// Package outfile writes the files that a user asks for: whole, or not at all.
package outfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// File is a file that takes its name at [File.Commit]. Until then an earlier file of that name stays as it is.
type File struct {
	*os.File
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
		return &File{File: f}, err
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
	return &File{File: f, target: target}, err
}

// Commit syncs the file and gives it its name.
func (f *File) Commit() error {
	if f.target == "" {
		return f.Close()
	}
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), f.target)
}

// Discard removes the file, unless it was committed.
func (f *File) Discard() {
	_ = f.Close()
	if f.target != "" {
		_ = os.Remove(f.Name())
	}
}
