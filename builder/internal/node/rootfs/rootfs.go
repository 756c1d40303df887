// Package rootfs reads and writes the files of a node, which is this machine or a mounted tree.
package rootfs

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Root is the folder that a node sees as "/". Its methods take paths as the node
// would write them, and resolve symlinks inside the folder.
type Root string

// Host is the machine that this process runs on.
const Host Root = "/"

// Path returns the path by which this process reaches name.
func (r Root) Path(name string) (string, error) {
	return securejoin.SecureJoin(string(r), name)
}

// LinkPath is like Path, but does not follow name itself if that is a symlink.
func (r Root) LinkPath(name string) (string, error) {
	dir, err := r.Path(path.Dir(name))
	return filepath.Join(dir, path.Base(name)), err
}

// ReadFile returns the contents of name.
func (r Root) ReadFile(name string) ([]byte, error) {
	p, err := r.Path(name)
	if err != nil {
		return nil, err
	}
	return os.ReadFile(p)
}

// Stat describes name, following symlinks.
func (r Root) Stat(name string) (fs.FileInfo, error) {
	p, err := r.Path(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(p)
}

// Exists reports whether name leads to a file or folder.
func (r Root) Exists(name string) bool {
	_, err := r.Stat(name)
	return err == nil
}

// List returns the names in a folder, sorted. One that cannot be listed has none.
func (r Root) List(dir string) []string {
	p, err := r.Path(dir)
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(p)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Glob returns the paths that match an absolute pattern, in the order of filepath.Glob.
func (r Root) Glob(pattern string) ([]string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return nil, err
	}
	matches := []string{"/"}
	for part := range strings.SplitSeq(strings.Trim(path.Clean(pattern), "/"), "/") {
		var next []string
		for _, dir := range matches {
			for _, name := range r.List(dir) {
				if ok, _ := path.Match(part, name); ok {
					next = append(next, path.Join(dir, name))
				}
			}
		}
		matches = next
	}
	return matches, nil
}

// Remove deletes a file, a symlink or an empty folder, and reports whether it was there.
func (r Root) Remove(name string) (bool, error) {
	p, err := r.LinkPath(name)
	if err != nil {
		return false, err
	}
	// A read-only file system refuses to remove even what it does not have.
	if _, err := os.Lstat(p); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	err = os.Remove(p)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, Sync(filepath.Dir(p))
}
