package rootfs

import (
	"errors"
	"fmt"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// inNamespace matches a tree that is reached through the root of a process or a thread, and so may be
// mounted in another mount namespace than ours.
var inNamespace = regexp.MustCompile(`^(/proc/\d+(?:/task/\d+)?)/root(/.+)$`)

// Enter makes the tree the root of the calling thread, which must be one of [OnOwnThread], and of the programs that
// it starts. They get a mount namespace of their own, in which each of dirs is this machine's, but /run is empty.
// Unlike a chroot, such a root lets runc start containers.
func (r Root) Enter(dirs ...string) error {
	if match := inNamespace.FindStringSubmatch(string(r)); match != nil {
		if err := joinNamespace(match[1] + "/ns/mnt"); err != nil {
			return fmt.Errorf("joining the tree's mount namespace: %w", err)
		}
		r = Root(match[2])
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")); err != nil {
		return fmt.Errorf("making a mount namespace, which needs CAP_SYS_ADMIN: %w", err)
	}
	// A root must be the top of a mount, and the tree may be a plain folder.
	if err := unix.Mount(string(r), string(r), "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("mounting the tree: %w", err)
	}
	for _, dir := range dirs {
		if err := r.mountInside(dir); err != nil {
			return fmt.Errorf("mounting %s in the tree: %w", dir, err)
		}
	}
	if err := errors.Join(unix.Chdir(string(r)), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return fmt.Errorf("making the tree a root: %w", err)
	}
	return nil
}

func joinNamespace(name string) error {
	namespace, err := os.Open(name)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS)
}

func (r Root) mountInside(dir string) error {
	target, err := r.Path(dir)
	if err != nil {
		return err
	}
	if err := MkdirAll(target, 0o755); err != nil {
		return err
	}
	if dir == "/run" {
		return unix.Mount("tmpfs", target, "tmpfs", 0, "mode=755")
	}
	return unix.Mount(dir, target, "", unix.MS_BIND|unix.MS_REC, "")
}
