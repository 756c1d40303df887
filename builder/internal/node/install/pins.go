package install

import (
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// ourPins returns the pins that prebake has set and not yet removed. r may be nil.
func ourPins(r *receipt.Receipt) []state.Pin {
	if r == nil {
		return nil
	}
	pins := slices.Clone(r.Retiring)
	for _, image := range r.Merged() {
		pins = append(pins, image.OurPins()...)
	}
	return pins
}

// assignPins records in next which names were pinned before prebake ran, and which pins to remove.
// listed must be from before the bake has changed any record.
// It returns the pins that the daemon needs for as long as it runs on the old config.
func assignPins(previous, next *receipt.Receipt, listed *state.Observed, oldSandbox string) (inUse []state.Pin) {
	ours := ourPins(previous)
	isOurs := map[string]bool{}
	for _, pin := range ours {
		isOurs[pin.Name] = true
	}
	next.Images = slices.Clone(next.Images)
	for i := range next.Images {
		image := &next.Images[i]
		image.PinnedByOthers = nil
		for _, name := range image.Names {
			if listed.Records[name].Pinned() && !isOurs[name] {
				image.PinnedByOthers = append(image.PinnedByOthers, name)
			}
		}
	}

	var displaced []state.Pin
	if previous != nil {
		displaced, inUse = slices.Clone(previous.Displaced), slices.Clone(previous.Retiring)
	}
	// An earlier pause image loses every pin, whoever set it, because containerd also pins it under its ID.
	oldPause := pinsOfOldPause(previous, next, listed, oldSandbox)
	for _, pin := range oldPause {
		if baked := previous.Pause(); baked == nil || baked.ID() != pin.ID || slices.Contains(baked.PinnedByOthers, pin.Name) {
			displaced = append(displaced, pin)
		}
	}
	next.Displaced = state.Without(displaced, nil)
	next.Retiring = state.Without(slices.Concat(ours, oldPause), state.PinsOf(next.Guarded()))
	return append(inUse, oldPause...)
}

// pinsOfOldPause returns the pins on images that served as the pause image, unless next pins those images too.
func pinsOfOldPause(previous, next *receipt.Receipt, listed *state.Observed, oldSandbox string) []state.Pin {
	var ids []digest.Digest
	if baked := previous.Pause(); baked != nil {
		ids = append(ids, baked.ID())
	}
	for _, name := range []string{oldSandbox, next.PauseName} {
		if record, found := listed.LookUp(name); found {
			ids = append(ids, record.ID)
		}
	}
	guarded := next.Guarded()
	var pins []state.Pin
	for _, id := range ids {
		if slices.ContainsFunc(guarded, func(image state.Image) bool { return image.ID() == id }) {
			continue
		}
		for _, name := range listed.NamesOf(id) {
			if listed.Records[name].Pinned() {
				pins = append(pins, state.Pin{Name: name, ID: id})
			}
		}
	}
	return pins
}

// pinsToReturn returns the pins that an uninstall removes. The image that is the sandbox image afterwards keeps its pins.
func pinsToReturn(r *receipt.Receipt, listed *state.Observed, sandboxImage string) []state.Pin {
	pins := ourPins(r)
	if pause := r.Pause(); pause != nil && len(pause.PinnedByOthers) == 0 { // containerd set this pin because of the bake
		pins = append(pins, state.Pin{Name: pause.ID().String(), ID: pause.ID()})
	}
	sandbox, _ := listed.LookUp(sandboxImage)
	return slices.DeleteFunc(pins, func(pin state.Pin) bool { return pin.ID == sandbox.ID })
}
