//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// hookDeadline is below the 20 seconds after which the unit kills the hook, so that it can clean up.
const hookDeadline = 15 * time.Second

// Repair restores the baked images from local disk. It never starts the node's containerd.
// With deep it hashes and compares everything, and mends the kept copy too.
func Repair(ctx context.Context, t node.Target, deep bool) ([]Repaired, error) {
	depth := state.Counted
	if deep || receipt.Crashed(t.Root) {
		depth = state.Deep
	}
	var repairs []Repaired
	err := job{Target: t, waiting: t.SayWaiting}.run(ctx, func(r *restorer) error {
		r.warnOfOtherSandbox()
		if err := r.Store.DropStaleLeases(ctx); err != nil {
			return err
		}
		plan, err := r.look(ctx, r.desired(), depth, reconcile.CRIGlance)
		if err != nil {
			return err
		}
		repairs = r.restore(ctx, plan, depth)
		if r.fromArchive {
			return nil
		}
		r.noteMoved(plan)
		if plan.Observed.Unseen != nil {
			return fmt.Errorf("no image's files could be looked at, as %w", plan.Observed.Unseen)
		}
		if err := r.mendReceipt(); err != nil || !deep {
			return err
		}
		return r.mendKept(ctx)
	})
	return repairs, err
}

// Failures returns an error that names each image that was not restored, or nil.
func Failures(repairs []Repaired) error {
	var errs []error
	for _, r := range repairs {
		if r.Err != nil {
			errs = append(errs, fmt.Errorf("restoring %q: %w", r.Image, r.Err))
		}
	}
	return errors.Join(errs...)
}

// mendKept hashes the kept copy, and replaces what is wrong with containerd's own files.
func (r *restorer) mendKept(ctx context.Context) error {
	guarded := r.receipt.Guarded()
	keeping := receipt.Keeping{Guarded: guarded, From: reconcile.NewLocal(r.kept, r.Blobs()...), Content: r.Node.Content(), Suspect: receipt.BlobsOf(guarded)}
	wrote, err := r.kept.Keep(ctx, guarded, keeping)
	if err != nil {
		return fmt.Errorf("mending the kept copy: %w", err)
	}
	if wrote {
		r.Log.Info("mended the kept copy from containerd's store")
	}
	return nil
}

// StartHook is the repair that runs while containerd starts. It sees to the pause image only, has a short deadline,
// and does nothing while an install commits, as that may be what is waiting for containerd to start.
func StartHook(ctx context.Context, t node.Target) ([]Repaired, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, hookDeadline, fmt.Errorf("the start hook gave up after %s", hookDeadline))
	defer cancel()
	var repairs []Repaired
	err := job{Target: t, awaitSocket: true}.run(ctx, func(r *restorer) error {
		r.warnOfOtherSandbox()
		pause := r.desired().Only(func(image receipt.Image) bool { return image.Pause })
		if len(pause.Images) == 0 {
			return nil
		}
		// CRI loads a sound image by itself, and waiting for that would hold up every boot.
		plan, err := r.look(ctx, pause, state.Deep, 0)
		if err != nil {
			return err
		}
		repairs = r.restore(ctx, plan, state.Deep)
		return nil
	})
	if errors.Is(err, receipt.ErrBusy) {
		return nil, nil
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, context.Cause(ctx)) {
		err = fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return repairs, err
}

// StopHook runs after containerd has stopped. If that was a failure, it sets aside a database that containerd
// cannot read, so that the next start makes a new one for the start hook to fill.
func StopHook(ctx context.Context, t node.Target) error {
	if os.Getenv("SERVICE_RESULT") == "success" { // systemd 219 does not say, and there the databases are always read
		return nil
	}
	baked, err := receipt.Require(t.Root)
	if err != nil {
		return err
	}
	s, err := t.AsBaked(baked).Open(ctx)
	if err != nil {
		return err
	}
	_, err = s.SetAsideCorrupt()
	return err
}

// job is one run of a repair.
type job struct {
	node.Target
	// waiting is as for receipt.LockForRepair.
	waiting func()
	// awaitSocket is for a unit that is not of Type=notify, and so runs its hooks before the socket exists.
	awaitSocket bool
}

// run calls work with the lock shared and containerd connected.
func (j job) run(ctx context.Context, work func(*restorer) error) error {
	baked, err := receipt.Load(j.Root)
	if err != nil {
		return err
	}
	if j.Root != rootfs.Host { // a tree needs a private daemon, and there can be only one
		run, err := receipt.LockRun(ctx, j.Root, j.waiting)
		if err != nil {
			return err
		}
		defer run.Release()
	}
	if baked == nil {
		return j.runFromArchive(ctx, work)
	}
	lock, err := receipt.LockForRepair(ctx, j.Root, j.waiting)
	if err != nil {
		return err
	}
	defer lock.Release()
	baked, err = receipt.Require(j.Root) // whoever had the lock may have changed it
	if err != nil {
		return err
	}
	return j.connected(ctx, baked, work)
}

func (j job) runFromArchive(ctx context.Context, work func(*restorer) error) error {
	archive, err := pausetar.Open(ctx, j.Root, distro.ArchivedPauseName)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("nothing to repair from: %w, and there is no %s", receipt.ErrNotBaked, distro.PauseArchive)
	}
	if err != nil {
		return err
	}
	defer archive.Close()
	madeUp := &receipt.Receipt{PauseName: distro.ArchivedPauseName, Images: []receipt.Image{archive.Image}}
	return j.connected(ctx, madeUp, func(r *restorer) error {
		r.from = archive.Blobs
		r.fromArchive = true
		return work(r)
	})
}

func (j job) connected(ctx context.Context, baked *receipt.Receipt, work func(*restorer) error) (err error) {
	s, err := j.open(ctx, baked)
	if err != nil {
		return err
	}
	if err := s.Connect(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()
	r, err := newRestorer(s, baked)
	if err != nil {
		return err
	}
	return work(r)
}

// open inspects the node, whose containerd must be running unless it is a tree.
func (j job) open(ctx context.Context, baked *receipt.Receipt) (*node.Session, error) {
	for {
		s, err := j.AsBaked(baked).Open(ctx)
		if j.awaitSocket && errors.As(err, new(node.UnitError)) && containerd.Sleep(ctx, 100*time.Millisecond) == nil {
			continue // the process will tell
		}
		if err != nil || s.Node.Running {
			return s, err
		}
		if j.awaitSocket && containerd.Sleep(ctx, 100*time.Millisecond) == nil {
			continue
		}
		if _, err := s.SetAsideCorrupt(); err != nil || j.Root != rootfs.Host {
			return s, err
		}
		return nil, fmt.Errorf("%w at %s, and a repair never starts it: start it, then run this again", containerd.ErrNotRunning, s.Node.Address)
	}
}
