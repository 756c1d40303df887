//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// quietTime lets a burst of deletions, such as those of all names of an image, end in one repair.
const quietTime = 250 * time.Millisecond

// share is the part of the receipt that one worker guards: the pause image or all other images, in one snapshotter.
type share struct {
	snapshotter string
	pause       bool
}

// worker guards one share of the images.
type worker struct {
	share
	schedule *schedule
	wake     chan struct{}
	files    fileWatch
	interest atomic.Pointer[interest]
	// logged holds each trouble that has been logged and has not ended, so that a lasting trouble is logged once.
	logged sync.Map
}

// interest lists what a worker's images are made of. Pods pull images and delete snapshots all the time, and a change
// to anything else must not cost a pass.
type interest struct {
	// subjects is the set of the names, snapshots and blobs.
	subjects map[string]bool
	// receipt describes the file that they were read from.
	receipt fs.FileInfo
}

func newWorker(part share) *worker {
	longestWait := 10 * time.Minute
	if part.pause {
		longestWait = 30 * time.Second
	}
	return &worker{share: part, schedule: newSchedule(longestWait), wake: make(chan struct{}, 1)}
}

// notice wakes the worker if a change to a record, a snapshot or a blob may concern its images.
func (w *worker) notice(changed string) {
	known := w.interest.Load()
	if known == nil || known.subjects[changed] {
		w.wakeUp()
		return
	}
	mayBeStray := strings.Contains(changed, "@") && state.NameForCRI(changed) != changed
	current, err := os.Stat(receipt.File)
	if mayBeStray || err == nil && (known.receipt == nil || !current.ModTime().Equal(known.receipt.ModTime())) {
		w.wakeUp()
	}
}

func (w *worker) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// run makes a pass whenever the schedule or a change asks for one, until the connection ends.
func (w *worker) run(ctx context.Context, s *host.Session) error {
	w.files = fileWatch{}
	defer w.files.close()
	for {
		err := w.pass(ctx, s, w.schedule.depth())
		if errors.Is(err, receipt.ErrNotBaked) || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		w.report(s, "cannot repair", err)
		var next time.Time
		if err != nil {
			next = w.schedule.passFailed(time.Now())
		} else {
			next = w.schedule.passDone(time.Now())
		}
		if w.schedule.endDeepCheck() && w.snapshotter == s.Node.Snapshotter() {
			s.Log.Info("the deep check is done")
			noteRunning(s.Target)
		}
		if err := w.sleep(ctx, next); err != nil {
			return err
		}
	}
}

// sleep waits for a change, or until a time if that is not zero.
func (w *worker) sleep(ctx context.Context, until time.Time) error {
	var timer <-chan time.Time
	if !until.IsZero() {
		timer = time.After(time.Until(until))
	}
	events, lost := w.files.channels()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timer:
			return nil
		case <-w.wake:
			err := containerd.Sleep(ctx, quietTime)
			select {
			case <-w.wake:
			default:
			}
			return err
		case <-lost:
		case event := <-events:
			if !w.files.harms(event) {
				continue
			}
		}
		w.schedule.filesChanged()
		return w.files.awaitCalm(ctx)
	}
}

// pass checks the worker's images once, and repairs those that need it and are due.
// A long check must not hold up a bake, so the lock is taken only if there is something to write.
func (w *worker) pass(ctx context.Context, s *host.Session, depth state.Depth) error {
	r, desired, err := w.load(s)
	if err != nil {
		return err
	}
	if depth > state.Ordinary {
		defer debug.FreeOSMemory() // the guard now sleeps, perhaps for months
	}
	observed, err := w.observe(ctx, r, desired, depth)
	if err != nil {
		return err
	}
	w.report(s, "baked files that go will be noticed only at containerd's next start", w.files.cover(desired, observed, s.Node.Content()))
	for _, found := range reconcile.Troubled(reconcile.Compare(desired, observed)) {
		w.schedule.found(r.receipt.Title(found.Image), found, depth)
	}
	mendsReceipt := !w.pause && depth == state.Counted
	if len(w.schedule.troubles) == 0 && len(reconcile.PlanMarking(observed)) == 0 && !mendsReceipt {
		return nil
	}
	defer debug.FreeOSMemory()
	return withRepairLock(ctx, s, func() error {
		r.mark(ctx, observed)
		if mendsReceipt {
			w.report(s, "cannot keep a second copy of the receipt", r.mendReceipt())
		}
		return w.repairDue(ctx, s)
	})
}

func withRepairLock(ctx context.Context, s *host.Session, work func() error) error {
	lock, err := receipt.LockForRepair(ctx, s.Root, func() {})
	if err != nil {
		return err
	}
	defer lock.Release()
	return work()
}

