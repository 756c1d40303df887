//go:build linux

package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// sandboxImage returns what the configured sandbox image should be like, baked or not.
// If there is none to compare, the result has no image, and the error says why.
func (d *doctor) sandboxImage(ctx context.Context) (state.Desired, error) {
	image, err := d.SandboxIn(ctx, d.listed, d.Node.SandboxImage())
	if err != nil {
		return state.Want(nil, d.Node.Snapshotter(), nil), err
	}
	return state.Want([]state.Image{image}, d.Node.Snapshotter(), nil), nil
}

func (d *doctor) findNoSandboxImage(why error, l look) {
	if !errors.Is(why, host.ErrNoSandboxImage) {
		d.find("sandbox-image-damaged", Error, d.restoreSandbox(), "%v", why)
		return
	}
	pause := d.out.Receipt.Pause()
	comesBack := pause != nil && d.canRestoreSandbox() && d.restoresAtStart() && l.isKept(*pause)
	d.find("sandbox-image-absent", errorIf(!comesBack), d.restoreSandbox(),
		"containerd has no %q (%s), so every pod would first have to pull it", d.Node.SandboxImage(), d.Node.Config.SandboxImage.Where())
}

func (d *doctor) checkSandboxImage(difference reconcile.Difference) {
	name := d.Node.SandboxImage()
	isPinned := func(other string) bool { return d.listed.Records[other].Pinned() }
	if !slices.ContainsFunc(d.listed.NamesOf(difference.Image.ID()), isPinned) {
		d.find("sandbox-image-unpinned", Warning, d.pin(state.NameForCRI(name)), "%q has no pin, so kubelet will delete it when the disk fills", name)
	}

	const notUnpacked = "sandbox-image-not-unpacked"
	switch {
	case difference.Has(reconcile.LostSnapshot):
		d.find(notUnpacked, Error, d.restoreSandbox(), "%q has lost its snapshot in %s", name, difference.Snapshotter)
	case difference.Has(reconcile.NotUnpacked) && !difference.HasLayers:
		d.find(notUnpacked, Error, d.restoreSandbox(), "%q is not unpacked in %s, and its layers are gone", name, difference.Snapshotter)
	case difference.Has(reconcile.NotUnpacked) && state.IsRemote(difference.Snapshotter):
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
