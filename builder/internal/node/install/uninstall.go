//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Removal is what an uninstall did.
type Removal struct {
	// Baked is false if there was nothing to do.
	Baked, Restarted bool
	Changes          []config.Change
	// Left are our edits whose key someone has changed since.
	Left []config.Edit
}

// Uninstall removes the guard, our pins and the kept copy, and undoes our edits. The images stay.
func Uninstall(ctx context.Context, t node.Target, force bool) (Removal, error) {
	var out Removal
	err := withBaked(ctx, t, func(s *node.Session, r *receipt.Receipt) error {
		var err error
		out, err = undoEdits(ctx, s, r, force)
		if err != nil {
			return err
		}
		if _, err := guard.Remove(ctx, s.Node); err != nil {
			return err
		}
		if err := returnPins(ctx, s, r); err != nil {
			return err
		}
		return removeFiles(s, r)
	})
	if errors.Is(err, receipt.ErrNotBaked) {
		return Removal{}, nil
	}
	return out, err
}

func undoEdits(ctx context.Context, s *node.Session, r *receipt.Receipt, force bool) (Removal, error) {
	changes, left, err := config.Undo(s.Root, r.Edits)
	if err != nil {
		return Removal{}, err
	}
	changes, err = node.UndoAdditions(s.Root, changes)
	if err != nil {
		return Removal{}, err
	}
	if !force {
		if err := checkFallback(ctx, s, changes); err != nil {
			return Removal{}, err
		}
	}
	change, err := s.ChangeConfig(ctx, changes)
	if err != nil {
		return Removal{}, err
	}
	if change.Matters && !change.Reloaded {
		s.Log.Warn("containerd runs outside systemd and has not read its old config again: restart it")
	}
	return Removal{Baked: true, Restarted: change.Reloaded && s.Node.Running, Changes: changes, Left: left}, nil
}

// checkFallback refuses to go back to a config on which pods cannot run, or are not known to.
func checkFallback(ctx context.Context, s *node.Session, changes []config.Change) error {
	after, err := s.Node.Config.With(changes)
	if err != nil || !node.Matters(s.Node.Config, after) {
		return err
	}
	if after.CRIDisabled.Value != "" {
		return refuseUnderPods(ctx, s, "the old config disables CRI", "drain the node first")
	}
	if file := s.Node.Stale(s.Store.Conn); file != "" && s.Node.Managed(ctx) {
		if err := refuseUnderPods(ctx, s, "containerd would restart onto a change to "+file+" that it has never read", "restart containerd first"); err != nil {
			return err
		}
	}
	listed, err := list(ctx, s)
	if err != nil {
		return err
	}
	if _, found := listed.LookUp(after.SandboxImage.Value); !found {
		return fmt.Errorf("the sandbox image would go back to %q, which this node does not have, so no pod could start without a registry: pull it first, or pass --force", after.SandboxImage.Value)
	}
	return nil
}

func refuseUnderPods(ctx context.Context, s *node.Session, danger, remedy string) error {
	runsPods, err := s.CRI.RunsPods(ctx)
	if err != nil {
		return fmt.Errorf("%s, and pods may be running (%w): %s, or pass --force", danger, err, remedy)
	}
	if runsPods {
		return fmt.Errorf("%s, and pods are running on it: %s, or pass --force", danger, remedy)
	}
	return nil
}

// returnPins leaves the pins as we found them, except that whatever is now the sandbox image keeps its own.
func returnPins(ctx context.Context, s *node.Session, r *receipt.Receipt) error {
	listed, err := list(ctx, s)
	if err != nil {
		return err
	}
	pins := ourPins(r)
	if pause := r.Pause(); pause != nil && len(pause.PinnedByOthers) == 0 { // containerd's own, which it set for our sake
		pins = append(pins, receipt.Pin{Name: pause.ID().String(), ID: pause.ID()})
	}
	if sandbox, found := listed.LookUp(s.Node.Config.SandboxImage.Value); found {
		pins = slices.DeleteFunc(pins, func(pin receipt.Pin) bool { return pin.ID == sandbox.ID })
	}
	return errors.Join(setPins(ctx, s, pins, ""), setPins(ctx, s, r.Displaced, state.PinValue))
}

// removeFiles takes the receipt last, so that an uninstall that is cut short can be run again.
// The rest of our folder goes with the run lock.
func removeFiles(s *node.Session, r *receipt.Receipt) error {
	if _, err := s.Node.RemoveDockershim(); err != nil {
		return err
	}
	for _, name := range r.Created {
		if name == distro.PauseArchive && s.Node.Kind.Archive() == distro.ArchiveNeeded {
			continue
		}
		if _, err := s.Root.Remove(name); err != nil {
			return err
		}
	}
	if err := pruneKept(s, nil); err != nil {
		return err
	}
	return receipt.Remove(s.Root)
}
