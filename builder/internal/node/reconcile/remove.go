//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// Forget stops guarding and pinning the images with these names, and frees their kept copy.
// It returns them. If any name is unknown, it changes nothing.
func Forget(ctx context.Context, t Target, names []string) (forgotten []receipt.Image, err error) {
	err = t.withReceipt(ctx, func(s *session, r *receipt.Receipt) error {
		var unknown error
		doomed := map[int]bool{}
		for _, name := range names {
			normal, _ := image.NormalizeName(name)
			i := slices.IndexFunc(r.Images, func(image receipt.Image) bool {
				return slices.Contains(image.Names, normal) || image.Source == name || image.ID().String() == name
			})
			if doomed[i] = true; i < 0 {
				unknown = errors.Join(unknown, fmt.Errorf("%q is not a baked image: %s lists them", name, receipt.File))
			}
		}
		if unknown != nil {
			return unknown
		}
		earlier, remaining := slices.Clone(r.Retiring), []receipt.Image{}
		for i, image := range r.Images {
			if !doomed[i] {
				remaining = append(remaining, image)
				continue
			}
			forgotten, r.Retiring = append(forgotten, image), append(r.Retiring, image.OurPins()...)
			if image.Pause {
				t.Log.Warn("the pause image is no longer guarded: if it is deleted, no pod can start")
			}
		}
		r.Images = remaining
		if _, err := r.Save(t.Root); err != nil {
			return err
		}
		_, err := s.retire(ctx, r, earlier)
		return err
	})
	return forgotten, err
}

// Removal is what an uninstall did.
type Removal struct {
	// Baked is false if there was nothing to do.
	Baked, Restarted bool
	Changes          []config.Change
	// Left are our edits whose key someone has changed since.
	Left []config.Edit
}

// Uninstall removes the guard, our pins and the kept copy, and undoes our edits. The images stay.
func Uninstall(ctx context.Context, t Target, force bool) (out Removal, err error) {
	err = t.withReceipt(ctx, func(s *session, r *receipt.Receipt) (err error) {
		out.Baked = true
		if out.Changes, out.Left, err = config.Undo(t.Root, r.Edits); err != nil {
			return err
		}
		if err := s.checkFallback(ctx, out.Changes); err != nil && !force {
			return err
		}
		before := s.node.Config
		change, err := s.changeConfig(ctx, out.Changes)
		if err != nil {
			return err
		}
		if out.Restarted = change.restart && s.node.Running; !change.restart && matters(before, s.node.Config) {
			t.Log.Warn("containerd runs outside systemd and has not read its old config again: restart it")
		}
		if _, err := s.node.RemoveGuard(ctx); err != nil {
			return err
		}
		if err := s.returnPins(ctx, r); err != nil {
			return err
		}
		return s.removeFiles(r)
	})
	if errors.Is(err, errNotBaked) {
		err = nil
	}
	return out, err
}

// checkFallback refuses to go back to a config on which pods cannot run.
func (s *session) checkFallback(ctx context.Context, changes []config.Change) error {
	after, err := s.node.Config.With(changes)
	if err == nil && after.CRIDisabled.Value != "" && s.node.Config.CRIDisabled.Value == "" && s.client.RunsPods(ctx) {
		return errors.New("the old config disables CRI, and pods are running on it: drain the node first, or pass --force")
	}
	if err != nil || after.CRIDisabled.Value != "" || after.SandboxImage.Value == s.node.Config.SandboxImage.Value {
		return err
	}
	have, err := s.state(ctx)
	if err != nil {
		return err
	}
	if _, ok := lookUp(have, after.SandboxImage.Value); !ok {
		return fmt.Errorf("the sandbox image would go back to %q, which this node does not have, so no pod could start without a registry: pull it first, or pass --force", after.SandboxImage.Value)
	}
	return nil
}

// returnPins leaves the pins as we found them, except that whatever is now the sandbox image keeps its own.
func (s *session) returnPins(ctx context.Context, r *receipt.Receipt) error {
	have, err := s.state(ctx)
	if err != nil {
		return err
	}
	pins := r.Retiring
	for _, image := range r.Images {
		pins = append(pins, image.OurPins()...)
		if image.Pause && len(image.PinnedByOthers) == 0 { // containerd's own, which it set for our sake
			pins = append(pins, receipt.Pin{Name: image.ID().String(), ID: image.ID()})
		}
	}
	if sandbox, ok := lookUp(have, s.node.Config.SandboxImage.Value); ok {
		id := imageID(ctx, have, sandbox)
		pins = slices.DeleteFunc(pins, func(p receipt.Pin) bool { return p.ID == id })
	}
	return errors.Join(s.setPins(ctx, pins, false), s.setPins(ctx, r.Displaced, true))
}

// removeFiles takes the receipt last, so that an uninstall that is cut short can be run again.
// The rest of our folder goes with the lock.
func (s *session) removeFiles(r *receipt.Receipt) error {
	files := []string{node.DockershimRule}
	if slices.Contains(r.Created, node.PauseTar) && s.node.Flavor != node.AL2023 { // nodeadm needs it
		files = append(files, node.PauseTar)
	}
	if slices.Contains(r.Created, node.Binary) {
		files = append(files, node.Binary)
	}
	for _, name := range append(files, receipt.File) {
		if _, err := s.Root.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
