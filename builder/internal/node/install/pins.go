//go:build linux

package install

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// list returns every record of the store, with its image's ID.
func list(ctx context.Context, s *node.Session) (*state.Observed, error) {
	return s.Observe(ctx, state.Query{Snapshotter: s.Node.Snapshotter(), IdentifyAll: true})
}

// ourPins returns the pins that a receipt has set, and has yet to remove. r may be nil.
func ourPins(r *receipt.Receipt) []receipt.Pin {
	if r == nil {
		return nil
	}
	pins := slices.Clone(r.Retiring)
	for _, image := range r.Merged() {
		pins = append(pins, image.OurPins()...)
	}
	return pins
}

// pairsOf returns each name of images with the ID that it should lead to.
func pairsOf(images []receipt.Image) []receipt.Pin {
	var pairs []receipt.Pin
	for _, image := range images {
		for _, name := range image.Names {
			pairs = append(pairs, receipt.Pin{Name: name, ID: image.ID()})
		}
	}
	return pairs
}

func setOf(pins []receipt.Pin) map[receipt.Pin]bool {
	set := map[receipt.Pin]bool{}
	for _, pin := range pins {
		set[pin] = true
	}
	return set
}

// hasAnyName reports whether pairs has image under one of its names.
func hasAnyName(image receipt.Image, pairs map[receipt.Pin]bool) bool {
	return slices.ContainsFunc(pairsOf([]receipt.Image{image}), func(pair receipt.Pin) bool { return pairs[pair] })
}

// without returns those of pins that are not among others, each once.
func without(pins, others []receipt.Pin) []receipt.Pin {
	skip := setOf(others)
	var rest []receipt.Pin
	for _, pin := range pins {
		if !skip[pin] {
			skip[pin] = true
			rest = append(rest, pin)
		}
	}
	return rest
}

// planPins notes in want whose each pin is, and which must go. It has to run before any name is moved.
// It returns the pins that the daemon needs for as long as it runs on the old config.
func planPins(previous, want *receipt.Receipt, listed *state.Observed, sandboxImage string) (inUse []receipt.Pin) {
	ours := ourPins(previous)
	isOurs := map[string]bool{}
	for _, pin := range ours {
		isOurs[pin.Name] = true
	}
	for i := range want.Images {
		entry := &want.Images[i]
		entry.PinnedByOthers = nil
		for _, name := range entry.Names {
			if listed.Records[name].Pinned() && !isOurs[name] {
				entry.PinnedByOthers = append(entry.PinnedByOthers, name)
			}
		}
	}

	var displaced []receipt.Pin
	if previous != nil {
		displaced = slices.Clone(previous.Displaced)
		inUse = slices.Clone(previous.Retiring)
	}
	// An earlier pause image loses every pin, whoever set it: containerd itself pins it under its ID too.
	oldPause := pinsOfOldPause(previous, want, listed, sandboxImage)
	for _, pin := range oldPause {
		baked := previous.Pause()
		if baked == nil || baked.ID() != pin.ID || slices.Contains(baked.PinnedByOthers, pin.Name) {
			displaced = append(displaced, pin)
		}
	}
	want.Displaced = without(displaced, nil)
	want.Retiring = without(slices.Concat(ours, oldPause), pairsOf(want.Guarded()))
	return append(inUse, oldPause...)
}

// pinsOfOldPause returns the pins on images that were the pause image, and that want has no pin for.
func pinsOfOldPause(previous, want *receipt.Receipt, listed *state.Observed, sandboxImage string) []receipt.Pin {
	var ids []digest.Digest
	if baked := previous.Pause(); baked != nil {
		ids = append(ids, baked.ID())
	}
	for _, name := range []string{sandboxImage, want.PauseName} {
		if record, found := listed.LookUp(name); found {
			ids = append(ids, record.ID)
		}
	}
	guarded := want.Guarded()
	var pins []receipt.Pin
	for _, id := range ids {
		if slices.ContainsFunc(guarded, func(image receipt.Image) bool { return image.ID() == id }) {
			continue
		}
		for _, name := range listed.NamesOf(id) {
			if listed.Records[name].Pinned() {
				pins = append(pins, receipt.Pin{Name: name, ID: id})
			}
		}
	}
	return pins
}

// setPins gives pins a value, or with "" removes them, on those names that still lead to the same image.
func setPins(ctx context.Context, s *node.Session, pins []receipt.Pin, value string) error {
	if len(pins) == 0 {
		return nil
	}
	listed, err := list(ctx, s)
	if err != nil {
		return err
	}
	for _, pin := range pins {
		record, found := listed.Records[pin.Name]
		if !found || record.ID != pin.ID || record.Labels[state.PinLabel] == value {
			continue
		}
		if err := s.Store.Label(ctx, pin.Name, map[string]string{state.PinLabel: value}); err != nil {
			return err
		}
	}
	return nil
}

// retire removes the pins that r no longer wants, from the store and from r, which the caller then saves.
// Those in spare are left for a later run.
func retire(ctx context.Context, s *node.Session, r *receipt.Receipt, spare []receipt.Pin) error {
	now := without(r.Retiring, spare)
	if err := setPins(ctx, s, now, ""); err != nil {
		return err
	}
	r.Retiring = without(r.Retiring, now)
	return nil
}
