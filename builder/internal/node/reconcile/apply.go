//go:build linux

package reconcile

import (
	"context"
	"maps"
	"slices"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Store is containerd's store, held under one lease. *store.Lease is one.
type Store interface {
	// Observe says what is really there.
	Observe(ctx context.Context, query state.Query) (*state.Observed, error)
	// Sweep removes what is left of lost snapshots.
	Sweep(ctx context.Context, snapshotter string) error
	// Mend puts damaged snapshots right, or removes them for Stage to make anew.
	Mend(ctx context.Context, mending state.Mending) error
	// Stage imports and unpacks. What it makes is invisible to CRI, and lasts only if a record comes to name it.
	Stage(ctx context.Context, staging state.Staging) error
	// Hold keeps a blob and all beneath it for as long as the lease lasts.
	Hold(ctx context.Context, blob ocispec.Descriptor) error

	// Create reports false, and changes nothing, if the name is taken.
	Create(ctx context.Context, name string, record state.Record) (bool, error)
	// Put creates or overwrites. Labels are merged, and an empty value removes one.
	Put(ctx context.Context, name string, record state.Record) error
	// Label and Delete do nothing for a name that has no record.
	Label(ctx context.Context, name string, labels map[string]string) error
	Delete(ctx context.Context, name string) error
}

// Transaction does a step, and remembers how to take it back. undo must cope with a step that failed half way.
type Transaction interface {
	Do(ctx context.Context, step, undo func(context.Context) error) error
}

// Unrecorded is the transaction of a repair, which never takes a step back.
type Unrecorded struct{}

// Do implements [Transaction].
func (Unrecorded) Do(ctx context.Context, step, _ func(context.Context) error) error {
	return step(ctx)
}

// Applier carries plans out.
type Applier struct {
	Store Store
	// From has the images' blobs.
	From        bundle.Blobs
	Transaction Transaction
	// Rebuildable are the snapshots that may be discarded to mend one beneath them.
	Rebuildable map[string]bool
	// Progress, if set, counts bytes.
	Progress func(done, total int64)
}

// Apply carries out a whole plan. Only observing again shows whether that was enough.
func (a Applier) Apply(ctx context.Context, plan Plan) error {
	if err := a.Stage(ctx, plan); err != nil {
		return err
	}
	return a.Name(ctx, plan)
}

// Stage is the first half of Apply, which may take long and changes no name.
func (a Applier) Stage(ctx context.Context, plan Plan) error {
	staging := state.Staging{
		From:        a.From,
		Snapshotter: plan.Desired.Snapshotter,
		Damaged:     plan.damagedBlobs(),
		SpareLayers: !plan.Desired.Claim,
		Urgent:      !plan.Desired.Claim && len(plan.Work) == 1 && plan.Work[0].Image.Pause,
		Progress:    a.Progress,
	}
	for _, work := range plan.Work {
		if len(work.Mend) > 0 {
			mending := state.Mending{Image: work.Image, Snapshotter: staging.Snapshotter, Layers: work.Mend, From: a.From, Rebuildable: a.Rebuildable}
			if err := a.Store.Mend(ctx, mending); err != nil {
				return err
			}
		}
		if work.Stage {
			image := work.Image
			image.Unpack = work.Unpack
			staging.Images = append(staging.Images, image)
		}
	}
	if len(staging.Images) == 0 {
		return nil
	}
	return a.Store.Stage(ctx, staging)
}

// Name is the second half of Apply, which shows CRI what was staged.
func (a Applier) Name(ctx context.Context, plan Plan) error {
	refill := state.Staging{From: a.From, Snapshotter: plan.Desired.Snapshotter, Damaged: plan.damagedBlobs()}
	for _, work := range plan.Work {
		if err := a.name(ctx, work, plan.Observed); err != nil {
			return err
		}
		refill.Blobs = append(refill.Blobs, work.Refill...)
	}
	if len(refill.Blobs) == 0 {
		return nil
	}
	return a.Store.Stage(ctx, refill)
}

func (a Applier) name(ctx context.Context, work Work, observed *state.Observed) error {
	record := recordOf(work.Image)
	id := work.Image.ID().String()
	if _, existed := observed.Records[id]; !existed { // CRI adds this name by itself
		if err := a.Transaction.Do(ctx, func(context.Context) error { return nil }, a.deleting(id)); err != nil {
			return err
		}
	}
	for _, name := range work.Create {
		if err := a.create(ctx, name, record); err != nil {
			return err
		}
	}
	for _, name := range work.Put {
		wanted := record
		if !work.Image.Pin && !slices.Contains(work.Image.PinnedByOthers, name) {
			wanted.Labels = maps.Clone(record.Labels)
			wanted.Labels[state.PinLabel] = ""
		}
		if err := a.put(ctx, name, wanted, observed); err != nil {
			return err
		}
	}
	for _, name := range work.Relabel {
		if err := a.Store.Label(ctx, name, record.Labels); err != nil {
			return err
		}
	}
	for _, stray := range work.Twins {
		if err := a.create(ctx, state.NameForCRI(stray), state.Record{Target: observed.Records[stray].Target}); err != nil {
			return err
		}
	}
	return nil
}

func (a Applier) create(ctx context.Context, name string, record state.Record) error {
	step := func(ctx context.Context) error {
		_, err := a.Store.Create(ctx, name, record)
		return err
	}
	return a.Transaction.Do(ctx, step, a.deleting(name))
}

func (a Applier) put(ctx context.Context, name string, record state.Record, observed *state.Observed) error {
	step := func(ctx context.Context) error { return a.Store.Put(ctx, name, record) }
	before, existed := observed.Records[name]
	if !existed {
		return a.Transaction.Do(ctx, step, a.deleting(name))
	}
	if err := a.Store.Hold(ctx, before.Target); err != nil {
		return err
	}
	return a.Transaction.Do(ctx, step, func(ctx context.Context) error {
		return a.Store.Put(ctx, name, state.Record{Target: before.Target, Labels: map[string]string{
			state.PinLabel:    before.Labels[state.PinLabel],
			state.SourceLabel: before.Labels[state.SourceLabel],
		}})
	})
}

func (a Applier) deleting(name string) func(context.Context) error {
	return func(ctx context.Context) error { return a.Store.Delete(ctx, name) }
}
