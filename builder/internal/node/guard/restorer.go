//go:build linux

package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/store"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/space"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Repaired is the fate of one image that needed a repair.
type Repaired struct {
	// Image is its title, and Found what was wrong with it.
	Image, Found string
	// Err is nil only if it was observed again afterwards, and was whole.
	Err error

	// damaged means that files of it were wrong, which a lesser check might miss.
	damaged bool
}

// restorer brings a receipt's images back from local disk. It is for one goroutine, and has a lease of its own.
type restorer struct {
	*node.Session
	receipt *receipt.Receipt
	kept    receipt.Kept
	lease   *store.Lease
	from    bundle.Blobs
	// fromArchive is set on a node that we never baked, whose receipt is made up. Nothing of ours is written there.
	fromArchive bool
}

func newRestorer(s *node.Session, r *receipt.Receipt) (*restorer, error) {
	kept, err := receipt.OpenKept(s.Root)
	if err != nil {
		return nil, err
	}
	local := reconcile.NewLocal(kept, s.Blobs()...)
	guarded := receipt.BlobsOf(r.Guarded())
	local.OnFallback = func(blob digest.Digest, flaw error) {
		if guarded[blob] {
			s.Log.Warn(flaw.Error() + ", so containerd's copy is used: run prebake repair --deep")
		}
	}
	return &restorer{Session: s, receipt: r, kept: kept, lease: s.Store.NewLease(), from: local}, nil
}

// desired returns what the node's present snapshotter should hold: pause first, then small images before large ones.
func (r *restorer) desired() reconcile.Desired {
	desired := reconcile.Want(r.receipt.Merged(), r.Node.Snapshotter(), r.receipt.Snapshotters)
	rank := func(image receipt.Image) int64 {
		if image.Pause {
			return -1
		}
		return image.Size()
	}
	slices.SortStableFunc(desired.Images, func(a, b receipt.Image) int { return cmp.Compare(rank(a), rank(b)) })
	// No pod starts without pause, so its names come back even if they were once moved.
	desired.Moved = receipt.LoadNotes(r.Root).Moved
	if pause := r.receipt.Pause(); pause != nil {
		desired.Moved = without(desired.Moved, pause.Names)
	}
	return desired
}

// loop returns one that waits for CRI up to patience, or with none does not ask it.
func (r *restorer) loop(depth state.Depth, patience time.Duration) reconcile.Loop {
	if !r.Node.ServesCRI() {
		patience = 0
	}
	applier := reconcile.Applier{
		Store:       r.lease,
		From:        r.from,
		Transaction: reconcile.Unrecorded{},
		Rebuildable: reconcile.SnapshotsOf(r.receipt.Guarded()),
	}
	return reconcile.Loop{Applier: applier, Depth: depth, CRIPatience: patience}
}

// look observes images and plans their repair. It changes none of them, and needs no lock.
func (r *restorer) look(ctx context.Context, desired reconcile.Desired, depth state.Depth, patience time.Duration) (reconcile.Plan, error) {
	if err := r.CheckRoot(); err != nil {
		return reconcile.Plan{}, err
	}
	loop := r.loop(depth, patience)
	loop.Vet = depth == state.Counted && !r.fromArchive
	observed, err := loop.Observe(ctx, desired)
	if observed == nil && ctx.Err() == nil {
		moved, _ := r.SetAsideCorrupt()
		if moved && !r.Node.Store().HasDatabase() {
			return reconcile.Plan{}, r.restartStoreless(ctx)
		}
		if moved { // a snapshotter opens its database anew for each call until that works
			observed, err = loop.Observe(ctx, desired)
		}
	}
	if err != nil {
		return reconcile.Plan{}, err
	}
	_ = r.Store.Mark(ctx, observed) // it only makes later checks cheaper, and a full disk must not stop a repair
	return reconcile.NewPlan(desired, observed), nil
}

// restartStoreless is the one restart of a repair, and always returns an error. A containerd that could not open its
// database goes on running with no store and no CRI, and never tries again. Nothing runs on it, so nothing is disturbed.
func (r *restorer) restartStoreless(ctx context.Context) error {
	const cause = "containerd started without its database"
	if !r.Node.Managed(ctx) {
		return errors.New(cause + ": restart it, then run this again")
	}
	if err := r.Node.RestartWithoutWaiting(ctx); err != nil {
		return fmt.Errorf("%s: %w", cause, err)
	}
	return errors.New(cause + ", so it is being restarted: the repair follows that")
}

// restore carries a plan out, and tells of each image that is then seen to be whole. The caller shares the lock.
func (r *restorer) restore(ctx context.Context, plan reconcile.Plan, depth state.Depth) []Repaired {
	loop := r.loop(depth, reconcile.CRILag)
	apply := func(ctx context.Context, one reconcile.Plan) error { return r.apply(ctx, loop, one) }
	var results []Repaired
	for _, repair := range loop.Restore(ctx, plan, apply) {
		image := repair.Found.Image
		result := Repaired{Image: r.receipt.Title(image), Found: repair.Found.Describe(reconcile.Past()), Err: repair.Err}
		result.damaged = repair.Found.IsDamaged()
		if result.Err != nil && ctx.Err() != nil {
			result.Err = context.Cause(ctx)
		}
		if result.Err == nil {
			r.noteRestored(ctx, image, result)
		}
		results = append(results, result)
	}
	return results
}

