//go:build linux

package rootfs_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(root rootfs.Root, name, text string) error {
	_, err := root.WriteFile(name, []byte(text), 0o644)
	return err
}

func TestLinksStayInsideTheTree(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	root := rootfs.Root(dir)
	must(t, os.Symlink(outside, dir+"/absolute"), os.Symlink("../../../../../../.."+outside, dir+"/relative"),
		write(root, "/absolute/a.toml", "a"), write(root, "/relative/b.toml", "b"))
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 {
		t.Fatalf("written outside: %v", escaped)
	}
	got, err := root.Glob("/absolute/*.toml")
	if want := []string{"/absolute/a.toml", "/absolute/b.toml"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestReplaceKeepsWhatTheFileWas(t *testing.T) {
	dir := t.TempDir()
	root, file := rootfs.Root(dir), filepath.Join(dir, "real")
	must(t, os.WriteFile(file, []byte("old"), 0o600), os.Chmod(file, 0o640), os.Symlink("/real", dir+"/link"))
	hasXattrs := unix.Setxattr(file, "user.note", []byte("kept"), 0) == nil

	failure := errors.New("half way")
	err := root.Replace("/link", 0o644, func(w io.Writer) error {
		_, _ = io.WriteString(w, "ne")
		return failure
	})
	entries, _ := os.ReadDir(dir)
	if data, _ := os.ReadFile(file); !errors.Is(err, failure) || string(data) != "old" || len(entries) != 2 {
		t.Fatalf("after a failed write: %v, %q, %v", err, data, entries)
	}

	must(t, write(root, "/link", "new"))
	data, _ := os.ReadFile(file)
	info, _ := os.Stat(file)
	if to, _ := os.Readlink(dir + "/link"); to != "/real" || string(data) != "new" || info.Mode() != 0o640 {
		t.Errorf("link %q, contents %q, mode %v", to, data, info.Mode())
	}
	if value := make([]byte, 4); hasXattrs {
		if _, err := unix.Getxattr(file, "user.note", value); err != nil || string(value) != "kept" {
			t.Errorf("attribute %q, %v", value, err)
		}
	}
	if wrote, err := root.WriteFile("/link", []byte("new"), 0o644); wrote || err != nil {
		t.Errorf("the same bytes again: %v, %v", wrote, err)
	}
}

func TestNewFilesIgnoreTheUmask(t *testing.T) {
	root := rootfs.Root(t.TempDir())
	defer unix.Umask(unix.Umask(0o077))
	must(t, write(root, "/a/b/file", "x"))
	for name, want := range map[string]os.FileMode{"/a": 0o755, "/a/b": 0o755, "/a/b/file": 0o644} {
		if info, err := root.Stat(name); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", name, info.Mode(), err)
		}
	}
}
