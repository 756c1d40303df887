//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/store"
)

// undo lists the steps that take a commit back, in the order in which their changes were made.
type undo []func(context.Context) error

func (u undo) run(ctx context.Context) (err error) {
	ctx, cancel := store.CleanupContext(ctx)
	defer cancel()
	for _, step := range slices.Backward(u) {
		err = errors.Join(err, step(ctx))
	}
	if err != nil {
		return fmt.Errorf("taking the changes back: %w", err)
	}
	return nil
}

func (in *install) run(ctx context.Context) error {
	if err := in.connect(ctx); err != nil {
		return err
	}
	in.closers = append(in.closers, in.disconnect)
	// An earlier step of the build may have moved the root or changed the snapshotter, and not restarted.
	if file := in.node.Stale(in.client); file != "" && in.node.Managed(ctx) {
		in.infof("restarting containerd, as %s changed after it started", file)
		steady, cancel := store.CleanupContext(ctx)
		defer cancel()
		if err := in.reload(steady); err != nil {
			return fmt.Errorf("on the config as we found it, %w", err)
		}
		in.out.Changed, in.out.Restarted = true, true
	}
	if err := in.checkRoot(); err != nil {
		return err
	}
	have, err := in.state(ctx)
	if err != nil {
		return err
	}
	todo, err := in.planImages(ctx, have)
	if err != nil {
		return err
	}
	if err := in.transact(ctx, todo, have); errors.Is(err, syscall.ENOSPC) {
		return fmt.Errorf("%w\nthe disk is full: enlarge the volume, or bake fewer images", err)
	} else if err != nil {
		return err
	}
	return in.finish(ctx)
}

// transact stages, commits and verifies, or else leaves the node's images and config as they were.
func (in *install) transact(ctx context.Context, todo []difference, have *store.State) (err error) {
	var lease *store.Lease
	if len(todo) > 0 {
		in.out.Changed = true
		if lease, err = in.client.Lease(ctx); err != nil {
			return err
		}
	}
	var steps undo
	defer func() {
		if err != nil {
			err = errors.Join(err, steps.run(ctx))
		}
		if lease != nil && in.client != nil {
			err = errors.Join(err, lease.On(in.client).Release(ctx, err != nil))
		}
	}()
	if err := in.stage(ctx, lease, todo); err != nil {
		return err
	}

	steps = append(steps, in.restoreReceipt)
	wrote, err := in.kept.Keep(ctx, in.want.Guarded(), firstOf{in.blobs, have.Blobs}, store.ContentDir(in.dataRoot()))
	if err == nil && wrote {
		err = rootfs.SyncFS(string(in.kept.Dir))
	}
	if err := in.note(wrote, err); err != nil {
		return fmt.Errorf("keeping a copy: %w", err)
	}
	if err := in.note(in.want.Save(in.Root)); err != nil {
		return err
	}
	for _, d := range todo {
		if err := in.name(ctx, lease, d, have, &steps); err != nil {
			return err
		}
	}
	unloaded, err := in.editConfig(ctx, &steps)
	if err != nil {
		return err
	}
	return in.prove(ctx, unloaded)
}

func (in *install) stage(ctx context.Context, lease *store.Lease, todo []difference) error {
	if len(todo) == 0 {
		return nil
	}
	staging := store.Staging{From: in.blobs, Snapshotter: in.node.Snapshotter(), Progress: in.Progress}
	for _, d := range todo {
		if err := d.discardDamage(ctx, in.client, staging.Snapshotter); err != nil {
			return err
		}
		staging.Images = append(staging.Images, store.Image{Resolved: d.image.Resolved(), Unpack: d.image.Unpack})
	}
	if len(todo) == 1 {
		in.infof("importing %s", todo[0].image.Source)
	} else {
		in.infof("importing %d images", len(todo))
	}
	return lease.Stage(ctx, staging)
}

func (in *install) restoreReceipt(context.Context) (err error) {
	if in.old == nil {
		_, err = in.Root.Remove(receipt.File)
	} else {
		_, err = in.old.Save(in.Root)
	}
	if err == nil {
		_, err = in.kept.Prune(in.old.Guarded())
	}
	return err
}

// name points an image's names at it.
func (in *install) name(ctx context.Context, lease *store.Lease, d difference, have *store.State, steps *undo) error {
	names := outdated(d.image, have)
	if d.noContent || d.damaged() { // CRI may have given up on it at start
		names = d.image.Names
	}
	for _, name := range names {
		before, existed := have.Records[name]
		if existed {
			if err := lease.Hold(ctx, before.Target); err != nil {
				return err
			}
		}
		*steps = append(*steps, func(ctx context.Context) error {
			if in.client == nil {
				return nil // containerd does not start at all, which the failure says
			} else if !existed {
				return in.client.Delete(ctx, name)
			}
			return in.client.Put(ctx, name, store.Record{Target: before.Target, Labels: map[string]string{
				store.PinLabel: before.Labels[store.PinLabel], store.SourceLabel: before.Labels[store.SourceLabel],
			}})
		})
		if err := in.client.Put(ctx, name, record(d.image)); err != nil {
			return err
		}
	}
	return nil
}

// editConfig returns why the daemon is not using the new config, if it is not.
func (in *install) editConfig(ctx context.Context, steps *undo) (unloaded string, err error) {
	if len(in.out.Changes) > 0 {
		in.out.Changed = true
		for _, change := range in.out.Changes {
			for _, edit := range change.Edits {
				in.Log.Info(edit.String())
			}
		}
		change, err := in.changeConfig(ctx, in.out.Changes)
		if err != nil {
			return "", err
		}
		*steps = append(*steps, change.revert)
		in.out.Restarted = in.out.Restarted || change.restart && in.node.Running
	}
	if !in.reloadable(ctx) && in.node.Stale(in.client) != "" {
		unloaded = "containerd runs outside systemd and has not read its new config"
		in.warnf("%s: restart it, then run prebake verify", unloaded)
	}
	return unloaded, nil
}

func (in *install) prove(ctx context.Context, unloaded string) (err error) {
	if unloaded != "" && in.Verify == Auto && in.client.AwaitCRI(ctx) != nil { // it started with CRI off
		in.Verify = None
	}
	in.out.Proof, err = in.verify(ctx, in.Verify, in.want.Pause().ID(), unloaded)
	if in.node.Flavor == node.AL2023 && in.node.StandIn == nil && !in.node.NodeadmHasRun() {
		in.unproved(&in.out.Proof, "nodeadm has not written containerd's config yet, and the one that it will write at boot is not proved")
	}
	return err
}

// finish does what a working node does not depend on. A rerun completes it.
func (in *install) finish(ctx context.Context) error {
	if err := in.note(in.writePauseTar(ctx)); err != nil {
		return err
	}
	if err := in.note(in.retire(ctx, in.want)); err != nil {
		return err
	}
	if err := in.client.DropStaleLeases(ctx); err != nil {
		return err
	}
	link := in.node.RemoveDockershim
	if in.want.DockershimSocket {
		link = in.node.AddDockershim
	}
	if err := in.note(link()); err != nil {
		return err
	}
	newBinary := false
	if in.Binary != "" {
		var err error
		if newBinary, err = in.node.InstallBinary(in.Binary); in.note(newBinary, err) != nil {
			return err
		}
	}
	if !in.want.Guard {
		return in.note(in.node.RemoveGuard(ctx))
	}
	return in.note(in.node.AddGuard(ctx, newBinary))
}
