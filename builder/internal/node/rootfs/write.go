package rootfs

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// WriteFile makes name hold data, and reports whether it had to write. See [Root.Replace].
func (r Root) WriteFile(name string, data []byte, mode fs.FileMode) (bool, error) {
	if old, err := r.ReadFile(name); err == nil && bytes.Equal(old, data) {
		return false, nil
	}
	return true, r.Replace(name, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// Replace writes one of the node's files as [Replacement] describes, and syncs it. A symlink to the file stays one.
// Callers must take turns.
func (r Root) Replace(name string, mode fs.FileMode, write func(io.Writer) error) error {
	target, err := r.Path(name)
	if err == nil {
		err = Replacement{Path: target, Mode: mode}.Write(func(f *os.File) error { return write(f) })
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

// Replacement is the one way in which prebake writes a file on a node. The new file is made under a temporary name,
// and then takes its path in one rename, so the path holds either the old file or the whole new one.
type Replacement struct {
	Path string
	// Mode is the mode of a new file, whatever the umask. A file that is replaced keeps its owner and extended
	// attributes. It also keeps its mode, unless Mode allows only the owner.
	Mode fs.FileMode
	// InBatch is for a caller that writes many files, perhaps beside another process, and then syncs the file system.
	// The file gets a temporary name of its own, and is synced only if it replaces another file.
	InBatch bool
}

// Write fills the new file and gives it its path.
func (r Replacement) Write(fill func(*os.File) error) error {
	temp, err := r.Prepare(fill)
	if err != nil {
		return err
	}
	return r.Commit(temp)
}

// Prepare fills the new file, and returns its temporary path. The caller must Commit or remove it.
func (r Replacement) Prepare(fill func(*os.File) error) (temp string, err error) {
	if err := MkdirAll(filepath.Dir(r.Path), 0o755); err != nil {
		return "", err
	}
	temp = r.temporaryPath()
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	if err = fill(f); err == nil {
		err = r.finish(f)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(temp)
		return "", err
	}
	return temp, nil
}

// Link gives the path to a hard link to another file.
func (r Replacement) Link(other string) error {
	temp := r.temporaryPath()
	defer os.Remove(temp) // a rename leaves both names if they are links to one file
	if err := os.Link(other, temp); err != nil {
		return err
	}
	return r.Commit(temp)
}

// Commit gives a prepared file its path.
func (r Replacement) Commit(temp string) error {
	if err := os.Rename(temp, r.Path); err != nil {
		_ = os.Remove(temp)
		return err
	}
	if r.InBatch {
		return nil
	}
	return Sync(filepath.Dir(r.Path))
}

// temporaryPath returns a free path beside the file. Its ending keeps it out of globs such as *.toml and *.conf.
// Outside a batch it is always the same, so that the next run clears what a killed run left.
func (r Replacement) temporaryPath() string {
	temp := filepath.Join(filepath.Dir(r.Path), "."+filepath.Base(r.Path)+".prebake-new")
	if r.InBatch {
		return temp + "-" + rand.Text()
	}
	_ = os.Remove(temp)
	return temp
}

func (r Replacement) finish(f *os.File) error {
	mode := r.Mode
	old, err := os.Stat(r.Path)
	replaces := err == nil
	if replaces {
		if err := copyAttributes(f, r.Path, old); err != nil {
			return err
		}
		if isPrivate := mode&0o077 == 0; !isPrivate {
			mode = old.Mode()
		}
	}
	if err := f.Chmod(mode); err != nil || r.InBatch && !replaces {
		return err
	}
	return f.Sync()
}

// Text is the content of a small file.
type Text []byte

// IsAt reports whether the file at path holds the text.
func (t Text) IsAt(path string) bool {
	data, err := os.ReadFile(path)
	return err == nil && bytes.Equal(data, t)
}

// CopyTo writes the text to w.
func (t Text) CopyTo(w io.Writer) error {
	_, err := w.Write(t)
	return err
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
