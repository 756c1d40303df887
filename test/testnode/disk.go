//go:build linux

package testnode

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A node's disk is a folder that holds what the node has changed of the shared Debian tree ("upper"),
// its /var/lib ("var-lib"), and the mount point of the two together ("root").
func (n *Node) disk() string { return filepath.Join(n.dir, "disk") }

// device is the file behind the loop device of a node with [Options.XFS].
func (n *Node) device() string { return filepath.Join(n.dir, "memory", "xfs") }

// mustHost runs a program of the host beside the node, and returns its output.
func (n *Node) mustHost(program string, args ...string) string {
	n.t.Helper()
	r := n.Host(exec.Command(program, args...))
	if r.Code != 0 {
		n.t.Fatalf("%s %s: %s", program, strings.Join(args, " "), r)
	}
	return strings.TrimSpace(r.Stdout)
}

func (n *Node) makeDisk() {
	n.t.Helper()
	check(n.t, os.Mkdir(n.disk(), 0o755))
	switch {
	case n.opts.XFS:
		n.mustHost("mount", "--mkdir", "-t", "tmpfs", "tmpfs", filepath.Dir(n.device()))
		n.mustHost(filepath.Join(ToolDir(n.t, "xfsprogs"), "mkfs.xfs"), "-q", "-d", "file,size=2g,name="+n.device())
		n.mustHost("mount", "-o", "loop", n.device(), n.disk())
	case !n.opts.OnDisk:
		check(n.t, n.ns.do(func() error { return unix.Mount("tmpfs", n.disk(), "tmpfs", 0, "mode=755") }))
	}
	check(n.t, n.ns.do(func() (err error) {
		for _, dir := range []string{"root", "upper", "work", "var-lib"} {
			err = errors.Join(err, os.Mkdir(filepath.Join(n.disk(), dir), 0o755))
		}
		return err
	}))
}

// mountTree puts [Node.Root] together from the disk and the binds.
func (n *Node) mountTree() {
	n.t.Helper()
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", ToolDir(n.t, "node"), n.disk())
	check(n.t, n.ns.do(func() error {
		if err := unix.Mount("overlay", n.Root, "overlay", 0, options); err != nil {
			return fmt.Errorf("mounting the node's tree: %w", err)
		}
		// overlayfs snapshots cannot sit on overlayfs.
		return unix.Mount(n.disk()+"/var-lib", n.Root+"/var/lib", "", unix.MS_BIND, "")
	}))
	for _, b := range n.binds {
		n.mountBind(b)
	}
}

// Clone returns a new node, for the test t, with a copy of this one's files. Neither is booted.
func (n *Node) Clone(t TB) *Node {
	t.Helper()
	if n.boot != nil {
		t.Fatalf("a node that runs cannot be cloned")
	}
	clone := newNode(t, n.opts)
	clone.SSHKey = n.SSHKey
	clone.binds = append(clone.binds, n.binds...)
	var source string
	check(t, n.ns.do(func() error {
		source = fmt.Sprintf("/proc/%d/task/%d/root%s", os.Getpid(), unix.Gettid(), n.disk())
		return nil
	}))
	clone.mustHost("cp", "-a", source+"/upper", source+"/var-lib", clone.disk())
	clone.mountTree()
	clone.Sync()
	return clone
}

// Sync writes out all that the node has written, so that no power cut can lose it.
func (n *Node) Sync() {
	n.t.Helper()
	if n.opts.XFS {
		n.mustHost("sync", "--file-system", n.disk())
	}
}

// openXFS opens the top of the node's filesystem, and returns its device's folder in sysfs.
// It fails unless that is the loop device of the node's own file.
func (n *Node) openXFS() (top *os.File, sysfs string) {
	n.t.Helper()
	check(n.t, n.ns.do(func() (err error) {
		top, err = os.Open(n.disk())
		return err
	}))
	var stat unix.Stat_t
	check(n.t, unix.Fstat(int(top.Fd()), &stat))
	sysfs = fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	backing, err := os.ReadFile(sysfs + "/loop/backing_file")
	if err != nil || strings.TrimSpace(string(backing)) != n.device() {
		n.t.Fatalf("%s is not on the loop device of %s, but on %q (%v)", n.disk(), n.device(), backing, err)
	}
	return top, sysfs
}

// DiskWrites returns a function that counts the writes that have reached the disk of a node with [Options.XFS].
// What outlasts a power cut changes only with that count, so it times a cut alike on a fast and a slow machine.
func (n *Node) DiskWrites() func() int {
	n.t.Helper()
	top, sysfs := n.openXFS()
	check(n.t, top.Close())
	return func() int {
		const writesCompleted = 4 // the field's place in a block device's stat file
		stat, err := os.ReadFile(sysfs + "/stat")
		check(n.t, err)
		count, err := strconv.Atoi(strings.Fields(string(stat))[writesCompleted])
		check(n.t, err)
		return count
	}
}

// stopXFS makes the filesystem take no more writes, and drop those that it has not yet made.
// It is what "xfs_io -x -c shutdown" does, but through the very descriptor that was checked.
func (n *Node) stopXFS() {
	n.t.Helper()
	const (
		goingDown  = 0x8004587d // XFS_IOC_GOINGDOWN
		noLogFlush = 2          // XFS_FSOP_GOING_FLAGS_NOLOGFLUSH
	)
	top, _ := n.openXFS()
	defer top.Close()
	check(n.t, unix.IoctlSetPointerInt(int(top.Fd()), goingDown, noLogFlush))
}

// remountXFS replays the log of a stopped filesystem, as the next boot would.
func (n *Node) remountXFS() {
	n.t.Helper()
	check(n.t, n.ns.do(func() error { return unix.Unmount(n.disk(), unix.MNT_DETACH) }))
	// The loop device goes with the filesystem's last user. Until then, a mount would get the stopped one again.
	deadline := time.Now().Add(time.Minute)
	for n.mustHost("losetup", "--associated", n.device()) != "" {
		if time.Now().After(deadline) {
			n.t.Fatalf("something still uses %s", n.device())
		}
		time.Sleep(20 * time.Millisecond)
	}
	n.mustHost("mount", "-o", "loop", n.device(), n.disk())
	n.mountTree()
}
