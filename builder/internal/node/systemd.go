//go:build linux

package node

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Booted reports whether the node is this machine, and its own systemd runs it.
func (n *Node) Booted() bool {
	return n.Root == rootfs.Host && n.Root.Exists("/run/systemd/system") && !inChroot()
}

func inChroot() bool {
	ours, err := os.Stat("/")
	inits, initErr := os.Stat("/proc/1/root")
	return err == nil && initErr == nil && !os.SameFile(ours, inits)
}

// WhyNoSandbox says why no sandbox can start here, however sound the node, or returns "".
func (n *Node) WhyNoSandbox() string {
	cgroups, _ := os.ReadDir("/sys/fs/cgroup")
	switch {
	case n.Root != rootfs.Host:
		return "the tree is not booted"
	case n.Running && n.pid == 0: // it lives outside our container, so what we see says nothing of it
		return ""
	case inChroot():
		return "this is a chroot"
	case len(cgroups) == 0:
		return "no cgroups are mounted"
	case n.Config.SystemdCgroup && !n.Booted():
		return "the config has SystemdCgroup = true, and systemd is not running"
	}
	return ""
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	out, err := output(ctx, rootfs.Host, LookPath(rootfs.Host, "systemctl"), args...)
	if err != nil {
		return out, fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return out, nil
}

// property does without --value, which systemd 219 lacks.
func property(ctx context.Context, unit, name string) string {
	out, _ := systemctl(ctx, "show", "--property="+name, unit)
	return strings.TrimPrefix(out, name+"=")
}

func servicePID(ctx context.Context) int {
	pid, _ := strconv.Atoi(property(ctx, service, "MainPID"))
	return pid
}

// Managed reports whether the running containerd is containerd.service, which we can restart.
func (n *Node) Managed(ctx context.Context) bool {
	if !n.Running || n.pid == 0 || !n.Booted() {
		return false
	}
	cgroup, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", n.pid))
	return strings.Contains(string(cgroup), "/"+service+"\n") || servicePID(ctx) == n.pid
}

// AwaitServiceStart waits while containerd.service is starting, as it may be just after boot.
// A private daemon would take its store from under it.
func AwaitServiceStart(ctx context.Context, root rootfs.Root) {
	if !(&Node{Root: root}).Booted() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for strings.HasPrefix(property(ctx, service, "SubState"), "start") {
		if containerd.Sleep(ctx, 200*time.Millisecond) != nil {
			return
		}
	}
}

// ServiceAppeared reports whether containerd.service has been started since the node was inspected, and notes it.
func (n *Node) ServiceAppeared(ctx context.Context) bool {
	if !n.Booted() || servicePID(ctx) == 0 {
		return false
	}
	AwaitServiceStart(ctx, n.Root)
	_, err := containerd.Listener(ctx, n.Address) // else it is another containerd than the one that we were pointed at
	n.Running = err == nil
	return n.Running
}

// Restart restarts containerd.service. If that fails, the error has the daemon's own words.
func (n *Node) Restart(ctx context.Context) error {
	_, _ = systemctl(ctx, "reset-failed", service) // else a few restarts in a row hit the start limit
	since := time.Now()
	_, err := systemctl(ctx, "restart", service)
	// Only a unit of Type=notify is ready when systemctl returns.
	for deadline := time.Now().Add(time.Minute); err == nil; {
		if n.pid, err = containerd.Listener(ctx, n.Address); err == nil {
			return nil
		}
		if time.Now().Before(deadline) && servicePID(ctx) != 0 {
			err = containerd.Sleep(ctx, 20*time.Millisecond)
		}
	}
	journalctl := LookPath(n.Root, "journalctl")
	_, _ = output(ctx, n.Root, journalctl, "--sync")
	log, _ := output(ctx, n.Root, journalctl, "--no-pager", "--output=cat", "--since="+since.Format(time.DateTime), "_SYSTEMD_UNIT="+service)
	if words := containerd.LastWords(log); words != "" {
		return fmt.Errorf("containerd did not start: %s", words)
	}
	return fmt.Errorf("containerd did not start: %w", err)
}
