//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
)

// Reloadable reports whether we can make the daemon read its config again.
func (s *Session) Reloadable(ctx context.Context) bool {
	if !s.Node.Running {
		return true
	}
	return !s.LeaveRunning && s.Node.Managed(ctx)
}

// Reload restarts the daemon, be it the service or a private one, and waits for CRI if the config has it on.
// A cancellation waits, as stopping half way could leave containerd down.
func (s *Session) Reload(ctx context.Context) error {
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
	}
	if err := s.Connect(ctx); err != nil || !s.Node.ServesCRI() {
		return err
	}
	return s.CRI.Await(ctx)
}

// ErrConfigStays means that an edit could not be taken back, so that whatever it names must stay too.
var ErrConfigStays = errors.New("the old config could not be put back")

// ConfigChange is a change of the config files that can be taken back.
type ConfigChange struct {
	// Matters is whether it changes what the daemon does, and is not of templates only.
	Matters bool
	// Reloaded is whether the daemon was restarted for it.
	Reloaded bool

	session *Session
	changes []config.Change
	before  *config.Config
}

// Matters reports whether our edits, which may be of templates only, change what the daemon would do.
func Matters(before, after *config.Config) bool {
	return before.SandboxImage.Value != after.SandboxImage.Value || before.CRIDisabled.Value != after.CRIDisabled.Value
}

// ChangeConfig writes changes and has the daemon use them. If it will not, all is put back as it was.
func (s *Session) ChangeConfig(ctx context.Context, changes []config.Change) (*ConfigChange, error) {
	after, err := s.Node.Config.With(changes)
	if err != nil {
		return nil, err
	}
	c := &ConfigChange{Matters: Matters(s.Node.Config, after), session: s, changes: changes, before: s.Node.Config}
	c.Reloaded = c.Matters && s.Reloadable(ctx)
	if err := Apply(s.Root, changes); err != nil {
		return nil, errors.Join(err, c.writeBack())
	}
	s.Node.Config = after
	if !c.Reloaded {
		return c, nil
	}
	if s.Node.Running {
		s.Log.Info("restarting containerd, as its config changed")
	}
	err = s.Reload(ctx)
	if other := s.Node.ReadsOtherConfig(); err == nil && other != "" && s.Config == "" {
		err = fmt.Errorf("containerd came back reading %s, as its unit has changed: run this again", other)
	}
	if err == nil {
		return c, nil
	}
	revertErr := c.Revert(ctx)
	switch {
	case errors.Is(revertErr, ErrConfigStays):
		return nil, fmt.Errorf("on the edited config, %w\n%w", err, revertErr)
	case revertErr != nil:
		return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, but: %w", err, revertErr)
	}
	return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, and containerd starts on it", err)
}

func (c *ConfigChange) writeBack() error {
	if err := Revert(c.session.Root, c.changes); err != nil {
		return fmt.Errorf("%w: %w", ErrConfigStays, err)
	}
	return nil
}

// Revert takes the change back, and has the daemon use the old config.
func (c *ConfigChange) Revert(ctx context.Context) error {
	if err := c.writeBack(); err != nil {
		return err
	}
	c.session.Node.Config = c.before
	if !c.Reloaded {
		return nil
	}
	return c.session.Reload(ctx)
}

// Reread loads the config again, as someone may have edited it since the node was inspected.
// It refuses one that has moved the store, as what was staged there would be of no use.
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
		return fmt.Errorf("reading %s: %w", n.Config.Path, ErrChangedMeanwhile)
	}
	n.Config = current
	return nil
}
