//go:build linux

package install

import (
	"context"
	"fmt"
	"maps"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// stage imports and unpacks, and returns once the source has proved whole. CRI sees none of it.
func (b *bake) stage(ctx context.Context, w work) error {
	for i, plan := range w.plans {
		if err := b.Store.Mark(ctx, plan.Observed); err != nil {
			return err
		}
		switch {
		case len(plan.Work) == 0:
			continue
		case i > 0:
			b.Infof("unpacking into %s", plan.Desired.Snapshotter)
		case len(plan.Work) == 1:
			b.Infof("importing %s", plan.Work[0].Image.Source)
		default:
			b.Infof("importing %d images", len(plan.Work))
		}
		b.changed = true
		if err := b.applier(reconcile.Unrecorded{}).Stage(ctx, plan); err != nil {
			return err
		}
	}
	if err := b.awaitSpares(ctx, w); err != nil {
		return err
	}
	return b.source.await(ctx)
}

// awaitSpares reads the layers that were not staged, and that the commit will need for the kept copy or the store.
// They may still be downloading, and the commit keeps the guard out.
func (b *bake) awaitSpares(ctx context.Context, w work) error {
	plan := w.plans[0]
	needed := maps.Clone(w.flawed)
	for _, work := range plan.Work {
		for _, layer := range work.Refill {
			needed[layer.Digest] = true
		}
	}
	for _, work := range plan.Work {
		for _, layer := range work.Image.Layers {
			if work.Stage && plan.Observed.Blobs[layer.Digest] != state.Present {
				delete(needed, layer.Digest)
			}
		}
	}
	for _, image := range b.own {
		for _, layer := range image.Layers {
			if !needed[layer.Digest] {
				continue
			}
			delete(needed, layer.Digest)
			if err := bundle.CheckBlob(ctx, b.blobs, layer.Descriptor); err != nil {
				return fmt.Errorf("reading a layer of %q: %w", image.Source, err)
			}
		}
	}
	return nil
}
