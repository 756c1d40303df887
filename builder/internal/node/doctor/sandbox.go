//go:build linux

package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
)

// findSandboxImage returns what the configured sandbox image should be like, baked or not.
// If there is none to compare, it makes the finding, and the result has no image.
func (d *doctor) findSandboxImage(ctx context.Context) reconcile.Desired {
	name := d.Node.SandboxImage()
	snapshotter := d.Node.Snapshotter()
	image, err := reconcile.SandboxIn(ctx, d.listed, name, reconcile.FirstOf(d.Blobs()))
	switch {
	case errors.Is(err, reconcile.ErrNoSandboxImage):
		comesBack := d.canRestoreSandbox() && d.restoresAtStart(ctx)
		d.find("sandbox-image-absent", errorIf(!comesBack), d.restoreSandbox(),
			"containerd has no %q (%s), so every pod would first have to pull it", name, d.Node.Config.SandboxImage.Where())
	case err != nil:
		d.find("sandbox-image-damaged", Error, d.restoreSandbox(), "%v", err)
	default:
		return reconcile.Want([]receipt.Image{image}, snapshotter, nil)
	}
	return reconcile.Want(nil, snapshotter, nil)
}

func (d *doctor) checkSandboxImage(difference reconcile.Difference) {
	name := d.Node.SandboxImage()
	isPinned := func(other string) bool { return d.listed.Records[other].Pinned() }
	if !slices.ContainsFunc(d.listed.NamesOf(difference.Image.ID()), isPinned) {
		d.find("sandbox-image-unpinned", Warning, d.pin(containerd.NameForCRI(name)), "%q has no pin, so kubelet will delete it when the disk fills", name)
	}

	const notUnpacked = "sandbox-image-not-unpacked"
	switch {
	case difference.Has(reconcile.LostSnapshot):
		d.find(notUnpacked, Error, d.restoreSandbox(), "%q has lost its snapshot in %s", name, difference.Snapshotter)
	case difference.Has(reconcile.NotUnpacked) && !difference.HasLayers:
		d.find(notUnpacked, Error, d.restoreSandbox(), "%q is not unpacked in %s, and its layers are gone", name, difference.Snapshotter)
	case difference.Has(reconcile.NotUnpacked) && containerd.IsRemote(difference.Snapshotter):
		d.find(notUnpacked, Error, d.restoreSandbox(), "%q is not unpacked in %s, which would ask the registry for it", name, difference.Snapshotter)
	case difference.Has(reconcile.NotUnpacked):
		d.find(notUnpacked, Warning, d.restoreSandbox(), "%q is not unpacked in %s: the first pod will do that, and a remote snapshotter would ask the registry", name, difference.Snapshotter)
	}

	switch {
	case difference.IsDamaged():
		d.find("sandbox-image-damaged", Error, d.restoreSandbox(), "in %q, %s is not what the image holds, as after a power cut", name, reconcile.Listed(difference.Damage()))
	case difference.Has(reconcile.MissingName, reconcile.MissingBlob, reconcile.UnknownToCRI):
		d.find("sandbox-image-damaged", Error, d.restoreSandbox(), "%q: %s", name, difference.Describe(reconcile.Present()))
	}
}
