//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/kubelet"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// hookDeadline is below the 20 seconds after which the unit kills the hook, so that the hook can clean up.
	hookDeadline = 15 * time.Second
	// settingsPatience is how long CRI may take to say where its store is. The start hook waits for less.
	settingsPatience = 2 * time.Minute
)

// Repair restores the baked images from local disk. It never starts the node's containerd.
// With deep it hashes and compares everything, and mends the kept copy too.
func Repair(ctx context.Context, t host.Target, deep bool) (repairs []Repaired, err error) {
	depth := state.Counted
	if deep || receipt.Crashed(t.Root) {
		depth = state.Deep
	}
	syncPullRecords(ctx, t)
	err = withRestorer(ctx, t, false, func(r *restorer) (err error) {
		if err := r.Store.DropStaleLeases(ctx); err != nil {
			return err
		}
		for _, snapshotter := range r.Node.Snapshotters() {
			more, repairErr := r.repair(ctx, r.desired(snapshotter), depth, reconcile.CRIGlance)
			repairs, err = append(repairs, more...), errors.Join(err, repairErr)
		}
		if err != nil || r.fromArchive {
			return err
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
			errs = append(errs, fmt.Errorf("restoring %q: %w", r.Title, r.Err))
		}
	}
	return errors.Join(errs...)
}

// StartHook runs while containerd starts, and again before kubelet starts. It brings kubelet's pull records in line
// with its policy, and restores the pause image. It has a short deadline. It restores nothing while an install
// commits, because that install may be waiting for containerd to start.
func StartHook(ctx context.Context, t host.Target) (repairs []Repaired, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, hookDeadline, fmt.Errorf("the start hook gave up after %s", hookDeadline))
	defer cancel()
	syncPullRecords(ctx, t)
	err = withRestorer(ctx, t, true, func(r *restorer) (err error) {
		if r.receipt.Pause() == nil {
			return nil
		}
		for _, snapshotter := range r.Node.Snapshotters() {
			// CRI loads a sound image by itself, and waiting for that would hold up every boot.
			pause := r.desired(snapshotter).Only(func(image state.Image) bool { return image.Pause })
			more, repairErr := r.repair(ctx, pause, state.Deep, 0)
			repairs, err = append(repairs, more...), errors.Join(err, repairErr)
		}
		return err
	})
	if errors.Is(err, receipt.ErrBusy) {
		return nil, nil
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, context.Cause(ctx)) {
		err = fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return repairs, err
}

// syncPullRecords writes or removes kubelet's pull records, as its policy now requires. It needs no containerd.
func syncPullRecords(ctx context.Context, t host.Target) {
	baked, err := receipt.Load(t.Root)
	if err != nil || baked == nil || !baked.Guard {
		return // the repair that follows reports a receipt that cannot be read
	}
	s := &host.Session{Target: t}
	var goal state.Goal
	goal.Files, goal.RemoveFiles = kubelet.Records(t.Root, baked.Merged())
	seen := &state.Node{Files: s.ConditionsOf(goal)}
	if _, steps := reconcile.PlanFiles(goal, seen); len(steps) > 0 {
		err = receipt.Alone(t.Root, func() error { return (&reconcile.Driver{Machine: s}).Apply(ctx, steps) })
	}
	if err != nil {
		t.Log.Warn("cannot update kubelet's pull records: " + err.Error())
	}
}

// StopHook runs after containerd has stopped. If containerd failed, it sets aside a database that containerd cannot
// read, so that the next start makes a new one for the start hook to fill.
func StopHook(ctx context.Context, t host.Target) error {
	if os.Getenv("SERVICE_RESULT") == "success" { // systemd 219 does not set this, so there the databases are always read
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
	return s.Recover(ctx, s.Node.Snapshotters()...)
}

// withRestorer calls work with the repair lock held and containerd connected. The start hook waits for no lock.
func withRestorer(ctx context.Context, t host.Target, isHook bool, work func(*restorer) error) (err error) {
	waiting := t.SayWaiting
	if isHook {
		waiting = nil
	}
	baked, err := receipt.Load(t.Root)
	if err != nil {
		return err
	}
	if t.Root != rootfs.Host { // a tree needs a private daemon, and only one can run
		run, err := receipt.LockRun(ctx, t.Root, waiting)
		if err != nil {
			return err
		}
		defer run.Release()
	}

	var archive *pausetar.Archive
	if baked == nil {
		archive, err = pausetar.Open(ctx, t.Root, distro.ArchivedPauseName)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("nothing to repair from: %w, and there is no %s", receipt.ErrNotBaked, distro.PauseArchive)
		}
		if err != nil {
			return err
		}
		defer archive.Close()
		baked = &receipt.Receipt{PauseName: distro.ArchivedPauseName, Images: []state.Image{archive.Image}}
	} else {
		lock, err := receipt.LockForRepair(ctx, t.Root, waiting)
		if err != nil {
			return err
		}
		defer lock.Release()
		if baked, err = receipt.Require(t.Root); err != nil { // the last holder of the lock may have changed it
			return err
		}
	}

	s, err := connect(ctx, t.AsBaked(baked), isHook)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()
	r := newRestorer(s, baked, func(warning string) { s.Log.Warn(warning) })
	if archive != nil {
		r.from, r.fromArchive = archive.Blobs, true
	}
	r.warnOfOtherSandbox()
	// A power cut can leave a folder that makes the snapshotter's next snapshot fail, once. This makes a snapshot, so
	// that no pod meets that failure. The repair itself reports a snapshotter that does not work.
	_ = s.Store.CheckSnapshotter(ctx, s.Node.Snapshotter())
	return work(r)
}

// connect connects to the node's running containerd, or starts a private daemon for a tree.
// The start hook waits for the socket, because a unit that is not of Type=notify runs its hooks before that exists.
func connect(ctx context.Context, t host.Target, isHook bool) (*host.Session, error) {
	patience := settingsPatience
	if isHook {
		patience = hookDeadline / 3
	}
	for {
		s, err := t.Attach(ctx, patience)
		if err == nil && s.Node.Running {
			return s, nil
		}
		mayYetStart := err == nil || errors.As(err, new(host.UnitError)) || errors.As(err, new(host.ConfigError))
		if isHook && mayYetStart && containerd.Sleep(ctx, 100*time.Millisecond) == nil {
			continue
		}
		if err != nil {
			return nil, err
		}
		if err := s.Recover(ctx, s.Node.Snapshotters()...); err != nil {
			return nil, err
		}
		if t.Root == rootfs.Host {
			return nil, fmt.Errorf("%w at %s, and a repair never starts it: start it, then run this again", containerd.ErrNotRunning, s.Node.Address)
		}
		s.AlsoUses = s.Node.Snapshotters()
		return s, s.Connect(ctx)
	}
}
