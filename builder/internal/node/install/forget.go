//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// ForgetRequest says which images to forget.
type ForgetRequest struct {
	// Names holds names, sources or IDs of images. If it is empty, all of Group is forgotten but the pause image.
	Names []string
	// Group, if set, leaves the entries of other groups in the receipt.
	Group string
	// Prune deletes the released images. Names may then also name images that are not baked.
	Prune bool
}

// Forgotten is what [Forget] did.
type Forgotten struct {
	// Entries were taken out of the receipt.
	Entries []state.Image
	// Released lists the images that no other group wants.
	Released []Released
}

// Forget stops guarding and pinning images, and frees their kept copy. If any name is unknown, it changes nothing.
func Forget(ctx context.Context, t host.Target, req ForgetRequest) (Forgotten, error) {
	var out Forgotten
	plan, _, err := takeAway(ctx, t, func(r *run, listed *state.Observed) (state.Goal, error) {
		if req.Group != "" && !slices.Contains(r.previous.Groups(), req.Group) {
			return state.Goal{}, fmt.Errorf("this node has no group %q: it has %s", req.Group, strings.Join(r.previous.Groups(), ", "))
		}
		next := *r.previous
		var unknown []string
		out.Entries, next.Images, unknown = req.split(r.previous.Images)
		next.Bakes = r.previous.BakeDigests()
		for _, entry := range out.Entries {
			delete(next.Bakes, entry.GroupName()) // the group is no longer what its digest describes
		}
		unbaked, err := req.findUnbaked(unknown, listed, r.previous)
		if err != nil {
			return state.Goal{}, err
		}
		if r.previous.Pause() != nil && next.Pause() == nil {
			r.warn("the pause image is no longer guarded: if it is deleted, no pod can start")
		}
		for _, loss := range lossesOf(r.previous, &next) {
			r.warn(loss)
		}
		out.Released = releasedBy(r.previous, &next)
		for _, image := range unbaked {
			out.Released = append(out.Released, Released{Image: image})
		}

		next.Retiring = state.Without(ourPins(r.previous), state.PinsOf(next.Guarded()))
		goal := releasing(r.previous, &next, r.previous.Retiring) // the running daemon may still need the pins that a bake left
		goal.Delete = append(goal.Delete, state.PinsOf(unbaked)...)
		goal.Prune, goal.SandboxImage = req.Prune, r.Node.Config.SandboxImage.Value
		return goal, nil
	})
	if err == nil && req.Prune {
		out.Released = fates(out.Released, plan)
	}
	return out, err
}

// split returns the entries that the request means, the other entries, and the names that match no entry.
func (req ForgetRequest) split(entries []state.Image) (meant, others []state.Image, unknown []string) {
	matched := map[string]bool{}
	for _, entry := range entries {
		inGroup := req.Group == "" || entry.GroupName() == req.Group
		isMeant := inGroup && len(req.Names) == 0 && !entry.Pause
		for _, name := range req.Names {
			if inGroup && (slices.Contains(entry.Names, state.NameForCRI(name)) || entry.Source == name || entry.ID().String() == name) {
				matched[name], isMeant = true, true
			}
		}
		if isMeant {
			meant = append(meant, entry)
		} else {
			others = append(others, entry)
		}
	}
	return meant, others, slices.DeleteFunc(slices.Clone(req.Names), func(name string) bool { return matched[name] })
}

// findUnbaked returns the images in the store that names lead to, each with all of its names that are not baked.
// It is an error unless the request may delete every one of them.
func (req ForgetRequest) findUnbaked(names []string, listed *state.Observed, previous *receipt.Receipt) (images []state.Image, err error) {
	baked := state.NamesOf(previous.Images)
	for _, name := range names {
		record, found := listed.Records[name]
		if !found {
			record, found = listed.LookUp(name)
		}
		switch {
		case req.Group != "":
			err = errors.Join(err, fmt.Errorf("%q is not a baked image of the group %q: prebake list shows them", name, req.Group))
		case !found || record.ID == "":
			err = errors.Join(err, fmt.Errorf("%q is not a baked image: prebake list shows them", name))
		case !req.Prune:
			err = errors.Join(err, fmt.Errorf("%q is not a baked image, so there is nothing to forget: pass --prune to delete it", name))
		default:
			others := slices.DeleteFunc(listed.NamesOf(record.ID), func(other string) bool { return baked[other] })
			images = append(images, state.Image{Source: name, Names: others, Manifest: record.Target, Config: ocispec.Descriptor{Digest: record.ID}})
		}
	}
	return images, err
}
