//go:build linux

package install

import (
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Released is an image that no group wants any more.
type Released struct {
	receipt.Image
	// Deleted means that it was pruned. Spared says why it was not, though that was asked for.
	Deleted bool
	Spared  string
}

// releasedBy returns the images of previous, which may be nil, that next wants under none of their names.
func releasedBy(previous, next *receipt.Receipt) []Released {
	wanted := setOf(pairsOf(next.Images))
	var released []Released
	for _, image := range previous.Merged() {
		if !hasAnyName(image, wanted) {
			released = append(released, Released{Image: image})
		}
	}
	return released
}

// toPrune returns the names that wait to be deleted once next is the receipt: those that earlier runs left,
// and with prune, those that next drops.
func toPrune(root rootfs.Root, previous, next *receipt.Receipt, prune bool) []receipt.Pin {
	before := pairsOf(previous.Merged())
	names := without(receipt.LoadNotes(root).Pruning, before)
	if prune {
		names = append(names, before...)
	}
	return without(names, pairsOf(next.Images))
}

// notePruning records names before the receipt forgets them, so that a rerun can finish after a kill.
func notePruning(root rootfs.Root, names []receipt.Pin) error {
	if slices.Equal(receipt.LoadNotes(root).Pruning, names) {
		return nil
	}
	return receipt.UpdateNotes(root, func(notes *receipt.Notes) { notes.Pruning = names })
}

// pruning is what a prune does.
type pruning struct {
	// records are deleted in this order, which has an image's ID after its names.
	records []string
	// spared says why an image stays.
	spared map[digest.Digest]string
	// later are the names that a later prune may be able to delete.
	later []receipt.Pin
}

// planPrune decides on each of names. lifted are pins that the store still shows, and that are about to go.
func planPrune(names, lifted []receipt.Pin, want *receipt.Receipt, listed *state.Observed, sandboxImage string) pruning {
	wantedNames := namesOf(want.Images)
	wantedIDs := map[digest.Digest]bool{}
	for _, image := range want.Images {
		wantedIDs[image.ID()] = true
	}
	isLifted := setOf(lifted)
	// others has each image's names, but for those that the receipt wants and its ID.
	others := map[digest.Digest]int{}
	pinned := map[digest.Digest]bool{}
	for name, record := range listed.Records {
		isID := name == record.ID.String()
		if wantedNames[name] || isID && wantedIDs[record.ID] {
			continue
		}
		if !isID {
			others[record.ID]++
		}
		pinned[record.ID] = pinned[record.ID] || record.Pinned() && !isLifted[receipt.Pin{Name: name, ID: record.ID}]
	}
	underContainer := map[string]bool{}
	for _, snapshot := range listed.Snapshots {
		if snapshot.InUse && snapshot.Parent != "" {
			underContainer[snapshot.Parent] = true
		}
	}
	sandbox, _ := listed.LookUp(sandboxImage)
	sandboxMoves := wantedNames[state.NameForCRI(sandboxImage)]

	plan := pruning{spared: map[digest.Digest]string{}}
	var ids []digest.Digest
	for _, name := range names {
		switch {
		case underContainer[listed.Holds[name.ID]]:
			plan.spared[name.ID] = "a container uses it"
			plan.later = append(plan.later, name)
		case sandbox.ID == name.ID && !sandboxMoves:
			plan.spared[name.ID] = "it is the sandbox image"
			plan.later = append(plan.later, name)
		case pinned[name.ID]:
			plan.spared[name.ID] = "it has a pin that this run did not remove"
			plan.later = append(plan.later, name)
		default:
			ids = append(ids, name.ID)
			if listed.Records[name.Name].ID == name.ID && !wantedNames[name.Name] {
				plan.records = append(plan.records, name.Name)
				others[name.ID]--
			}
		}
	}
	for _, id := range slices.Compact(ids) {
		_, recorded := listed.Records[id.String()]
		switch {
		case wantedIDs[id]:
			plan.spared[id] = "it is baked under another name"
		case others[id] > 0:
			plan.spared[id] = "someone else has given it a name"
		case recorded:
			plan.records = append(plan.records, id.String())
		}
	}
	return plan
}

// tell notes the plan's fate for each of released.
func (p pruning) tell(released []Released) {
	for i := range released {
		released[i].Spared = p.spared[released[i].ID()]
		released[i].Deleted = released[i].Spared == ""
	}
}

// prune deletes the names that wait for it, and reports whether there were any. It returns once the space is free.
func prune(ctx context.Context, s *node.Session, r *receipt.Receipt, released []Released) (bool, error) {
	names := receipt.LoadNotes(s.Root).Pruning
	if len(names) == 0 {
		return false, nil
	}
	listed, err := list(ctx, s)
	if err != nil {
		return false, err
	}
	plan := planPrune(names, nil, r, listed, s.Node.Config.SandboxImage.Value)
	for _, name := range plan.records {
		if err := s.Store.Delete(ctx, name); err != nil {
			return true, fmt.Errorf("pruning %q: %w", name, err)
		}
	}
	if err := s.Store.Collect(ctx); err != nil {
		return true, fmt.Errorf("pruning: %w", err)
	}
	plan.tell(released)
	return len(plan.records) > 0, notePruning(s.Root, plan.later)
}
