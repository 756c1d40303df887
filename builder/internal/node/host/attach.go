//go:build linux

package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

// Attach opens the node for a repair, and connects if containerd is running.
//
// The guard is frozen in a machine image, and outlives the containerd that it was baked with. So it takes the root and
// the snapshotters from the running daemon, and works even if the config file cannot be understood. It relies on the
// file only if no daemon runs, or if CRI does not answer within patience.
func (t Target) Attach(ctx context.Context, patience time.Duration) (*Session, error) {
	s, fileErr := t.Open(ctx)
	if fileErr != nil || !s.Node.Running {
		address, pid := t.findListener(ctx)
		if address == "" {
			return s, fileErr
		}
		if fileErr != nil {
			running, _ := processCommand(pid)
			s = &Session{Target: t, Node: &Node{Root: t.Root, Config: &config.Config{Path: cmp.Or(t.Config, running.config, defaultConfig)}}}
		}
		s.Node.Address, s.Node.Running, s.Node.pid = address, true, pid
	}
	if err := s.Connect(ctx); err != nil {
		return nil, err
	}

	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	settings, err := s.CRI.Settings(asking)
	if err != nil && fileErr != nil {
		return nil, errors.Join(fileErr, err, s.Close(ctx))
	}
	if err == nil {
		n := s.Node
		n.DataRoot, n.State, s.Store.DataRoot = settings.Root, settings.State, settings.Root
		n.Config.Snapshotter = config.Setting{Value: settings.Snapshotter}
		n.Config.RuntimeSnapshotter = config.Setting{Value: settings.DefaultRuntime.Snapshotter}
		n.Config.RuntimeSnapshotters, n.Config.CRIDisabled = settings.RuntimeSnapshotters, config.Setting{}
	}
	return s, nil
}

// findListener returns the socket and the process of the running containerd, without reading its config.
// The address is empty if none was found.
func (t Target) findListener(ctx context.Context) (address string, pid int) {
	if t.Root != rootfs.Host {
		return "", 0
	}
	address = trimScheme(t.Address)
	if address == "" && systemd.Booted(t.Root) {
		address = socketOf(daemonAmong(servicePID(ctx)))
	}
	if address == "" && t.Config == "" {
		address = defaultAddress
	}
	pid, err := containerd.Listener(ctx, address)
	if err != nil {
		return "", 0
	}
	running, _ := processCommand(pid)
	if isAnother := t.Address == "" && t.Config != "" && t.Config != cmp.Or(running.config, defaultConfig); isAnother {
		return "", 0
	}
	return address, pid
}

// socketOf returns the API socket of a containerd process, or "". By default containerd also listens at the same path
// with ".ttrpc" added, which tells that socket from its others.
// https://github.com/containerd/containerd/blob/main/docs/man/containerd-config.toml.5.md
func socketOf(pid int) string {
	proc := fmt.Sprintf("/proc/%d/", pid)
	open := map[string]bool{}
	for _, fd := range rootfs.Host.List(proc + "fd") {
		link, _ := os.Readlink(proc + "fd/" + fd)
		open[link] = true
	}
	table, _ := os.ReadFile(proc + "net/unix")
	for line := range strings.Lines(string(table)) {
		const inodeField, pathField = 6, 7
		fields := strings.Fields(line)
		if len(fields) <= pathField || !open["socket:["+fields[inodeField]+"]"] {
			continue
		}
		if address, found := strings.CutSuffix(strings.Join(fields[pathField:], " "), ".ttrpc"); found {
			return address
		}
	}
	return ""
}
