//go:build linux

package guard

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/daemon"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

// The units use nothing that systemd 219, as on AL2, lacks.
const (
	// Service is the guard's unit.
	Service     = "prebake-guard.service"
	serviceFile = "/etc/systemd/system/" + Service
	dropInFile  = "/etc/systemd/system/" + node.Service + ".d/50-prebake.conf"
)

var (
	//go:embed prebake-guard.service
	serviceText string
	//go:embed containerd-dropin.conf
	dropInText string
)

// CheckUnits returns an error if the units could not be written, or the hook could not run.
func CheckUnits(root rootfs.Root) error {
	for _, tool := range []string{"/usr/bin/systemd-cat", "/bin/sh", "/usr/bin/timeout"} {
		if !root.IsProgram(tool) {
			return fmt.Errorf("the guard's start hook needs %s, which this node lacks: install it, or pass --no-guard", tool)
		}
	}
	for _, file := range []string{serviceFile, dropInFile} {
		if err := root.CheckWritable(file); err != nil {
			return fmt.Errorf("%w: mend that, or pass --no-guard", err)
		}
	}
	return nil
}

// Add writes the units, and reports whether that changed them. If containerd.service is running, the guard is then
// seen to run, restarted if the units or its program changed.
func Add(ctx context.Context, n *node.Node, program string) (bool, error) {
	changed := false
	for _, unit := range []struct{ file, text string }{{serviceFile, serviceText}, {dropInFile, dropInText}} {
		wrote, err := n.Root.WriteFile(unit.file, []byte(strings.ReplaceAll(unit.text, DefaultProgram, program)), 0o644)
		if err != nil {
			return changed, err
		}
		changed = changed || wrote
	}
	if !hasHook(n.Root) {
		return changed, fmt.Errorf("the images are baked, but %s: remove the empty ExecStartPost= that systemctl cat containerd shows, or pass --no-guard", noHook)
	}
	if !n.Booted() {
		return changed, nil
	}
	status, err := systemd.StatusOf(ctx, node.Service)
	if err == nil && (changed || status.NeedsReload) {
		err = systemd.Systemctl(ctx, "daemon-reload")
	}
	if err != nil {
		return changed, err
	}
	if !n.Managed(ctx) && !isRunning(ctx, program) {
		return changed, tryService(ctx, program)
	}
	if !changed && isRunning(ctx, program) {
		return false, nil
	}
	return changed, restart(ctx, program)
}

const noHook = "another drop-in of " + node.Service + " cancels the start hook"

func hasHook(root rootfs.Root) bool {
	isOurs := func(command string) bool { return strings.Contains(command, "--start-hook") }
	return slices.ContainsFunc(systemd.Values(root, node.Service, "ExecStartPost"), isOurs)
}

// tryService sees the guard run under its unit, and stops it again, as it has no containerd.service to follow yet.
func tryService(ctx context.Context, program string) error {
	err := restart(ctx, program)
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	if status, _ := systemd.StatusOf(ctx, node.Service); status.PID != 0 { // it has been started meanwhile
		return err
	}
	return errors.Join(err, systemd.Systemctl(ctx, "stop", Service))
}

func restart(ctx context.Context, program string) error {
	since := time.Now()
	_ = systemd.Systemctl(ctx, "reset-failed", Service) // it may never have been loaded
	err := systemd.Systemctl(ctx, "restart", Service)
	if err == nil {
		err = awaitRunning(ctx, program)
	}
	if err == nil {
		return nil
	}
	words := daemon.LastWords(systemd.Journal(ctx, Service, since))
	return fmt.Errorf("the images are baked, but the guard does not run: %w: see systemctl status %s\n%s", err, Service, words)
}

// awaitRunning waits until the service's process is the program, and has stayed so for a moment.
// systemd calls a service active as soon as it has forked.
func awaitRunning(ctx context.Context, program string) error {
	const moment = 100 * time.Millisecond
	deadline := time.Now().Add(time.Minute)
	seen := 0
	for {
		status, err := systemd.StatusOf(ctx, Service)
		switch {
		case err != nil:
			return err
		case status.Active != "active":
			return fmt.Errorf("%s is %s (%s)", Service, status.Active, status.Sub)
		case isProcessOf(status.PID, program) && status.PID == seen:
			return nil
		case isProcessOf(status.PID, program):
			seen = status.PID
		case time.Now().After(deadline):
			return errors.New("its unit has not started " + program)
		}
		if err := containerd.Sleep(ctx, moment); err != nil {
			return err
		}
	}
}

func isRunning(ctx context.Context, program string) bool {
	status, err := systemd.StatusOf(ctx, Service)
	return err == nil && isProcessOf(status.PID, program)
}

func isProcessOf(pid int, program string) bool {
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		return false
	}
	installed, err := os.Stat(program)
	return err == nil && os.SameFile(running, installed)
}

// Remove stops the guard and removes its units, and reports whether there were any.
func Remove(ctx context.Context, n *node.Node) (bool, error) {
	if !n.Root.Exists(serviceFile) && !n.Root.Exists(dropInFile) {
		return false, nil
	}
	if n.Booted() {
		_ = systemd.Systemctl(ctx, "stop", Service) // it may never have been loaded
	}
	for _, name := range []string{dropInFile, serviceFile} {
		if _, err := n.Root.Remove(name); err != nil {
			return true, err
		}
	}
	_, _ = n.Root.Remove(path.Dir(dropInFile)) // if it holds nothing else
	if !n.Booted() {
		return true, nil
	}
	return true, systemd.Systemctl(ctx, "daemon-reload")
}

// Trouble is what keeps an installed guard from working.
type Trouble struct {
	Evidence string
	// Stopped means that its parts are there, so that starting the service may be enough.
	Stopped bool
}

// Check returns the guard's trouble, or nil.
func Check(ctx context.Context, n *node.Node, program string) *Trouble {
	runner := runnerOf(n.Root, program)
	for _, name := range []string{program, runner, dropInFile, serviceFile} {
		if !n.Root.Exists(name) {
			return &Trouble{Evidence: name + " is missing"}
		}
	}
	for _, name := range []string{program, runner} {
		if !n.Root.IsProgram(name) {
			return &Trouble{Evidence: name + " is not executable"}
		}
	}
	if _, err := n.Root.Output(ctx, runner, "--help"); err != nil {
		return &Trouble{Evidence: fmt.Sprintf("%s cannot run (%v)", runner, err)}
	}
	if !hasHook(n.Root) {
		return &Trouble{Evidence: noHook}
	}
	if !n.Managed(ctx) {
		return nil
	}
	status, err := systemd.StatusOf(ctx, Service)
	if err != nil {
		return &Trouble{Evidence: err.Error(), Stopped: true}
	}
	if status.Active != "active" {
		return &Trouble{Evidence: Service + " is " + status.Active, Stopped: true}
	}
	return nil
}

// runnerOf returns the program that the node's units run: prebake itself, or the small one beside it.
func runnerOf(root rootfs.Root, program string) string {
	unit, err := root.ReadFile(serviceFile)
	if err == nil && strings.Contains(string(unit), "="+SmallProgram(program)+" ") {
		return SmallProgram(program)
	}
	return program
}
