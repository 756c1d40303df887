package rootfs

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// OnOwnThread runs f on a thread that ends with it, and that has the umask which systemd gives containerd.
// With a hardened login's 077, folders that a layer only implies would be closed to its containers.
func OnOwnThread(f func() error) error {
	done := make(chan error)
	var run func(handedOver chan struct{})
	run = func(handedOver chan struct{}) {
		runtime.LockOSThread()
		close(handedOver)
		if unix.Gettid() == unix.Getpid() { // the main thread never ends, so it must stay as it is
			next := make(chan struct{})
			go run(next)
			<-next
			runtime.UnlockOSThread()
			return
		}
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- fmt.Errorf("giving a thread its own umask: %w", err)
			return
		}
		unix.Umask(0o022)
		done <- f()
	}
	go run(make(chan struct{}))
	return <-done
}
