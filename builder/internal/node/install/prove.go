//go:build linux

package install

import (
	"context"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

// prove observes the store again, after the last change, and then has CRI show what it can do with it.
func (b *bake) prove(ctx context.Context, w work, unloaded string, steps *journal) (verify.Proof, error) {
	mode := b.Verify
	if unloaded != "" && mode == verify.Auto && b.CRI.Await(ctx) != nil { // it started with CRI off
		mode = verify.None
	}
	request := verify.Request{Mode: mode, Receipt: b.want, Baked: b.want.Pause().ID(), Unloaded: unloaded}
	if unseen := w.plans[0].Observed.Unseen; unseen != nil {
		request.Caveats = append(request.Caveats, "the images' files were not looked at, as "+unseen.Error())
	}
	for i, plan := range w.plans {
		if i > 0 && mode == verify.Containers {
			request.Caveats = append(request.Caveats,
				fmt.Sprintf("containers were created in %s, and none in %s, whose files were only looked at", b.Node.Snapshotter(), plan.Desired.Snapshotter))
		}
		loop := reconcile.Loop{Applier: b.applier(steps), Depth: state.Ordinary}
		if slices.ContainsFunc(plan.Work, func(work reconcile.Work) bool { return work.IsDamaged() }) {
			loop.Depth = b.depth()
		}
		if i == 0 && mode != verify.None {
			loop.CRIPatience = reconcile.CRILag
		}
		if err := b.converge(ctx, loop, plan.Desired.Snapshotter); err != nil {
			return verify.Proof{}, fmt.Errorf("verifying: %w", err)
		}
	}
	return verify.Prove(ctx, b.Session, request)
}

// converge sees this bake's images to be whole. Those of other groups are repaired, if they can be.
func (b *bake) converge(ctx context.Context, loop reconcile.Loop, snapshotter string) error {
	own, others := b.desired(snapshotter)
	if _, err := loop.Converge(ctx, own); err != nil || len(others.Images) == 0 {
		return err
	}
	if _, err := loop.Converge(ctx, others); err != nil {
		b.warnf("an image of another group is not whole: %v", err)
	}
	return nil
}
