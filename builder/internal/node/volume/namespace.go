//go:build linux

package volume

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// mountPoint is where a [namespace] has the disk.
const mountPoint = "/run/volume"

// hiddenDirs hold the sockets, state and config of this machine's own containerd. A namespace has empty ones.
var hiddenDirs = []string{"/run", "/etc/containerd"}

// namespace is a mount namespace that belongs to one thread. This machine sees none of its mounts,
// and the kernel takes them away with the thread and its children, even if we are killed.
type namespace struct {
	thread int
}

// withMounted mounts a file system at [mountPoint] in a new namespace, and calls work on that namespace's thread.
// Other goroutines reach its files through [namespace.root].
func withMounted(loop *os.File, mode access, work func(namespace) error) error {
	return rootfs.OnOwnThread(func() error {
		if err := isolate(); err != nil {
			return fmt.Errorf("making a mount namespace, which needs CAP_SYS_ADMIN: %w", err)
		}
		if err := mountXFS(loop, mode); err != nil {
			return err
		}
		err := work(namespace{thread: unix.Gettid()})
		// The thread ends a moment after we return. Until then it would keep the loop device.
		return errors.Join(err, os.Chdir("/"), os.NewSyscallError("umount", unix.Unmount("/run", unix.MNT_DETACH)))
	})
}

func isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	for _, dir := range hiddenDirs {
		if !rootfs.Host.Exists(dir) {
			continue
		}
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			return err
		}
	}
	return nil
}

func mountXFS(loop *os.File, mode access) error {
	if err := os.Mkdir(mountPoint, 0o755); err != nil {
		return err
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOATIME)
	if mode == readOnly {
		flags |= unix.MS_RDONLY
	}
	// With nouuid, a copy of the disk may be mounted too.
	err := unix.Mount(loop.Name(), mountPoint, "xfs", flags, "nouuid")
	if errors.Is(err, unix.ENODEV) {
		return errors.New("this machine's kernel has no XFS: run modprobe xfs")
	}
	if err != nil {
		return fmt.Errorf("mounting the volume: %w", err)
	}
	return nil
}

// root is the namespace's files, for any thread of this process.
func (n namespace) root() rootfs.Root {
	return rootfs.Root(fmt.Sprintf("/proc/self/task/%d/root", n.thread))
}

// enter moves the calling thread, which must be one of [rootfs.OnOwnThread], into the namespace.
func (n namespace) enter() error {
	f, err := os.Open(fmt.Sprintf("/proc/self/task/%d/ns/mnt", n.thread))
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("setns", unix.Setns(int(f.Fd()), unix.CLONE_NEWNS))
}
