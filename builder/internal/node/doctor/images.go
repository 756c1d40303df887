//go:build linux

package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// look is one observation of the baked images and their kept copy.
type look struct {
	baked    state.Desired
	observed *state.Observed
	flaws    []state.KeptFlaw
}

// isKept reports whether no flaw was found in an image's kept copy.
func (l look) isKept(image state.Image) bool {
	blobs := state.BlobsOf([]state.Image{image})
	return !slices.ContainsFunc(l.flaws, func(flaw state.KeptFlaw) bool { return blobs[flaw.Blob.Digest] })
}

// looking says how to take a look.
type looking struct {
	// receipt may be nil.
	receipt *receipt.Receipt
	// also are observed too.
	also state.Desired
	deep bool
	// asksCRI also requires that CRI knows each name.
	asksCRI bool
}

func takeLook(ctx context.Context, s *host.Session, how looking) (look, error) {
	var check host.Check
	if how.deep || receipt.Crashed(s.Root) {
		check.Depth = state.Deep
	}
	if how.asksCRI {
		check.CRIPatience = reconcile.CRIGlance
	}
	var snapshotters []string
	if how.receipt != nil {
		snapshotters = how.receipt.Snapshotters
	}
	baked := state.Want(how.receipt.Merged(), s.Node.Snapshotter(), snapshotters)
	all := baked
	all.Images = slices.Concat(baked.Images, how.also.Images)
	seen, err := s.Observe(ctx, state.Goal{Stores: []state.Desired{all}, Images: how.receipt.Merged()}, check)
	if err != nil {
		return look{}, err
	}
	isSound := func(flaw state.KeptFlaw) bool { return flaw.Err == nil }
	return look{baked: baked, observed: seen.Stores[0], flaws: slices.DeleteFunc(seen.KeptFlaws, isSound)}, nil
}

func (d *doctor) checkImages(ctx context.Context, servesCRI bool) error {
	before := len(d.out.Findings)
	sandbox, whyNone := d.sandboxImage(ctx)
	l, err := takeLook(ctx, d.Session, looking{receipt: d.out.Receipt, also: sandbox, deep: d.deep, asksCRI: servesCRI})
	if err != nil {
		d.findStoreUnreadable(err)
		return nil
	}
	if whyNone != nil {
		d.findNoSandboxImage(whyNone, l)
	}
	for _, difference := range reconcile.Compare(sandbox, l.observed) {
		d.checkSandboxImage(difference)
	}
	toldOfSandbox := len(d.out.Findings) > before && d.canRestoreSandbox()

	if l.observed.Unseen != nil {
		d.find("files-unseen", Error, "run this on the node itself, or mount containerd's root at the same path", "no image's files could be looked at, as %v", l.observed.Unseen)
	}
	if l.observed.CRIError != nil {
		d.find("cri-unavailable", Error, restart, "%v", l.observed.CRIError)
	}
	for _, difference := range reconcile.Compare(l.baked, l.observed) {
		d.checkBakedImage(l, difference, difference.Image.Pause && toldOfSandbox)
		if stateOf(difference, l.observed) == Whole {
			d.out.Whole++
		}
		if d.deep {
			d.checkCompared(difference.Image, l.observed)
		}
	}
	d.checkKept(l)
	return nil
}

func (d *doctor) checkBakedImage(l look, difference reconcile.Difference, toldAlready bool) {
	image := difference.Image
	title := d.out.Receipt.Title(image)
	if difference.NeedsWork() && !toldAlready {
		comesBack := difference.IsAbsent() && d.restoresAtStart() && l.isKept(image)
		// A pause image that the config does not name stops no pod.
		unused := image.Pause && !d.canRestoreSandbox()
		stopsPods := difference.StopsContainers() && !comesBack && !unused
		failsDeepCheck := d.deep && difference.IsDamaged()
		d.find("baked-image-incomplete", errorIf(stopsPods || failsDeepCheck), d.repair(),
			"%s: %s", title, difference.Describe(reconcile.Present()))
	}
	if moved := difference.Subjects(reconcile.MovedName); len(moved) > 0 {
		fix := d.command("forget") + " " + quote(title)
		if image.Pause { // that would leave the sandbox image unguarded
			fix = d.rebake()
		}
		d.find("baked-name-moved", Warning, fix, "someone pointed %s at another image than the baked one, and the guard leaves that name alone", reconcile.Listed(moved))
	}
}

// checkCompared tells of an image whose files a deep check could not compare with its layers.
func (d *doctor) checkCompared(image state.Image, observed *state.Observed) {
	for _, name := range image.ChainIDs() {
		if why := observed.Snapshots[name].Uncompared; why != nil {
			d.find("deep-check-incomplete", Error, d.reinstall(image.Group), "the files of %s could not be compared with its layers: %v", d.out.Receipt.Title(image), why)
			return
		}
	}
}

func (d *doctor) checkKept(l look) {
	for _, flaw := range l.flaws {
		fix := d.command("repair") + " --deep"
		if l.observed.Blobs[flaw.Blob.Digest] != state.Present {
			fix = d.reinstall(flaw.Image.Group)
		}
		d.find("kept-blob-damaged", Warning, fix, "%v, so %s could not be restored", flaw.Err, d.out.Receipt.Title(flaw.Image))
	}
}

// checkPinLabels finds labels that were meant to pin, and do not.
func (d *doctor) checkPinLabels() {
	for _, name := range slices.Sorted(maps.Keys(d.listed.Records)) {
		record := d.listed.Records[name]
		for _, key := range slices.Sorted(maps.Keys(record.Labels)) {
			if !record.Pinned() && looksLikePin(key) {
				d.find("pin-label-misspelt", Warning, d.pin(name),
					"%q has the label %s=%s, and only %s=%s pins", name, key, record.Labels[key], state.PinLabel, state.PinValue)
			}
		}
	}
}

func looksLikePin(key string) bool {
	if key == "io.cattle.k3s.pinned" {
		return false
	}
	key = strings.ToLower(key)
	return strings.HasSuffix(key, "pinned") || levenshtein.Distance(key, state.PinLabel, nil) <= 3
}
