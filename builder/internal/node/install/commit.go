//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// journal is the transaction of an install. It lists what takes each step back, in the order of the steps.
type journal []func(context.Context) error

// Do implements [reconcile.Transaction].
func (j *journal) Do(ctx context.Context, step, undo func(context.Context) error) error {
	*j = append(*j, undo)
	return step(ctx)
}

// undo stops at a step that fails. The node is then as a kill would have left it, which works.
func (j *journal) undo(ctx context.Context) error {
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	for _, step := range slices.Backward(*j) {
		if err := step(ctx); err != nil {
			return fmt.Errorf("taking the changes back, some of which stay: %w", err)
		}
	}
	return nil
}

// apply does the work, and copies program if that is not nil.
func (b *bake) apply(ctx context.Context, w work, program *guard.Program) (Outcome, error) {
	staged, err := b.stageProgram(ctx, program)
	if err != nil {
		return Outcome{}, err
	}
	if err := b.stage(ctx, w); err != nil {
		return Outcome{}, errors.Join(err, b.Store.Discard(ctx))
	}

	// Until here the guard has been free to work, however long a registry took.
	lock, err := b.lock.LockForCommit(ctx, b.SayWaiting)
	if err != nil {
		return Outcome{}, errors.Join(err, b.Store.Discard(ctx))
	}
	defer lock.Release()
	var steps journal
	committed, err := b.commit(ctx, w, staged, &steps)
	if errors.Is(err, node.ErrConfigStays) {
		return Outcome{}, err
	}
	if err != nil {
		return Outcome{}, errors.Join(err, steps.undo(ctx), b.Store.Discard(ctx))
	}
	if err := b.Store.Release(ctx); err != nil {
		return Outcome{}, err
	}
	if err := b.finish(ctx, committed, staged); err != nil {
		return Outcome{}, err
	}
	return b.outcome(committed), nil
}

// stageProgram puts the guard's program beside its place, and runs it there. It returns nil if none is to be copied.
func (b *bake) stageProgram(ctx context.Context, program *guard.Program) (*guard.Staged, error) {
	if program == nil {
		return nil, nil
	}
	staged, err := program.Stage()
	if err != nil {
		return nil, err
	}
	b.atEnd(func() error {
		staged.Discard()
		return nil
	})
	if !b.want.Guard {
		return staged, nil
	}
	command := "repair"
	if b.want.HasGroups() {
		command = "list" // a program without it cannot read this receipt
	}
	return staged, staged.Try(ctx, command)
}

func (b *bake) applier(transaction reconcile.Transaction) reconcile.Applier {
	return reconcile.Applier{
		Store:       b.Store,
		From:        b.blobs,
		Transaction: transaction,
		Rebuildable: reconcile.SnapshotsOf(slices.Concat(b.want.Guarded(), b.own)),
		Progress:    b.Progress,
	}
}

// commit makes the staged images the node's, and proves the result.
func (b *bake) commit(ctx context.Context, w work, program *guard.Staged, steps *journal) (result, error) {
	changes, err := b.replanConfig(ctx)
	if err != nil {
		return result{}, err
	}
	if program != nil && b.previous != nil && b.want.HasGroups() { // the node's present program may not know groups
		if err := b.note(program.Commit()); err != nil {
			return result{}, err
		}
	}

	if err := b.keep(ctx, w, steps); err != nil {
		return result{}, fmt.Errorf("keeping a copy: %w", err)
	}
	if err := steps.Do(ctx, b.saveReceipt, b.restoreReceipt); err != nil {
		return result{}, err
	}
	if err := b.applier(steps).Name(ctx, w.plans[0]); err != nil {
		return result{}, err
	}
	if err := b.editConfig(ctx, changes, steps); err != nil {
		return result{}, err
	}
	unloaded := b.whyUnloaded(ctx)
	if unloaded != "" {
		b.warnf("%s: restart it, then run this again", unloaded)
	}
	proof, err := b.prove(ctx, w, unloaded, steps)
	return result{changes: changes, proof: proof, unloaded: unloaded}, err
}

// replanConfig reads the config again, as staging may have taken long enough for someone to edit it.
func (b *bake) replanConfig(ctx context.Context) ([]config.Change, error) {
	if err := b.Node.Reread(); err != nil {
		return nil, err
	}
	changes, err := b.planConfig(b.want)
	if err != nil {
		return nil, err
	}
	return changes, b.catchUp(ctx)
}

// keep makes sure of the kept copy of this bake's images. Damage to another group's does not fail it,
// as two damaged groups could then never be baked again.
func (b *bake) keep(ctx context.Context, w work, steps *journal) error {
	plan := w.plans[0]
	keeping := receipt.Keeping{
		Guarded:  b.want.Guarded(),
		From:     b.blobs,
		Content:  b.Node.Content(),
		Imported: map[digest.Digest]bool{},
		Suspect:  receipt.BlobsOf(plan.Images()),
	}
	for _, work := range plan.Work {
		for _, blob := range work.Image.Blobs() {
			if work.Stage && plan.Observed.Blobs[blob.Digest] == state.Absent {
				keeping.Imported[blob.Digest] = true
			}
		}
	}
	maps.Copy(keeping.Suspect, w.flawed)

	own, others := b.desired(plan.Desired.Snapshotter)
	pinned := func(image receipt.Image) bool { return image.Pin }
	before := b.kept.Blobs()
	step := func(ctx context.Context) error {
		if err := b.note(b.kept.Keep(ctx, others.Only(pinned).Images, keeping)); err != nil {
			b.warnf("another group's kept copy is damaged: %v", err)
		}
		return b.note(b.kept.Keep(ctx, own.Only(pinned).Images, keeping))
	}
	return steps.Do(ctx, step, func(context.Context) error {
		maps.Copy(before, receipt.BlobsOf(b.previous.Guarded()))
		_, err := b.kept.Prune(before)
		return err
	})
}

func (b *bake) saveReceipt(context.Context) error {
	if err := notePruning(b.Root, toPrune(b.Root, b.previous, b.want, b.Prune)); err != nil {
		return err
	}
	return b.note(b.want.Save(b.Root))
}

func (b *bake) restoreReceipt(context.Context) error {
	if b.previous == nil {
		return receipt.Remove(b.Root)
	}
	_, err := b.previous.Save(b.Root)
	return err
}

func (b *bake) editConfig(ctx context.Context, changes []config.Change, steps *journal) error {
	if len(changes) == 0 {
		return nil
	}
	b.changed = true
	for _, change := range changes {
		for _, edit := range change.Edits {
			b.Log.Info(edit.String())
		}
		if change.Note != "" {
			b.Log.Info(change.Note)
		}
	}
	change, err := b.ChangeConfig(ctx, changes)
	if err != nil {
		return err
	}
	*steps = append(*steps, change.Revert)
	if change.Reloaded && b.Node.Running {
		b.restarted = true
	}
	return nil
}

// whyUnloaded says why the daemon is not using the new config, or returns "".
func (b *bake) whyUnloaded(ctx context.Context) string {
	if b.LeaveRunning {
		return "containerd runs pods, and has not read a config that had changed before this run"
	}
	if other := b.Node.ReadsOtherConfig(); other != "" {
		return fmt.Sprintf("containerd runs on %s, and not on %s", other, b.Node.Config.Path)
	}
	if b.Node.Stale(b.Store.Conn) != "" && !b.Reloadable(ctx) {
		return "containerd runs outside systemd and has not read its new config"
	}
	return ""
}
