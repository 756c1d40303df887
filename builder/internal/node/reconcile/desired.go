//go:build linux

// Package reconcile is the loop that every node command shares: observe the store, compare that with what is
// desired, plan, apply, and observe again. Comparing and planning are pure functions of values.
//
// doctor and verify stop after comparing, a dry run after planning, and install and repair go round.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Desired is what one snapshotter's view of the store should hold.
type Desired struct {
	Snapshotter string
	// Images share no name. Their Unpack is as it holds for this snapshotter.
	Images []receipt.Image
	// Claim is for a bake: every name is made ours, wherever it leads now. Without it a name that someone has
	// moved is left alone, and an image with no pin counts only under the names that it still has.
	Claim bool
	// Moved are names that were seen to lead elsewhere. They stay lost when their record goes.
	Moved []string
}

// Want returns what a snapshotter should hold of images. bakedFor are the snapshotters that the user named, if any.
func Want(images []receipt.Image, snapshotter string, bakedFor []string) Desired {
	chosen := len(bakedFor) == 0 || slices.Contains(bakedFor, snapshotter)
	desired := Desired{Snapshotter: snapshotter}
	for _, image := range images {
		// Asked to unpack an image at its first use, a remote snapshotter would go to the registry.
		required := image.Pause || state.IsRemote(snapshotter)
		asked := image.Unpack && chosen
		image.Unpack = required || asked
		desired.Images = append(desired.Images, image)
	}
	return desired
}

// Only returns the same, for those images that keep accepts.
func (d Desired) Only(keep func(receipt.Image) bool) Desired {
	d.Images = slices.DeleteFunc(slices.Clone(d.Images), func(image receipt.Image) bool { return !keep(image) })
	return d
}

// Query returns what must be observed to compare with d. The pause image is small, and always looked at deeply.
func (d Desired) Query(depth state.Depth) state.Query {
	query := state.Query{Snapshotter: d.Snapshotter}
	for _, image := range d.Images {
		subject := state.Subject{Image: image, Depth: depth}
		if image.Pause {
			subject.Depth = state.Deep
		}
		query.Images = append(query.Images, subject)
	}
	return query
}

// recordOf returns what each of an image's names should be.
func recordOf(image receipt.Image) state.Record {
	record := state.Record{Target: image.Target(), Labels: map[string]string{state.SourceLabel: image.Source}}
	if image.Pin {
		record.Labels[state.PinLabel] = state.PinValue
	}
	return record
}

// ErrNoSandboxImage means that the store has no record of the configured sandbox image.
var ErrNoSandboxImage = errors.New("containerd does not have it")

// SandboxIn returns the image that a config's name for the sandbox leads to, whether or not it was baked.
func SandboxIn(ctx context.Context, observed *state.Observed, name string, blobs bundle.Blobs) (receipt.Image, error) {
	record, found := observed.LookUp(name)
	if !found {
		return receipt.Image{}, fmt.Errorf("the sandbox image is %q, and %w", name, ErrNoSandboxImage)
	}
	resolved, err := bundle.Resolve(ctx, blobs, record.Target, state.HostPlatform())
	if err != nil {
		return receipt.Image{}, fmt.Errorf("%q cannot be read: %s", name, err.Error()) // the fault is no bundle's
	}
	return receipt.NewImage(bundle.Image{Source: name, Names: []string{state.NameForCRI(name)}, Pause: true}, resolved), nil
}
