//go:build linux

package reconcile

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// pinsOn returns the pins that an image has, under any name.
func pinsOn(ctx context.Context, have *containerd.State, id digest.Digest) []receipt.Pin {
	var pins []receipt.Pin
	for _, name := range namesOf(ctx, have, id) {
		if have.Records[name].Pinned() {
			pins = append(pins, receipt.Pin{Name: name, ID: id})
		}
	}
	return pins
}

// setPins adds or removes pins, on those names that still lead to the same image.
func (s *session) setPins(ctx context.Context, pins []receipt.Pin, pinned bool) error {
	if len(pins) == 0 {
		return nil
	}
	have, err := s.state(ctx)
	if err != nil {
		return err
	}
	value := ""
	if pinned {
		value = containerd.PinValue
	}
	for _, pin := range pins {
		if record, ok := have.Records[pin.Name]; ok && record.Pinned() != pinned && imageID(ctx, have, record) == pin.ID {
			if err := s.client.Label(ctx, pin.Name, map[string]string{containerd.PinLabel: value}); err != nil {
				return err
			}
		}
	}
	return nil
}

// retire removes the pins and kept blobs that a saved receipt no longer wants, and reports whether there were any.
// Pins in spare are left for a later run.
func (s *session) retire(ctx context.Context, r *receipt.Receipt, spare []receipt.Pin) (bool, error) {
	now := without(r.Retiring, spare)
	if err := s.setPins(ctx, now, false); err != nil {
		return false, err
	}
	kept, err := receipt.OpenKept(s.Root)
	if err != nil {
		return false, err
	}
	pruned, err := kept.Prune(r.Guarded())
	if err != nil {
		return false, err
	}
	r.Retiring = without(r.Retiring, now)
	saved, err := r.Save(s.Root)
	return pruned || saved, err
}

// planPins works out whose each pin is, and which must go. It has to run before any name is moved.
func (in *install) planPins(ctx context.Context, have *containerd.State) {
	var ours []receipt.Pin
	if in.old != nil {
		ours, in.want.Displaced = slices.Clone(in.old.Retiring), slices.Clone(in.old.Displaced)
		in.inUse = slices.Clone(in.old.Retiring)
		for _, image := range in.old.Images {
			ours = append(ours, image.OurPins()...)
		}
	}
	isOurs := func(name string) bool {
		return slices.ContainsFunc(ours, func(p receipt.Pin) bool { return p.Name == name })
	}
	wanted, wantedIDs := map[receipt.Pin]bool{}, map[digest.Digest]bool{}
	for i := range in.want.Images {
		image := &in.want.Images[i]
		image.PinnedByOthers = nil
		for _, name := range image.Names {
			if have.Records[name].Pinned() && !isOurs(name) {
				image.PinnedByOthers = append(image.PinnedByOthers, name)
			}
			wanted[receipt.Pin{Name: name, ID: image.ID()}] = image.Pin
		}
		wantedIDs[image.ID()] = wantedIDs[image.ID()] || image.Pin
	}
	retiring := slices.DeleteFunc(slices.Clone(ours), func(p receipt.Pin) bool { return wanted[p] })

	// An earlier pause image loses every pin, whoever set it: containerd itself pins it under its ID too.
	var oldPauses []digest.Digest
	ourPause := in.old.Pause()
	if ourPause != nil {
		oldPauses = append(oldPauses, ourPause.ID())
	}
	for _, name := range []string{in.node.Config.SandboxImage.Value, in.want.PauseName} {
		if record, ok := lookUp(have, name); ok && record.Target.Digest != in.want.Pause().Target().Digest {
			oldPauses = append(oldPauses, imageID(ctx, have, record))
		}
	}
	for _, id := range oldPauses {
		if wantedIDs[id] {
			continue
		}
		for _, pin := range pinsOn(ctx, have, id) {
			retiring, in.inUse = appendNew(retiring, pin), appendNew(in.inUse, pin)
			if ourPause == nil || ourPause.ID() != id || slices.Contains(ourPause.PinnedByOthers, pin.Name) {
				in.want.Displaced = appendNew(in.want.Displaced, pin)
			}
		}
	}
	in.want.Retiring = retiring
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
