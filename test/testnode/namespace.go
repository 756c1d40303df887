//go:build linux

package testnode

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// namespace is a thread with network and mount namespaces of its own. What it starts inherits them.
type namespace chan func()

func newNamespace(t TB) namespace {
	t.Helper()
	ns := make(namespace)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self describes it. Hold it while another takes over.
			done := make(chan struct{})
			go func() { runtime.LockOSThread(); close(done); ns.serve() }()
			<-done
			runtime.UnlockOSThread()
			return
		}
		ns.serve()
	}()
	t.Cleanup(func() { close(ns) })
	check(t, ns.do(isolate))
	return ns
}

func (ns namespace) serve() {
	for f := range ns {
		f()
	}
}

// do runs f on the namespace's thread.
func (ns namespace) do(f func() error) error {
	done := make(chan error)
	ns <- func() { done <- f() }
	return <-done
}

func isolate() error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making namespaces: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	// Drop the host's mounts under /run from this namespace. A test would take them for mounts that prebake has left.
	if err := detachMountsUnder("/run"); err != nil {
		return err
	}
	// systemd-nspawn keeps locks in /run, and must not find the host's systemd there.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}

// detachMountsUnder unmounts dir and all that is mounted below it, in the calling thread's private namespace.
func detachMountsUnder(dir string) error {
	table, err := os.Open("/proc/thread-self/mountinfo")
	if err != nil {
		return err
	}
	defer table.Close()
	mounts, err := mountinfo.GetMountsFromReader(table, mountinfo.PrefixFilter(dir))
	for _, mount := range slices.Backward(mounts) {
		_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH) // it may have gone with a mount above it
	}
	return err
}