func (r *restorer) apply(ctx context.Context, loop reconcile.Loop, one reconcile.Plan) error {
	work := one.Work[0]
	var noRoom error
	if !work.Image.Pause && (work.Stage || len(work.Refill) > 0) {
		noRoom = r.checkRoom(ctx, work, one)
	}
	if noRoom != nil && work.Stage {
		return noRoom
	}
	if noRoom != nil { // its names and pins take none
		work.Refill = nil
	}
	if err := loop.Apply(ctx, one.For(work)); err != nil {
		return errors.Join(err, r.lease.Discard(ctx))
	}
	return errors.Join(noRoom, r.lease.Release(ctx))
}

// checkRoom refuses a repair that would take the disk below kubelet's own limit.
func (r *restorer) checkRoom(ctx context.Context, work reconcile.Work, plan reconcile.Plan) error {
	image := work.Image
	image.Unpack = work.Unpack
	images := []receipt.Image{image}
	sizes := receipt.LoadSizes(r.Root)
	if err := space.Complete(ctx, sizes, images, plan.Observed, r.from); err != nil {
		return err
	}
	store, err := space.DiskOf(r.Node.Store().DataRoot)
	if err != nil {
		return err
	}
	// The snapshotter may have a volume of its own, as SOCI has on an instance store.
	snapshotter := plan.Desired.Snapshotter
	files, err := space.DiskOf(cmp.Or(r.Store.SnapshotterFolder(ctx, snapshotter), r.Node.Store().DataRoot))
	if err != nil {
		return err
	}
	need := space.Measure(images, plan.Observed, sizes)
	if files.Device == store.Device {
		return checkReserve(store, need.Likely, r.Node.DataRoot)
	}
	return errors.Join(
		checkReserve(store, need.Blobs, r.Node.DataRoot),
		checkReserve(files, need.Likely-need.Blobs, "the disk of the snapshotter "+snapshotter))
}

func checkReserve(disk space.Disk, need int64, place string) error {
	if need > 0 && float64(disk.Free-need) < space.Reserve*float64(disk.Size) {
		return failure.DiskFull.Mark(fmt.Errorf("it needs about %s, which would leave less than %.0f%% of %s free: free some space",
			space.Text(need), 100*space.Reserve, place))
	}
	return nil
}

func (r *restorer) noteRestored(ctx context.Context, image receipt.Image, result Repaired) {
	switch {
	case r.fromArchive:
		r.Infof("restored %s from %s: %s", result.Image, distro.PauseArchive, result.Found)
		return
	case image.Pause || !image.Pin:
		r.Infof("restored %s: %s", result.Image, result.Found)
	default:
		r.kept.Share(ctx, image, r.receipt.Guarded(), r.Node.Content())
		r.Infof("restored %s: %s; \"prebake forget %[1]s\" releases the image", result.Image, result.Found)
	}
	_ = receipt.UpdateNotes(r.Root, func(notes *receipt.Notes) { // a full disk must not fail the repair
		notes.Repairs++
		notes.LastRepair = time.Now().UTC().Truncate(time.Second)
	})
}

// noteMoved remembers which names of a plan's images lead elsewhere. When kubelet later collects that other image,
// containerd no longer shows it, and bringing the name back would quietly downgrade the pods that use it.
func (r *restorer) noteMoved(plan reconcile.Plan) {
	var moved, inPlace []string
	for _, d := range reconcile.Compare(plan.Desired, plan.Observed) {
		if !d.Image.Pause {
			moved = append(moved, d.Subjects(reconcile.MovedName)...)
			inPlace = append(inPlace, d.Held...)
		}
	}
	update := func(known []string) []string {
		return append(without(known, inPlace), without(moved, known)...)
	}
	if known := receipt.LoadNotes(r.Root).Moved; !slices.Equal(update(known), known) {
		_ = receipt.UpdateNotes(r.Root, func(notes *receipt.Notes) { notes.Moved = update(notes.Moved) }) // as above
	}
}

// warnOfOtherSandbox says when the boot has given pods another sandbox image than the one that is guarded.
func (r *restorer) warnOfOtherSandbox() {
	setting := r.Node.Config.SandboxImage
	pause := r.receipt.Pause()
	if pause == nil || r.fromArchive {
		return
	}
	if other := r.Node.ReadsOtherConfig(); other != "" {
		r.Log.Warn(fmt.Sprintf("containerd runs on %s, and the bake edited %s: run prebake doctor", other, r.Node.Config.Path))
	}
	isGuarded := func(image receipt.Image) bool {
		return slices.Contains(image.Names, state.NameForCRI(setting.Value))
	}
	if !slices.ContainsFunc(r.receipt.Guarded(), isGuarded) {
		r.Log.Warn(fmt.Sprintf("containerd's sandbox image is %q (%s), not the baked %q, so pods depend on an image that is not guarded: run prebake doctor",
			setting.Value, setting.Where(), r.receipt.PauseName))
	}
}

// mendReceipt makes the receipt and its copy agree. The caller shares the lock.
func (r *restorer) mendReceipt() error {
	return receipt.Alone(r.Root, func() error {
		mended, err := receipt.Mend(r.Root)
		if mended {
			r.Log.Warn(receipt.File + " was damaged or gone, and was written again from its copy")
		}
		return err
	})
}

func without(names, others []string) []string {
	drop := map[string]bool{}
	for _, name := range others {
		drop[name] = true
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return drop[name] })
}
