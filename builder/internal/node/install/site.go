//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/space"
)

// site is the node as an install found it, and the account of what the install has done to it.
type site struct {
	Options
	*node.Session
	// lock is nil in a dry run.
	lock *receipt.RunLock
	// previous is nil on a node that was never baked.
	previous *receipt.Receipt
	kept     receipt.Kept
	local    *reconcile.Local

	changed, restarted bool
	warnings           []string
	closers            []func() error
}

// openSite waits for other runs, and inspects the node. The caller must close the site.
func openSite(ctx context.Context, t node.Target, opts Options) (*site, error) {
	if opts.DryRun {
		return inspect(ctx, t, opts)
	}
	lock, err := receipt.LockRun(ctx, t.Root, t.SayWaiting)
	if err != nil {
		return nil, err
	}
	s, err := inspect(ctx, t, opts)
	if err != nil {
		lock.Release()
		return nil, err
	}
	s.lock = lock
	return s, nil
}

func inspect(ctx context.Context, t node.Target, opts Options) (*site, error) {
	previous, err := receipt.Load(t.Root)
	if err != nil {
		return nil, err
	}
	if opts.group() != "" {
		t = t.AsBaked(previous)
	}
	kept, err := receipt.OpenKept(t.Root)
	if err != nil {
		return nil, err
	}
	node.AwaitServiceStart(ctx, t.Root)
	session, err := t.Open(ctx)
	if err != nil {
		return nil, err
	}
	return &site{Options: opts, Session: session, previous: previous, kept: kept, local: reconcile.NewLocal(kept, session.Blobs()...)}, nil
}

// scratch returns an empty folder that goes with the site. A dry run writes nothing on the node.
func (s *site) scratch() (string, error) {
	if s.lock != nil {
		return s.lock.Scratch()
	}
	dir, err := os.MkdirTemp("", "prebake-")
	s.atEnd(func() error { return os.RemoveAll(dir) })
	return dir, err
}

func (s *site) atEnd(closer func() error) {
	s.closers = append(s.closers, closer)
}

func (s *site) close(ctx context.Context) error {
	err := s.Close(ctx)
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	if s.lock == nil {
		return err
	}
	s.lock.Release()
	return errors.Join(err, s.sync())
}

// sync writes everything out, as a snapshot of the disk comes next.
func (s *site) sync() error {
	synced := map[uint64]bool{}
	for _, name := range []string{s.Node.DataRoot, "/var/lib", "/etc", path.Dir(s.programPlace())} {
		dir, err := s.Root.Path(name)
		if err != nil || !s.Root.Exists(name) {
			continue
		}
		disk, err := space.DiskOf(dir)
		if err != nil || synced[disk.Device] {
			continue
		}
		synced[disk.Device] = true
		if err := rootfs.SyncFS(dir); err != nil {
			return fmt.Errorf("syncing %s: %w", name, err)
		}
	}
	return nil
}

func (s *site) programPlace() string {
	if s.GuardPath != "" {
		return s.GuardPath
	}
	return guard.ProgramOf(s.previous)
}

func (s *site) warnf(format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	s.warnings = append(s.warnings, warning)
	s.Log.Warn(warning)
}

// note takes the result of a step that reports whether it changed anything.
func (s *site) note(changed bool, err error) error {
	s.changed = s.changed || changed
	return err
}

// connect gets the site a daemon that can be trusted with the store.
func (s *site) connect(ctx context.Context) error {
	if !s.Node.Running {
		if err := s.note(s.SetAsideCorrupt()); err != nil {
			return err
		}
	}
	if err := s.Connect(ctx); err != nil {
		return err
	}
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	if err := s.CheckRoot(); err != nil {
		return err
	}
	return s.Store.DropStaleLeases(ctx)
}

// catchUp restarts a daemon whose config an earlier step of the build changed: the root or the snapshotter
// may have moved. If pods run, or may, it is not restarted at all, as nobody knows that it would come back.
func (s *site) catchUp(ctx context.Context) error {
	file := s.Node.Stale(s.Store.Conn)
	if file == "" || !s.Node.Managed(ctx) {
		return nil
	}
	runsPods, err := s.CRI.RunsPods(ctx)
	if err != nil {
		return fmt.Errorf("%s changed after containerd started, and whether a restart would disturb pods is unknown: %w: restart containerd, then run this again", file, err)
	}
	if runsPods {
		s.LeaveRunning = true
		return nil
	}
	s.Infof("restarting containerd, as %s changed after it started", file)
	if err := s.Reload(ctx); err != nil {
		return fmt.Errorf("on the config as we found it, %w", err)
	}
	s.changed = true
	s.restarted = true
	return nil
}
