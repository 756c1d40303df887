package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"
)

func copyAttributes(to *os.File, from string, info fs.FileInfo) error {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		if err := to.Chown(int(st.Uid), int(st.Gid)); err != nil {
			return err
		}
	}
	names, err := sysx.Listxattr(from)
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	for _, name := range names {
		if name == "security.ima" || name == "security.evm" {
			continue // these sign the old contents
		}
		value, err := sysx.Getxattr(from, name)
		if err == nil {
			err = sysx.Setxattr(to.Name(), name, value, 0)
		}
		if err != nil {
			return fmt.Errorf("keeping the attribute %s: %w", name, err)
		}
	}
	return nil
}

// Sync writes out one file or folder.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// SyncFS writes out the whole file system that holds dir.
func SyncFS(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

func chroot(cmd *exec.Cmd, dir string) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: dir}
}

// CheckWritable returns an error if name could not be replaced, or made with the folders that it lacks.
func (r Root) CheckWritable(name string) error {
	file, err := r.Path(name)
	if err != nil {
		return err
	}
	info, err := os.Stat(file)
	isMasked := file == filepath.Join(string(r), os.DevNull) // which a tree may lack
	if isMasked || (err == nil && !info.Mode().IsRegular()) {
		return fmt.Errorf("%s cannot be written, as it leads to %s, which is no plain file", name, file)
	}
	for _, path := range []string{NearestExisting(filepath.Dir(file)), file} {
		err := unix.Access(path, unix.W_OK)
		// Neither a missing file nor a running program keeps a new one from taking the name.
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ETXTBSY) {
			return fmt.Errorf("%s cannot be written: %w", name, err)
		}
	}
	return nil
}

// NearestExisting returns path, or else the closest folder above it that exists.
func NearestExisting(path string) string {
	for path != filepath.Dir(path) {
		if _, err := os.Stat(path); err == nil {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}
