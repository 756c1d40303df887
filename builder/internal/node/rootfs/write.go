package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile makes name hold data, and reports whether it had to write. See Replace.
func (r Root) WriteFile(name string, data []byte, mode fs.FileMode) (bool, error) {
	if old, err := r.ReadFile(name); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	return true, r.Replace(name, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Replace puts what write produces at name, whole or not at all, and syncs it.
// An existing file keeps its mode, owner and extended attributes, and a symlink to it stays one.
// A new file gets mode whatever the umask, and its folder's SELinux label.
//
// Callers must take turns: the temporary name is fixed, so that the next run clears what a killed one left.
func (r Root) Replace(name string, mode fs.FileMode, write func(io.Writer) error) error {
	target, err := r.Path(name)
	if err == nil {
		err = replace(target, mode, write)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

func replace(target string, mode fs.FileMode, write func(io.Writer) error) error {
	dir := filepath.Dir(target)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// The ending keeps it out of globs such as *.toml and *.conf.
	temp := filepath.Join(dir, "."+filepath.Base(target)+".prebake-new")
	_ = os.Remove(temp)
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := errors.Join(fill(f, target, mode, write), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(temp, target); err != nil {
		return err
	}
	return Sync(dir)
}

func fill(f *os.File, target string, mode fs.FileMode, write func(io.Writer) error) error {
	if err := write(f); err != nil {
		return err
	}
	if old, err := os.Stat(target); err == nil {
		mode = old.Mode()
		if err := copyAttributes(f, target, old); err != nil {
			return err
		}
	}
	if err := f.Chmod(mode); err != nil {
		return err
	}
	return f.Sync()
}

// MkdirAll creates dir with mode and its missing parents with 0755, whatever the umask.
func MkdirAll(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(os.Chmod(dir, mode), Sync(filepath.Dir(dir)))
}