// observe checks images with no lock held. Only if that fails does it take the lock, and recover the store.
func (w *worker) observe(ctx context.Context, r *restorer, desired state.Desired, depth state.Depth) (observed *state.Observed, err error) {
	look := func() (err error) {
		observed, err = r.observe(ctx, desired, depth, reconcile.CRIGlance)
		return err
	}
	if depth == state.Deep { // it reads every baked byte, while the node's pods are starting
		err = atIdlePriority(look)
	} else {
		err = look()
	}
	if err == nil {
		return observed, observed.CRIError
	}
	err = withRepairLock(ctx, r.Session, func() (err error) {
		observed, err = r.observeOrRecover(ctx, desired, depth, reconcile.CRIGlance)
		return err
	})
	return observed, err
}

// atIdlePriority runs work on a thread that gets the disk only when nothing else wants it, and the least CPU.
// The other threads keep their priority, because the pause image may need a repair meanwhile.
func atIdlePriority(work func() error) error {
	return rootfs.OnOwnThread(func() error {
		// https://man7.org/linux/man-pages/man2/ioprio_set.2.html
		const whoProcess, classIdle, lowestCPU = 1, 3 << 13, 19
		_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, whoProcess, 0, classIdle) // if either call fails, the check still runs
		_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), lowestCPU)
		return work()
	})
}

// load reads the receipt as it is now, and returns this worker's share of it.
func (w *worker) load(s *host.Session) (*restorer, state.Desired, error) {
	file, _ := os.Stat(receipt.File) // without it, the copy is in force
	baked, err := receipt.Require(s.Root)
	if err != nil {
		return nil, state.Desired{}, err
	}
	r := newRestorer(s, baked, func(warning string) { w.warnOnce(s, warning, warning) })
	desired := r.desired(w.snapshotter).Only(func(image state.Image) bool { return image.Pause == w.pause })
	subjects := state.SnapshotsOf(desired.Images)
	maps.Copy(subjects, state.NamesOf(desired.Images))
	for blob := range state.BlobsOf(desired.Images) {
		subjects[blob.String()] = true
	}
	w.interest.Store(&interest{subjects: subjects, receipt: file})
	return r, desired, nil
}

// repairDue repairs the images that are due. It reads the receipt again, because a bake may have held the lock.
func (w *worker) repairDue(ctx context.Context, s *host.Session) error {
	r, desired, err := w.load(s)
	if err != nil {
		return err
	}
	waiting := map[string]trouble{}
	depth := state.Ordinary
	due := desired.Only(func(image state.Image) bool {
		title := r.receipt.Title(image)
		found, isTroubled := w.schedule.troubles[title]
		if isTroubled && !w.schedule.isDue(title, time.Now()) {
			waiting[title] = found
			w.warnOfBackOff(s, title)
			return false
		}
		depth = max(depth, found.depth)
		return isTroubled
	})

	var repairs []Repaired
	if len(due.Images) > 0 {
		if repairs, err = r.repair(ctx, due, depth, reconcile.CRIGlance); err != nil && len(repairs) == 0 {
			return err
		}
	}
	w.schedule.troubles = waiting
	for _, repair := range repairs {
		w.schedule.repaired(repair.Title, repair.Repair, depth, time.Now())
		if repair.Err != nil {
			w.warnOnce(s, repair.Title, fmt.Sprintf("cannot restore %s (%s): %v", repair.Title, repair.Describe(), repair.Err))
			continue
		}
		w.logged.Delete(repair.Title)
		if w.schedule.paces[repair.Title].count < freeRepairs {
			w.logged.Delete(backingOff + repair.Title)
		}
		if !repair.Found.LacksOnlyPins() {
			w.wakeUp() // the image's folders may be new, and the next pass watches them
		}
	}
	return nil
}

const backingOff = "backing off from "

func (w *worker) warnOfBackOff(s *host.Session, title string) {
	remedy := "stop that, or run prebake forget"
	if w.pause {
		remedy = "stop that, as no pod can start without it"
	}
	if !w.schedule.paces[title].failed {
		w.warnOnce(s, backingOff+title, backingOff+title+": something keeps deleting it: "+remedy)
	}
}

// report logs the first error of a run of failures. A nil error ends the run.
func (w *worker) report(s *host.Session, what string, err error) {
	if err == nil {
		w.logged.Delete(what)
		return
	}
	w.warnOnce(s, what, what+": "+err.Error())
}

func (w *worker) warnOnce(s *host.Session, key, warning string) {
	if _, isLogged := w.logged.LoadOrStore(key, true); !isLogged {
		s.Log.Warn(warning)
	}
}
