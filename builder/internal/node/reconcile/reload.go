//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
)

// reloadable reports whether we can make the daemon read its config again.
func (s *session) reloadable(ctx context.Context) bool {
	return !s.node.Running || !s.leaveRunning && s.node.Managed(ctx)
}

// reload restarts the daemon, be it the service or a private one, and waits for CRI if the config has it on.
func (s *session) reload(ctx context.Context) error {
	if err := s.disconnect(); err != nil {
		return err
	}
	// If containerd.service was started while a private daemon had the store, it has the store now.
	if s.node.Running || s.node.ServiceAppeared(ctx) {
		if err := s.node.Restart(ctx); err != nil {
			return err
		}
	}
	if err := s.connect(ctx); err != nil || s.node.Config.CRIDisabled.Value != "" {
		return err
	}
	return s.client.AwaitCRI(ctx)
}

// configChange is a change of the config files that can be taken back.
type configChange struct {
	*session
	changes []config.Change
	// restart is whether the daemon must, and can, be restarted for it.
	restart bool
	before  *config.Config
}

// changeConfig writes changes and has the daemon use them. If it will not, all is put back as it was.
func (s *session) changeConfig(ctx context.Context, changes []config.Change) (*configChange, error) {
	after, err := s.node.Config.With(changes)
	if err != nil {
		return nil, err
	}
	c := &configChange{session: s, changes: changes, before: s.node.Config}
	c.restart = matters(c.before, after) && s.reloadable(ctx)
	// From here a cancellation waits: stopping half way could leave containerd down.
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	if err := node.Apply(s.Root, changes, false); err != nil {
		return nil, errors.Join(err, c.writeBack())
	}
	s.node.Config = after
	if !c.restart {
		return c, nil
	}
	if s.node.Running {
		s.Log.Info("restarting containerd, as its config changed")
	}
	if err := s.reload(ctx); err != nil {
		if revertErr := c.revert(ctx); errors.Is(revertErr, errConfigStays) {
			return nil, fmt.Errorf("on the edited config, %w\n%w", err, revertErr)
		} else if revertErr != nil {
			return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, but: %w", err, revertErr)
		}
		return nil, fmt.Errorf("on the edited config, %w\nthe old config is back, and containerd starts on it", err)
	}
	return c, nil
}

// matters reports whether our edits, which may be of templates only, change what the daemon would do.
func matters(before, after *config.Config) bool {
	return before.SandboxImage.Value != after.SandboxImage.Value || before.CRIDisabled.Value != after.CRIDisabled.Value
}

// errConfigStays means that whatever the edited config names must stay too.
var errConfigStays = errors.New("the old config could not be put back")

func (c *configChange) writeBack() error {
	if err := node.Apply(c.Root, c.changes, true); err != nil {
		return fmt.Errorf("%w: %w", errConfigStays, err)
	}
	return nil
}

func (c *configChange) revert(ctx context.Context) error {
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	if err := c.writeBack(); err != nil {
		return err
	}
	if c.node.Config = c.before; !c.restart {
		return nil
	}
	return c.reload(ctx)
}
