//go:build linux

// Package node knows a node's files: its flavour, how it runs containerd, and the systemd units that we add.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const defaultConfig = "/etc/containerd/config.toml"

// Options are what the user says of a node. What is empty is found out.
type Options struct {
	Root            rootfs.Root
	Config, Address string
	Flavor          Flavor
}

// Node is a node as it is at one moment. Paths are as the node sees them.
type Node struct {
	Root    rootfs.Root
	Flavor  Flavor
	Binary  string
	Release config.Release
	Config  *config.Config
	// Address, DataRoot and State are the config's, unless the daemon's flags beat it.
	Address, DataRoot, State string
	// Running is whether something listens at Address.
	Running bool
	// StandIn, if not nil, is the text behind Config: the real file will only be written at boot.
	StandIn []byte

	pid int
}

// ConfigError means that containerd's config cannot be read, or that the daemon would refuse it.
type ConfigError struct{ error }

func (e ConfigError) Unwrap() error { return e.error }

// NewRoot returns the root for a mounted tree, or for this machine if dir is "".
func NewRoot(dir string) (rootfs.Root, error) {
	if dir == "" {
		return rootfs.Host, nil
	}
	abs, err := filepath.Abs(dir)
	if err == nil {
		abs, err = filepath.EvalSymlinks(abs)
	}
	if err != nil {
		return "", fmt.Errorf("opening the tree %q: %w", dir, err)
	}
	if root := rootfs.Root(abs); root.Exists("/etc") {
		return root, nil
	}
	return "", fmt.Errorf("%q has no /etc, so it is not a machine's root: mount the root volume there", dir)
}

// Inspect finds out how the node runs containerd: from the process if there is one, else from its unit.
func Inspect(ctx context.Context, opts Options) (*Node, error) {
	n := &Node{Root: opts.Root, Flavor: opts.Flavor}
	var err error
	if n.Flavor == "" {
		if n.Flavor, err = Detect(n.Root); err != nil {
			return nil, err
		}
	}
	// A user's paths are relative to where they stand; a tree's, to its top.
	for _, name := range []*string{&opts.Config, &opts.Address} {
		if *name, err = Absolute(n.Root, *name); err != nil {
			return nil, err
		}
	}

	command, pid := n.findCommand(ctx, opts)
	if err := n.load(ctx, command, opts); err != nil {
		return nil, err
	}
	if n.Root == rootfs.Host {
		n.pid, err = containerd.Listener(ctx, n.Address)
		if n.Running = err == nil; err != nil && !errors.Is(err, containerd.ErrNotRunning) {
			return nil, fmt.Errorf("reaching containerd: %w", err)
		}
		if running, ok := processCommand(n.pid); ok && n.pid != pid { // the config led to another daemon
			if err := n.load(ctx, running, opts); err != nil {
				return nil, err
			}
		}
	}
	if n.AwaitsNodeadm() && !n.Running && opts.Config == "" {
		return n, n.useNodeadmStandIn(command, opts)
	}
	return n, nil
}

// findCommand returns containerd's command line, and the process that it was read from, if any.
func (n *Node) findCommand(ctx context.Context, opts Options) (command, int) {
	fits := func(c command) bool { return opts.Config == "" || cmp.Or(c.config, defaultConfig) == opts.Config }
	unit := unitCommand(n.Root)
	if n.Root == rootfs.Host {
		pid, _ := containerd.Listener(ctx, cmp.Or(opts.Address, unit.address, "/run/containerd/containerd.sock"))
		if pid == 0 && opts.Address == "" && n.Booted() {
			pid = servicePID(ctx)
		}
		if running, ok := processCommand(pid); ok && (opts.Address != "" || fits(running)) {
			return running, pid
		}
	}
	if !fits(unit) {
		return command{binary: unit.binary}, 0
	}
	return unit, 0
}

// Absolute resolves a path that the user gave. An empty one stays empty.
func Absolute(root rootfs.Root, name string) (string, error) {
	if name = trimScheme(name); name == "" {
		return "", nil
	} else if root != rootfs.Host {
		return path.Join("/", name), nil
	}
	return filepath.Abs(name)
}

func (n *Node) load(ctx context.Context, command command, opts Options) (err error) {
	if n.Binary = cmp.Or(command.binary, LookPath(n.Root, "containerd")); n.Binary == "" {
		return errors.New("containerd is not installed on this node: run prebake after the step that installs it")
	}
	if n.Release, err = release(ctx, n.Root, cmp.Or(command.image, n.Binary)); err != nil {
		return err
	}
	config, err := config.Load(n.Root, cmp.Or(opts.Config, command.config, defaultConfig), n.Release)
	if err != nil {
		return ConfigError{err}
	}
	n.setConfig(config, command, opts)
	return nil
}

func (n *Node) setConfig(config *config.Config, command command, opts Options) {
	n.Config = config
	n.Address = path.Join("/", cmp.Or(opts.Address, command.address, trimScheme(config.Address.Value)))
	n.DataRoot = path.Join("/", cmp.Or(command.root, config.Root.Value))
	n.State = path.Join("/", cmp.Or(command.state, config.State.Value))
}

// Snapshotter is the one that pods of the default runtime use.
func (n *Node) Snapshotter() string {
	return cmp.Or(n.Config.RuntimeSnapshotter.Value, n.Config.Snapshotter.Value)
}

// Stale returns a config file that changed after the daemon started, or "".
func (n *Node) Stale(c *containerd.Client) string {
	started := c.Started()
	for _, file := range n.Config.Files {
		if info, err := n.Root.Stat(file); err == nil && !started.IsZero() && info.ModTime().After(started) && info.ModTime().Before(time.Now()) {
			return file
		}
	}
	return ""
}

// CanPin reports whether CRI reports pins, which is what makes kubelet respect them.
func (n *Node) CanPin() bool { return n.since(22, 3) }

// SeesLabelChanges reports whether CRI notices a new pin on an existing name without a restart.
func (n *Node) SeesLabelChanges() bool { return n.since(25, 10) }

// since reports whether containerd has what arrived in these patch releases of 1.6 and 1.7.
func (n *Node) since(patch16, patch17 int) bool {
	return n.Release.AtLeast(1, 7, patch17) || n.Release.AtLeast(1, 6, patch16) && !n.Release.AtLeast(1, 7, 0)
}

// Connect returns a client of the running containerd, or else of a private one on the same store.
// For the latter the caller must hold the install lock alone.
func (n *Node) Connect(ctx context.Context) (*containerd.Client, error) {
	if n.Running {
		return containerd.Connect(ctx, n.Address)
	}
	return containerd.Start(ctx, containerd.Launch{
		Root: n.Root, Binary: n.Binary, Config: n.Config.Path, Instead: n.StandIn, DataRoot: n.DataRoot, State: n.State,
	})
}
