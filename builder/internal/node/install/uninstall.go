//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/kubelet"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Removal is what an uninstall did.
type Removal struct {
	// Baked is false if there was nothing to do.
	Baked, Restarted bool
	Changes          []config.Change
	// Left lists the edits that stay, because someone has changed their key since the bake.
	Left []config.Edit
}

// Uninstall removes the guard, prebake's pins and the kept copy, and undoes the edits of the config. The images stay.
func Uninstall(ctx context.Context, t host.Target, force bool) (Removal, error) {
	out := Removal{Baked: true}
	_, restarted, err := takeAway(ctx, t, func(r *run, listed *state.Observed) (goal state.Goal, err error) {
		if out.Changes, out.Left, err = r.Node.PlanUndo(r.previous.Edits); err != nil {
			return goal, err
		}
		old, err := r.Node.Config.With(out.Changes)
		if err != nil {
			return goal, err
		}
		if host.NeedsRestart(r.Node.Config, old) {
			if err := checkOldConfig(ctx, r, old, listed); err != nil && !force {
				return goal, err
			}
			if !r.Reloadable(ctx) {
				r.warn("containerd runs outside systemd and has not read its old config again: restart it")
			}
		}

		isNeededAtBoot := func(file string) bool {
			return file == distro.PauseArchive && r.Node.Kind.Archive() == distro.ArchiveNeeded
		}
		created := slices.DeleteFunc(slices.Clone(r.previous.Created), isNeededAtBoot)
		return state.Goal{
			Config:      out.Changes,
			RemoveGuard: true,
			RemoveFiles: slices.Concat(created, kubelet.OpenedRecords(r.Root), []string{host.DockershimRule}),
			Unpin:       pinsToReturn(r.previous, listed, old.SandboxImage.Value),
			Pin:         r.previous.Displaced,
		}, nil
	})
	if errors.Is(err, receipt.ErrNotBaked) {
		return Removal{}, nil
	}
	out.Restarted = restarted
	return out, err
}

// checkOldConfig refuses to go back to a config on which pods cannot run, or are not known to run.
func checkOldConfig(ctx context.Context, r *run, old *config.Config, listed *state.Observed) error {
	if old.CRIDisabled.Value != "" {
		return refuseUnderPods(ctx, r, "the old config disables CRI", "drain the node first")
	}
	if file := r.Node.Stale(r.Store.Conn); file != "" && r.Node.Managed(ctx) {
		if err := refuseUnderPods(ctx, r, "containerd would restart onto a change to "+file+" that it has never read", "restart containerd first"); err != nil {
			return err
		}
	}
	if _, found := listed.LookUp(old.SandboxImage.Value); !found {
		return fmt.Errorf("the sandbox image would go back to %q, which this node does not have, so no pod could start without a registry: pull it first, or pass --force", old.SandboxImage.Value)
	}
	return nil
}

func refuseUnderPods(ctx context.Context, r *run, danger, remedy string) error {
	runsPods, err := r.CRI.RunsPods(ctx)
	if err != nil {
		return fmt.Errorf("%s, and pods may be running (%w): %s, or pass --force", danger, err, remedy)
	}
	if runsPods {
		return fmt.Errorf("%s, and pods are running on it: %s, or pass --force", danger, remedy)
	}
	return nil
}
