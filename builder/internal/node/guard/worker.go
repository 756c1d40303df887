//go:build linux

package guard

import (
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// quietTime lets a burst of deletions, such as those of all an image's names, end in one repair.
	quietTime = 250 * time.Millisecond
	// retryTime follows a pass that could not look at the store.
	retryTime = 5 * time.Second
)

// worker guards either the pause image or all the others.
type worker struct {
	pause bool
	pacer *pacer
	wake  chan struct{}
	files fileWatch
	// needs has the snapshots and blobs of this worker's images. Every pod's end deletes others.
	needs atomic.Pointer[map[string]bool]
	// told has the last trouble told of each image, so that none is told twice running.
	told map[string]string
	// unmended has the images that are in trouble, each with the depth of the look that shows it.
	unmended map[string]state.Depth
}

func (w *worker) notice(deleted string) {
	needs := w.needs.Load()
	isOurs := needs != nil && (*needs)[deleted]
	if deleted != "" && !isOurs {
		return
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *worker) run(ctx context.Context, s *node.Session) error {
	w.files = fileWatch{}
	defer w.files.close()
	w.told = map[string]string{}
	w.unmended = map[string]state.Depth{}
	// Lost images come first. Then every file is counted, and after a crash compared with its layer.
	depths := []state.Depth{state.Ordinary, state.Counted}
	crashed := !w.pause && receipt.Crashed(s.Root)
	if crashed {
		s.Log.Info("the node was not shut down cleanly, so every baked file is checked in the background")
		depths = append(depths, state.Deep)
	}
	for {
		depth := state.Ordinary
		if len(depths) > 0 {
			depth = depths[0]
		}
		again, err := w.pass(ctx, s, depth)
		if errors.Is(err, receipt.ErrNotBaked) || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		w.tell(s, "", "cannot repair", err)
		switch {
		case err != nil:
			again = time.Now().Add(retryTime)
		case len(depths) > 1:
			depths = depths[1:]
			// containerd does not confirm a subscription, so the next look also covers the moment before it began.
			again = earliest(again, time.Now().Add(time.Second))
		default:
			depths = nil
		}
		if crashed && depths == nil && !slices.Contains(slices.Collect(maps.Values(w.unmended)), state.Deep) {
			crashed = false
			s.Log.Info("the deep check is done")
			noteRunning(s.Target)
		}
		filesWent, err := w.sleep(ctx, again)
		if err != nil {
			return err
		}
		if filesWent && len(depths) == 0 {
			depths = []state.Depth{state.Counted}
		}
	}
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}

// sleep waits for a change, or until a time if that is not zero. It reports whether the change was one of files.
func (w *worker) sleep(ctx context.Context, until time.Time) (bool, error) {
	var timer <-chan time.Time
	if !until.IsZero() {
		timer = time.After(time.Until(until))
	}
	events, lost := w.files.channels()
	for {
		select {
		case <-ctx.Done():
			return false, context.Cause(ctx)
		case <-timer:
			return false, nil
		case <-w.wake:
			return false, w.awaitQuiet(ctx)
		case <-lost:
			return true, w.files.awaitCalm(ctx)
		case event := <-events:
			if w.files.harms(event) {
				return true, w.files.awaitCalm(ctx)
			}
		}
	}
}

func (w *worker) awaitQuiet(ctx context.Context) error {
	err := containerd.Sleep(ctx, quietTime)
	select {
	case <-w.wake:
	default:
	}
	return err
}

// pass looks once and repairs what it finds. It returns when to look again even if nothing happens.
func (w *worker) pass(ctx context.Context, s *node.Session, depth state.Depth) (time.Time, error) {
	r, desired, err := w.load(s)
	if err != nil {
		return time.Time{}, err
	}
	if depth > state.Ordinary {
		defer debug.FreeOSMemory() // the guard now sleeps, perhaps for months
	}
	// A long look must not hold up a bake, so the lock is taken only for what it finds.
	plan, err := r.look(ctx, desired, depth, reconcile.CRIGlance)
	if err != nil {
		return time.Time{}, err
	}
	w.tell(s, "watch", "baked files that go will be noticed only at containerd's next start", w.files.cover(plan, s.Node.Content()))
	for _, work := range plan.Work {
		title := r.receipt.Title(work.Image)
		w.unmended[title] = max(w.unmended[title], depthToSee(work.IsDamaged(), depth))
	}
	hasMoves := len(desired.Moved) > 0 || slices.ContainsFunc(reconcile.Compare(desired, plan.Observed), hasMovedName)
	tidies := !w.pause && depth == state.Counted
	if len(w.unmended) == 0 && !hasMoves && !tidies {
		return time.Time{}, nil
	}
	defer debug.FreeOSMemory()

	lock, err := receipt.LockForRepair(ctx, s.Root, func() {})
	if err != nil {
		return time.Time{}, err
	}
	defer lock.Release()
	if tidies {
		w.tell(s, receipt.File, "cannot keep a second copy of the receipt", r.mendReceipt())
	}
	return w.repair(ctx, s)
}

// depthToSee returns how closely to look again at a trouble that was found at a depth. Any look shows what is missing.
func depthToSee(damaged bool, foundAt state.Depth) state.Depth {
	if damaged {
		return foundAt
	}
	return state.Ordinary
}

func hasMovedName(d reconcile.Difference) bool {
	return d.Has(reconcile.MovedName)
}

// load reads the receipt as it is now, and returns this worker's share of it.
func (w *worker) load(s *node.Session) (*restorer, reconcile.Desired, error) {
	baked, err := receipt.Require(s.Root)
	if err != nil {
		return nil, reconcile.Desired{}, err
	}
	r, err := newRestorer(s, baked)
	if err != nil {
		return nil, reconcile.Desired{}, err
	}
	desired := r.desired().Only(func(image receipt.Image) bool { return image.Pause == w.pause })
	needs := reconcile.SnapshotsOf(desired.Images)
	for blob := range receipt.BlobsOf(desired.Images) {
		needs[blob.String()] = true
	}
	w.needs.Store(&needs)
	return r, desired, nil
}

// repair sees to the unmended images that are due. The caller shares the lock, and a bake may have come before it.
func (w *worker) repair(ctx context.Context, s *node.Session) (time.Time, error) {
	r, desired, err := w.load(s)
	if err != nil {
		return time.Time{}, err
	}
	if !w.pause {
		plan, err := r.look(ctx, desired, state.Ordinary, 0)
		if err != nil {
			return time.Time{}, err
		}
		r.noteMoved(plan)
	}

	depth := state.Ordinary
	found := w.unmended
	w.unmended = map[string]state.Depth{}
	for _, image := range desired.Images {
		title := r.receipt.Title(image)
		if foundAt, troubled := found[title]; troubled {
			w.unmended[title] = foundAt
		}
	}
	due := desired.Only(func(image receipt.Image) bool { return w.isDue(s, r.receipt.Title(image), image) })
	for _, image := range due.Images {
		depth = max(depth, w.unmended[r.receipt.Title(image)])
	}
	if len(due.Images) > 0 {
		plan, err := r.look(ctx, due, depth, reconcile.CRIGlance)
		if err != nil {
			return time.Time{}, err
		}
		w.record(s, r, due, r.restore(ctx, plan, depth), depth)
	}

	var again time.Time
	for title := range w.unmended {
		again = earliest(again, w.pacer.due(title))
	}
	return again, nil
}

// isDue reports whether an image needs a repair, and may have one now.
func (w *worker) isDue(s *node.Session, title string, image receipt.Image) bool {
	if _, troubled := w.unmended[title]; !troubled {
		return false
	}
	if !time.Now().Before(w.pacer.due(title)) {
		return true
	}
	if w.told[title] == "" {
		remedy := "stop that, or run prebake forget"
		if image.Pause {
			remedy = "stop that, as no pod can start without it"
		}
		w.tell(s, title, "backing off from "+title, errors.New("something keeps deleting or unpinning it: "+remedy))
	}
	return false
}

func (w *worker) record(s *node.Session, r *restorer, tried reconcile.Desired, repairs []Repaired, depth state.Depth) {
	for _, image := range tried.Images {
		delete(w.unmended, r.receipt.Title(image))
	}
	for _, repair := range repairs {
		w.pacer.record(repair.Image, time.Now(), repair.Err != nil)
		w.tell(s, repair.Image, "cannot restore "+repair.Image+" ("+repair.Found+")", repair.Err)
		if repair.Err != nil {
			w.unmended[repair.Image] = depthToSee(repair.damaged, depth)
		} else {
			w.notice("") // its folders may be new, and the next look watches them
		}
	}
}

func (w *worker) tell(s *node.Session, key, what string, err error) {
	text := ""
	if err != nil {
		text = what + ": " + err.Error()
	}
	if text != "" && text != w.told[key] {
		s.Log.Warn(text)
	}
	w.told[key] = text
}
