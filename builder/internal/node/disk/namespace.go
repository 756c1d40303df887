//go:build linux

package disk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// MountPoint is where a [Namespace] has the file system.
const MountPoint = "/run/volume"

// hiddenDirs hold the sockets, state and config of this machine's own containerd. A namespace has empty ones.
var hiddenDirs = []string{"/run", "/etc/containerd"}

// Namespace is a mount namespace that belongs to one thread. This machine sees none of its mounts,
// and the kernel takes them away with the thread and its children, even if this process is killed.
type Namespace struct {
	thread int
}

// WithMounted mounts a file system at [MountPoint] in a new namespace, and calls work on that namespace's thread.
// Other goroutines reach its files through [Namespace.Root]. When it returns nil, all that was written is on the device.
func WithMounted(loop *os.File, kind Kind, mode Access, work func(Namespace) error) error {
	return rootfs.OnOwnThread(func() error {
		if err := isolate(); err != nil {
			return fmt.Errorf("making a mount namespace, which needs CAP_SYS_ADMIN: %w", err)
		}
		if err := mount(loop, kind, mode); err != nil {
			return err
		}
		err := work(Namespace{thread: unix.Gettid()})
		if err == nil && mode == ReadWrite { // unmounting would not report a write that fails
			if err = rootfs.SyncFS(MountPoint); err != nil {
				err = fmt.Errorf("writing the file system out: %w", err)
			}
		}
		// The thread ends a moment after we return. Until then it would keep the loop device.
		err = errors.Join(err, os.Chdir("/"), os.NewSyscallError("umount", unix.Unmount("/run", unix.MNT_DETACH)))
		return errors.Join(err, awaitUnmounted(loop))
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

func mount(loop *os.File, kind Kind, mode Access) error {
	if err := kind.CheckKernel(); err != nil {
		return err
	}
	if err := os.Mkdir(MountPoint, 0o755); err != nil {
		return err
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME)
	if mode == ReadOnly {
		flags |= unix.MS_RDONLY | unix.MS_NOEXEC
	}
	// With nouuid, a copy of the disk may be mounted too. With noinit_itable, ext4 writes no zeros in the background.
	options := map[Kind]string{XFS: "nouuid", Ext4: "noinit_itable"}[kind]
	err := unix.Mount(loop.Name(), MountPoint, string(kind), flags, options)
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("this machine's kernel cannot mount the disk's %s file system, which is damaged or has newer features: see dmesg, and build on a newer kernel", kind)
	}
	if err != nil {
		return fmt.Errorf("mounting the disk's %s file system: %w", kind, err)
	}
	return nil
}

// Root is the namespace's files, for any thread of this process and for its children.
func (n Namespace) Root() rootfs.Root {
	return rootfs.Root(fmt.Sprintf("/proc/%d/task/%d/root", os.Getpid(), n.thread))
}

// Enter moves the calling thread, which must be one of [rootfs.OnOwnThread], into the namespace.
func (n Namespace) Enter() error {
	f, err := os.Open(fmt.Sprintf("/proc/self/task/%d/ns/mnt", n.thread))
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("setns", unix.Setns(int(f.Fd()), unix.CLONE_NEWNS))
}
