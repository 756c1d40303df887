package systemd

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Booted reports whether a node is this machine, and its own systemd runs it.
func Booted(root rootfs.Root) bool {
	return root == rootfs.Host && root.Exists("/run/systemd/system") && !InChroot()
}

// InChroot reports whether this process has another root than the first process.
func InChroot() bool {
	ours, err := os.Stat("/")
	if err != nil {
		return false
	}
	inits, err := os.Stat("/proc/1/root")
	return err == nil && !os.SameFile(ours, inits)
}

// Systemctl runs that program.
func Systemctl(ctx context.Context, args ...string) error {
	_, err := systemctl(ctx, args...)
	return err
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	out, err := rootfs.Host.Output(ctx, rootfs.Host.LookPath("systemctl"), args...)
	if err != nil {
		return out, fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return out, nil
}

// Status is how a unit stands.
type Status struct {
	// Active and Sub are systemd's ActiveState and SubState.
	Active, Sub string
	// Result says how its last run ended, such as "success" or "exit-code".
	Result      string
	PID         int
	NeedsReload bool
	// Enabled means that every boot starts the unit.
	Enabled bool
}

// Starting reports whether the unit's start has begun and not yet ended.
func (s Status) Starting() bool {
	return strings.HasPrefix(s.Sub, "start")
}

// Failed reports whether the unit has given up, or waits to try again after a failure.
func (s Status) Failed() bool {
	if s.Active == "failed" {
		return true
	}
	return strings.HasPrefix(s.Sub, "auto-restart") && s.Result != "success"
}

// StatusOf asks the running systemd about a unit.
func StatusOf(ctx context.Context, unit string) (Status, error) {
	out, err := systemctl(ctx, "show", "--property=ActiveState,SubState,Result,MainPID,NeedDaemonReload,UnitFileState", unit)
	if err != nil {
		return Status{}, err
	}
	properties := map[string]string{}
	for _, a := range assignments(out) {
		properties[a.key] = a.value
	}
	pid, _ := strconv.Atoi(properties["MainPID"])
	return Status{
		Active:      properties["ActiveState"],
		Sub:         properties["SubState"],
		Result:      properties["Result"],
		PID:         pid,
		NeedsReload: properties["NeedDaemonReload"] == "yes",
		Enabled:     strings.HasPrefix(properties["UnitFileState"], "enabled"),
	}, nil
}

// Journal returns what a unit's processes have logged since a time, or "" if that is not to be had.
func Journal(ctx context.Context, unit string, since time.Time) string {
	journalctl := rootfs.Host.LookPath("journalctl")
	_, _ = rootfs.Host.Output(ctx, journalctl, "--sync")
	log, _ := rootfs.Host.Output(ctx, journalctl, "--no-pager", "--output=cat", "--since="+since.Format(time.DateTime), "_SYSTEMD_UNIT="+unit)
	return log
}
