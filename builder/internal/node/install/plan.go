//go:build linux

package install

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

// bake is a receipt to reach, and all that it takes.
type bake struct {
	*site
	source *Source
	// blobs has those of the source, and then the node's own.
	blobs bundle.Blobs
	// listed has the store's records as they were found.
	listed *state.Observed

	want *receipt.Receipt
	// own are the entries of this bake's group, and the pause image.
	own      []receipt.Image
	released []Released
	// inUse are the pins that must stay for as long as the daemon has not read the new config.
	inUse []receipt.Pin
}

// newBake completes want from what the store holds: the pause image to adopt, and whose each pin is.
func (s *site) newBake(ctx context.Context, source *Source, want *receipt.Receipt) (*bake, error) {
	listed, err := s.observe(ctx, state.Query{Snapshotter: s.Node.Snapshotter(), IdentifyAll: true})
	if err != nil {
		return nil, err
	}
	var held bundle.Blobs = s.local
	if want.Pause() == nil {
		pause, blobs, err := s.adopt(ctx, want, listed)
		if err != nil {
			return nil, err
		}
		held = blobs
		want.Images = slices.Insert(want.Images, 0, pause)
		if err := want.CheckNames(); err != nil {
			return nil, err
		}
	}
	for _, loss := range lossesOf(s.previous, want) {
		s.warnf("%s", loss)
	}
	s.warnOfDroppedSettings(want)
	inUse := planPins(s.previous, want, listed, s.Node.Config.SandboxImage.Value)
	isOthers := func(entry receipt.Image) bool { return !entry.Pause && entry.Group != s.group() }
	return &bake{
		site:     s,
		source:   source,
		blobs:    reconcile.FirstOf{source.Blobs, baseBlobs{Blobs: held, description: source.Description}},
		listed:   listed,
		want:     want,
		own:      slices.DeleteFunc(slices.Clone(want.Images), isOthers),
		released: releasedBy(s.previous, want),
		inUse:    inUse,
	}, nil
}

func (s *site) observe(ctx context.Context, query state.Query) (*state.Observed, error) {
	if s.DryRun {
		return s.Observe(ctx, query)
	}
	return reconcile.Observe(ctx, s.Store, query)
}

// work is what an install has to do in the store. A dry run prints it.
type work struct {
	// plans has one for each snapshotter, the node's own first.
	plans []reconcile.Plan
	// flawed are the blobs whose kept copy is missing or damaged.
	flawed map[digest.Digest]bool
}

// desired returns what a snapshotter should hold of this bake's images, and of those that only other groups want.
func (b *bake) desired(snapshotter string) (own, others reconcile.Desired) {
	names := namesOf(b.own)
	isOwn := func(image receipt.Image) bool {
		return slices.ContainsFunc(image.Names, func(name string) bool { return names[name] })
	}
	all := reconcile.Want(b.want.Merged(), snapshotter, b.want.Snapshotters)
	own = all.Only(isOwn)
	own.Claim = true
	others = all.Only(func(image receipt.Image) bool { return !isOwn(image) })
	others.Moved = receipt.LoadNotes(b.Root).Moved
	return own, others
}

// depth is how closely a bake looks at what is there already.
func (b *bake) depth() state.Depth {
	if receipt.Crashed(b.Root) {
		return state.Deep
	}
	return state.Counted
}

// plan observes the images, and works out what they need.
func (b *bake) plan(ctx context.Context) (work, error) {
	w := work{flawed: map[digest.Digest]bool{}}
	for _, flaw := range b.kept.Flaws(ctx, b.want.Guarded(), receipt.QuickBudget) {
		w.flawed[flaw.Blob.Digest] = true
	}
	for _, snapshotter := range b.snapshotters() {
		desired, _ := b.desired(snapshotter)
		query := desired.Query(b.depth())
		query.Layers = reconcile.FirstOf{b.local, b.blobs}
		query.Suspect = w.flawed // a kept blob may be containerd's own file
		query.Vet = !b.DryRun
		observed, err := b.observe(ctx, query)
		if err != nil && b.DryRun && snapshotter == distro.SOCI && b.lacksSOCI(ctx) { // only a private daemon could look
			observed, err = state.NewObserved(snapshotter), nil
		}
		if err != nil {
			return work{}, fmt.Errorf("looking in the snapshotter %q: %w", snapshotter, err)
		}
		plan := reconcile.NewPlan(desired, observed)
		pinned := desired.Only(func(image receipt.Image) bool { return image.Pin })
		if err := b.checkBase(ctx, slices.Concat(plan.Images(), pinned.Images)); err != nil {
			return work{}, err
		}
		w.plans = append(w.plans, plan)
	}
	return w, nil
}

// preview is the dry run. It starts no daemon, as even that would write to the store.
func (b *bake) preview(ctx context.Context, w work, changes []config.Change) (Outcome, error) {
	if err := b.source.await(ctx); err != nil {
		return Outcome{}, err
	}
	for i, plan := range w.plans {
		for _, image := range plan.Images() {
			b.changed = true
			if i == 0 {
				b.Infof("would import %s as %s", image.Source, reconcile.Listed(image.Names))
			} else {
				b.Infof("would unpack %s into %s", image.Source, plan.Desired.Snapshotter)
			}
		}
	}
	if b.Prune {
		plan := planPrune(toPrune(b.Root, b.previous, b.want, true), b.want.Retiring, b.want, b.listed, b.want.PauseName)
		plan.tell(b.released)
		b.changed = b.changed || len(plan.records) > 0
	}
	next, err := b.want.Encode()
	saved, _ := b.Root.ReadFile(receipt.File) // with none, it differs
	b.changed = b.changed || len(changes) > 0 || !bytes.Equal(saved, next)
	return b.outcome(result{changes: changes, proof: verify.Proof{Proved: verify.None, SandboxImage: b.want.PauseName}}), err
}
