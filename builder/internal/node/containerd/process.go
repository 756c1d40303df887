//go:build linux

package containerd

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Fields of procStat.
const (
	statState     = 0
	statStartTime = 19
)

// procStat returns the fields of /proc/PID/stat that follow the program's name.
func procStat(pid string) []string {
	data, _ := os.ReadFile("/proc/" + pid + "/stat")
	stat := string(data)
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

func alive(pid int) bool {
	stat := procStat(strconv.Itoa(pid))
	return len(stat) > statState && stat[statState] != "Z"
}

// processIdentity returns a text that no other process has, in this boot or another.
func processIdentity(pid string) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	started := ""
	if stat := procStat(pid); len(stat) > statStartTime {
		started = stat[statStartTime]
	}
	return pid + " " + started + " " + strings.TrimSpace(string(boot))
}

func ownIdentity() string { return processIdentity(strconv.Itoa(os.Getpid())) }

// gone reports whether the process with this identity has ended.
func gone(identity string) bool {
	pid, _, _ := strings.Cut(identity, " ")
	return processIdentity(pid) != identity
}

// Started returns when the daemon started, or the zero time if that cannot be seen from here.
func (c *Client) Started() time.Time {
	stat := procStat(strconv.Itoa(c.pid))
	var uptime unix.Timespec
	if len(stat) <= statStartTime || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	const tick = 10 * time.Millisecond // USER_HZ, on every architecture that containerd has
	ticks, _ := strconv.ParseInt(stat[statStartTime], 10, 64)
	return time.Now().Add(time.Duration(ticks+1)*tick - time.Duration(uptime.Nano()))
}

// onOwnThread runs f on a thread that ends with it, and that has the umask which systemd gives containerd.
// With a hardened login's 077, folders that a layer only implies would be closed to its containers.
func onOwnThread(f func() error) error {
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
