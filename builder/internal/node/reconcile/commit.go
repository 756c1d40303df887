//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// undo lists the steps that take a commit back, in the order in which their changes were made.
type undo []func(context.Context) error

// run stops at a step that fails. The node is then as a kill would have left it, which works.
func (u undo) run(ctx context.Context) error {
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	for _, step := range slices.Backward(u) {
		if err := step(ctx); err != nil {
			return fmt.Errorf("taking the changes back, some of which stay: %w", err)
		}
	}
	return nil
}

func (in *install) run(ctx context.Context) error {
	if err := in.connect(ctx); err != nil {
		return err
	}
	in.closers = append(in.closers, in.disconnect)
	if err := in.catchUp(ctx); err != nil {
		return err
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
	if err := in.transact(ctx, todo, have); diskFull(err) {
		return fmt.Errorf("%w\nthe disk is full: enlarge the volume, or bake fewer images", err)
	} else if err != nil {
		return err
	}
	return in.finish(ctx)
}

// catchUp restarts a daemon whose config an earlier step of the build changed: the root or the snapshotter
// may have moved. If pods run, it is not restarted at all, as nobody knows that it would come back.
func (in *install) catchUp(ctx context.Context) error {
	file := in.node.Stale(in.client)
	if file == "" || !in.node.Managed(ctx) {
		return nil
	}
	if in.leaveRunning = in.client.RunsPods(ctx); in.leaveRunning {
		return nil
	}
	in.infof("restarting containerd, as %s changed after it started", file)
	ctx, cancel := containerd.CleanupContext(ctx)
	defer cancel()
	if err := in.reload(ctx); err != nil {
		return fmt.Errorf("on the config as we found it, %w", err)
	}
	in.out.Changed, in.out.Restarted = true, true
	return nil
}

// transact stages, commits and verifies, or else leaves the node's images and config as they were.
func (in *install) transact(ctx context.Context, todo []difference, have *containerd.State) (err error) {
	var lease *containerd.Lease
	if len(todo) > 0 {
		in.out.Changed = true
		if lease, err = in.client.Lease(ctx); err != nil {
			return err
		}
	}
	var steps undo
	defer func() {
		if err != nil && !errors.Is(err, errConfigStays) {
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
	wrote, err := in.kept.Keep(ctx, in.want.Guarded(), firstOf{in.blobs, have.Blobs}, containerd.ContentDir(in.dataRoot()), in.suspect)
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

func (in *install) stage(ctx context.Context, lease *containerd.Lease, todo []difference) error {
	if len(todo) == 0 {
		return nil
	}
	staging := containerd.Staging{From: in.blobs, Snapshotter: in.node.Snapshotter(), Progress: in.Progress}
	for _, d := range todo {
		if left, err := d.discardDamage(ctx, in.client, staging.Snapshotter); err != nil {
			return err
		} else if left != nil {
			in.warnf("%v", left)
		}
		for _, blob := range d.image.Blobs() {
			in.suspect[blob.Digest] = true
		}
		staging.Images = append(staging.Images, containerd.Image{Resolved: d.image.Resolved(), Unpack: d.image.Unpack})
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
func (in *install) name(ctx context.Context, lease *containerd.Lease, d difference, have *containerd.State, steps *undo) error {
	names := outdated(d.image, have)
	if d.noContent || d.damaged() { // CRI may have given up on it at start
		names = d.image.Names
	}
	revert := func(step func(context.Context) error) {
		*steps = append(*steps, func(ctx context.Context) error {
			if in.client == nil {
				return containerd.ErrNotRunning
			}
			return step(ctx)
		})
	}
	id := d.image.ID().String()
	if _, existed := have.Records[id]; !existed { // CRI adds this name by itself
		revert(func(ctx context.Context) error { return in.client.Delete(ctx, id) })
	}
	for _, name := range names {
		before, existed := have.Records[name]
		if existed {
			if err := lease.Hold(ctx, before.Target); err != nil {
				return err
			}
		}
		revert(func(ctx context.Context) error {
			if !existed {
				return in.client.Delete(ctx, name)
			}
			return in.client.Put(ctx, name, containerd.Record{Target: before.Target, Labels: map[string]string{
				containerd.PinLabel: before.Labels[containerd.PinLabel], containerd.SourceLabel: before.Labels[containerd.SourceLabel],
			}})
		})
		r := record(d.image)
		if !d.image.Pin && !slices.Contains(d.image.PinnedByOthers, name) {
			r.Labels[containerd.PinLabel] = ""
		}
		if err := in.client.Put(ctx, name, r); err != nil {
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
	if in.leaveRunning {
		unloaded = "containerd runs pods, and has not read a config that had changed before this run"
	} else if in.node.Stale(in.client) != "" && !in.reloadable(ctx) {
		unloaded = "containerd runs outside systemd and has not read its new config"
	}
	if unloaded == "" {
		in.inUse = nil
	} else {
		in.warnf("%s: restart it, then run this again", unloaded)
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
	if err := in.note(in.retire(ctx, in.want, in.inUse)); err != nil {
		return err
	}
	if len(receipt.LoadNotes(in.Root).Moved) > 0 {
		if err := receipt.UpdateNotes(in.Root, func(n *receipt.Notes) { n.Moved = nil }); err != nil {
			return err
		}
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
