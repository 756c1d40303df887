//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Reloadable reports whether prebake may restart the daemon to make it read its config again.
func (s *Session) Reloadable(ctx context.Context) bool {
	if !s.Node.Running {
		return true
	}
	return !s.LeaveRunning && s.Node.Managed(ctx)
}

// RestartContainerd restarts the service or the private daemon, and waits for CRI if the config has it on.
// It ignores a cancellation, because stopping half way could leave containerd down.
func (s *Session) RestartContainerd(ctx context.Context) error {
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	if err := s.disconnect(); err != nil {
		return err
	}
	// If containerd.service was started while a private daemon had the store, it has the store now.
	if s.Node.Running || s.Node.ServiceAppeared(ctx) {
		if err := s.Node.Restart(ctx); err != nil {
			return err
		}
		s.Restarted = true
	}
	if err := s.Connect(ctx); err != nil || !s.Node.ServesCRI() {
		return err
	}
	return s.CRI.Await(ctx)
}

// NeedsRestart reports whether an edit changes what the daemon does. An edit of a template alone does not.
func NeedsRestart(before, after *config.Config) bool {
	return before.SandboxImage.Value != after.SandboxImage.Value || before.CRIDisabled.Value != after.CRIDisabled.Value
}

// EditConfig implements [reconcile.Machine].
func (s *Session) EditConfig(ctx context.Context, changes []config.Change) (revert func(context.Context) error, err error) {
	before := s.Node.Config
	after, err := before.With(changes)
	if err != nil {
		return nil, err
	}
	restarts := NeedsRestart(before, after) && s.Reloadable(ctx)
	writeBack := func() error {
		for _, change := range slices.Backward(changes) {
			if err := swap(s.Root, change.File, change.After, change.Before); err != nil {
				return fmt.Errorf("the old config could not be put back: %w", err)
			}
		}
		s.Node.Config = before
		return nil
	}
	revert = func(ctx context.Context) error {
		if err := writeBack(); err != nil || !restarts {
			return err
		}
		return s.RestartContainerd(ctx)
	}

	for _, change := range changes {
		if err := swap(s.Root, change.File, change.Before, change.After); err != nil {
			restarts = false
			return revert, err
		}
	}
	s.Node.Config = after
	if !restarts {
		return revert, nil
	}
	if err = s.restartOnEdit(ctx); err == nil {
		return revert, nil
	}
	if writeBack() != nil {
		return revert, fmt.Errorf("on the edited config, %w", err)
	}
	if restartErr := s.RestartContainerd(ctx); restartErr != nil {
		return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, but: %w", err, restartErr)
	}
	return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, and containerd starts on it", err)
}

func (s *Session) restartOnEdit(ctx context.Context) error {
	if s.Node.Running {
		s.Log.Info("restarting containerd, as its config changed")
	}
	if err := s.RestartContainerd(ctx); err != nil {
		return err
	}
	if other := s.Node.ReadsOtherConfig(); other != "" && s.Config == "" {
		return fmt.Errorf("containerd came back reading %s, as its unit has changed: run this again", other)
	}
	return nil
}

var errChangedMeanwhile = errors.New("someone else has changed it meanwhile, and their edit stays: run this again")

// swap replaces a file's content, unless the file holds neither from nor to. A nil content stands for no file.
func swap(root rootfs.Root, file string, from, to []byte) error {
	current, err := root.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !bytes.Equal(current, from) && !bytes.Equal(current, to) {
		return fmt.Errorf("writing %s: %w", file, errChangedMeanwhile)
	}
	if to == nil {
		_, err = root.Remove(file)
	} else {
		_, err = root.WriteFile(file, to, 0o644)
	}
	return err
}

// Reread loads the config again, as someone may have edited it since the node was inspected.
// It refuses a config that has moved the store, because the staged images would be in the wrong place.
func (n *Node) Reread() error {
	if n.StandIn {
		return nil
	}
	current, err := config.Load(n.Root, n.Config.Path, n.Release)
	if err != nil {
		return ConfigError{err}
	}
	store := func(c *config.Config) [4]string {
		return [4]string{c.Root.Value, c.Address.Value, c.Snapshotter.Value, c.RuntimeSnapshotter.Value}
	}
	if store(current) != store(n.Config) {
		return fmt.Errorf("reading %s: %w", n.Config.Path, errChangedMeanwhile)
	}
	n.Config = current
	return nil
}
