//go:build linux

package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// rounds bounds the loop. One mend can bare the next fault, as when a snapshot goes with those above it.
	rounds = 3
	// CRILag is far longer than CRI takes to learn of a change.
	CRILag = 10 * time.Second
	// CRIGlance is enough when we have changed nothing ourselves.
	CRIGlance = time.Second
)

// Loop observes, plans and applies until the store is seen to be as desired.
type Loop struct {
	Applier
	Depth state.Depth
	// Vet is as in [state.Query].
	Vet bool
	// CRIPatience, if set, also requires that CRI knows each name, and is how long it may lag.
	CRIPatience time.Duration
}

// Observe looks at the desired images. A store that cannot even be read is swept first.
func (l Loop) Observe(ctx context.Context, desired Desired) (*state.Observed, error) {
	query := desired.Query(l.Depth)
	query.Layers = l.From
	query.Vet = l.Vet
	query.CRIPatience = l.CRIPatience
	observed, err := Observe(ctx, l.Store, query)
	if err != nil {
		return nil, err
	}
	return observed, observed.CRIError
}

// Observe is [Store.Observe], but sweeps the store and looks again if that fails.
func Observe(ctx context.Context, store Store, query state.Query) (*state.Observed, error) {
	observed, err := store.Observe(ctx, query)
	if err == nil || ctx.Err() != nil {
		return observed, err
	}
	if store.Sweep(ctx, query.Snapshotter) != nil {
		return nil, err
	}
	return store.Observe(ctx, query)
}

// Converge returns the observation that showed the store to be as desired. It stops at the first failure.
func (l Loop) Converge(ctx context.Context, desired Desired) (*state.Observed, error) {
	for round := 0; ; round++ {
		observed, err := l.Observe(ctx, desired)
		if err != nil {
			return nil, err
		}
		plan := NewPlan(desired, observed)
		if len(plan.Work) == 0 {
			return observed, nil
		}
		if round == rounds {
			return nil, fmt.Errorf("importing %q: %w", plan.Work[0].Image.Source, persists(plan.Work[0].Difference))
		}
		if err := l.Apply(ctx, plan); err != nil {
			return nil, err
		}
	}
}

func persists(d Difference) error {
	return fmt.Errorf("after %d tries, %s: something else may be changing containerd's store", rounds, d.Describe(Present()))
}

// Repair is the fate of one image that needed work.
type Repair struct {
	// Found is what was wrong at first.
	Found Difference
	// Err is nil only if the image was observed again, and was as desired.
	Err error
}

// Restore is like Converge, but starts from a plan, and takes its images one by one so that none holds up another.
// apply does the work of one image: it wraps [Applier.Apply] in whatever else its caller needs.
func (l Loop) Restore(ctx context.Context, plan Plan, apply func(context.Context, Plan) error) []Repair {
	repairs := make([]Repair, len(plan.Work))
	byName := map[string]*Repair{}
	for i, work := range plan.Work {
		repairs[i].Found = work.Difference
		byName[work.Image.Names[0]] = &repairs[i]
	}
	repairOf := func(image receipt.Image) *Repair { return byName[image.Names[0]] }
	isPending := func(image receipt.Image) bool { return repairOf(image) != nil && repairOf(image).Err == nil }

	for round := 0; round < rounds && len(plan.Work) > 0; round++ {
		for _, work := range plan.Work {
			repairOf(work.Image).Err = apply(ctx, plan.For(work))
		}
		pending := plan.Desired.Only(isPending)
		if len(pending.Images) == 0 {
			return repairs
		}
		observed, err := l.Observe(ctx, pending)
		if err == nil {
			err = observed.Unseen
		}
		if err != nil {
			for _, image := range pending.Images {
				repairOf(image).Err = fmt.Errorf("the work was done, but its result could not be observed: %w", err)
			}
			return repairs
		}
		plan = NewPlan(pending, observed)
	}
	for _, work := range plan.Work {
		repairOf(work.Image).Err = persists(work.Difference)
	}
	return repairs
}

// SnapshotsOf returns the names of all the snapshots of images.
func SnapshotsOf(images []receipt.Image) map[string]bool {
	names := map[string]bool{}
	for _, image := range images {
		for _, name := range image.ChainIDs() {
			names[name] = true
		}
	}
	return names
}
