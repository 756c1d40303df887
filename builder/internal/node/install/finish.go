//go:build linux

package install

import (
	"context"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// finish does what a working node does not depend on. A rerun completes it.
func (b *bake) finish(ctx context.Context, committed result, program *guard.Staged) error {
	if err := b.note(b.writePauseArchive(ctx)); err != nil {
		return err
	}
	if err := b.release(ctx, committed); err != nil {
		return err
	}
	if err := b.recordSizes(ctx); err != nil {
		return err
	}
	if err := b.clearMoved(); err != nil {
		return err
	}
	if err := b.GiveBack(ctx); err != nil {
		return err
	}
	link := b.Node.RemoveDockershim
	if b.want.DockershimSocket {
		link = b.Node.AddDockershim
	}
	if err := b.note(link()); err != nil {
		return err
	}
	if program != nil {
		if err := b.note(program.Commit()); err != nil {
			return err
		}
	}
	return b.settleGuard(ctx, program)
}

// settleGuard writes or removes the units, and then removes a small program of ours that they no longer run.
func (b *bake) settleGuard(ctx context.Context, program *guard.Staged) error {
	small := guard.SmallProgram(b.programPlace())
	if b.want.Guard {
		err := b.note(guard.Add(ctx, b.Node, program.Runner))
		if err != nil || program.Runner == small {
			return err
		}
	} else if err := b.note(guard.Remove(ctx, b.Node)); err != nil {
		return err
	}
	if !slices.Contains(b.want.Created, small) || b.Root.CheckWritable(small) != nil {
		return nil //nolint:nilerr // one in a read-only folder stays, and nothing runs it
	}
	return b.note(b.Root.Remove(small))
}

// writePauseArchive keeps an EKS node's archive the same image as the baked one, and reports whether it had to write.
// nodeadm imports the archive at boot for SOCI, and a stale one would move the name back.
func (b *bake) writePauseArchive(ctx context.Context) (bool, error) {
	if b.Node.Kind.Archive() == distro.NoArchive {
		return false, nil
	}
	pause := b.want.Pause()
	name := state.NameForCRI(b.want.PauseName)
	entry := bundle.Image{Source: pause.Source, Target: pause.Target(), Names: pause.Names, Pause: true, Settings: image.DefaultSettings()}
	isPause := func(image bundle.Image) bool { return image.Pause && image.Target.Digest == entry.Target.Digest }
	if !slices.ContainsFunc(b.source.Images, isPause) {
		if pausetar.Holds(ctx, b.Root, *pause) {
			return false, nil
		}
		// The node may lack the index's other manifests, without which ctr cannot import it.
		entry.Target = pause.Manifest
		entry.Names = []string{name}
	}
	return pausetar.Write(ctx, b.Root, name, entry, reconcile.FirstOf{b.kept, b.blobs})
}

// release lets go of the pins, the kept blobs and, if asked, the images that the receipt no longer wants.
func (b *bake) release(ctx context.Context, committed result) error {
	var spare []receipt.Pin
	if committed.unloaded != "" {
		spare = b.inUse
	}
	if err := retire(ctx, b.Session, b.want, spare); err != nil {
		return err
	}
	if err := b.note(b.want.Save(b.Root)); err != nil {
		return err
	}
	needed := receipt.BlobsOf(b.want.Guarded())
	if b.previous != nil {
		if err := b.note(b.kept.Prune(needed)); err != nil {
			return err
		}
	} else if unclaimed := len(b.kept.Blobs()) - len(needed); unclaimed > 0 {
		b.warnf("%s has %d kept blobs of a bake whose receipt is gone: they stay until the next bake, which should be of that bundle if its images are still wanted", receipt.Dir, unclaimed)
	}
	if !b.Prune {
		return nil
	}
	return b.note(prune(ctx, b.Session, b.want, b.released))
}

// recordSizes notes what each snapshot takes on the disk, so that the guard need not guess.
func (b *bake) recordSizes(ctx context.Context) error {
	known := receipt.LoadSizes(b.Root)
	sizes := receipt.Sizes{}
	for _, snapshotter := range b.snapshotters() {
		desired := reconcile.Want(b.want.Merged(), snapshotter, b.want.Snapshotters)
		for _, image := range desired.Images {
			for _, name := range image.ChainIDs() {
				if _, found := known[name]; !found && image.Unpack {
					if size, err := b.Store.DiskUsage(ctx, snapshotter, name); err == nil { // else the guard reads the layer
						known[name] = size
					}
				}
				if size, found := known[name]; found {
					sizes[name] = size
				}
			}
		}
	}
	return sizes.Save(b.Root)
}

// clearMoved forgets that someone had moved a name, if this bake has taken it back or released it.
func (b *bake) clearMoved() error {
	_, others := b.desired(b.Node.Snapshotter())
	theirs := namesOf(others.Images)
	moved := slices.DeleteFunc(slices.Clone(others.Moved), func(name string) bool { return !theirs[name] })
	if len(moved) == len(others.Moved) {
		return nil
	}
	return receipt.UpdateNotes(b.Root, func(notes *receipt.Notes) { notes.Moved = moved })
}
