//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

// Recover makes a store usable that containerd, or [Session.Observe], cannot read. It sets corrupt databases aside so
// that containerd starts new ones. With a connection, it also sweeps away what is left of lost snapshots.
//
// It holds a lock on containerd's root folder, so the guard's workers, its hooks and a bake recover one at a time.
func (s *Session) Recover(ctx context.Context, snapshotters ...string) error {
	files := s.Node.Store()
	lock := flock.New(files.DataRoot, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("locking %s: %w", s.Node.DataRoot, err)
	}
	defer lock.Close()

	for _, snapshotter := range snapshotters {
		moved, err := files.SetAsideCorrupt(snapshotter, s.Node.State)
		for _, file := range moved {
			s.Log.Warn("containerd could not read one of its databases, which is now " + file + ". Baked images come back from the kept copy, and others must be pulled again")
		}
		switch {
		case err != nil || !s.connected:
		case len(moved) > 0 && !files.HasDatabase():
			err = s.restartWithoutDatabase(ctx)
		default:
			err = s.Store.Sweep(ctx, snapshotter)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restartWithoutDatabase always returns an error. A containerd that could not open its database goes on running with
// no store and no CRI, and never tries again. Nothing runs on such a daemon, so a restart disturbs nothing.
func (s *Session) restartWithoutDatabase(ctx context.Context) error {
	const cause = "containerd started without its database"
	if !s.Node.Managed(ctx) {
		return errors.New(cause + ": restart it, then run this again")
	}
	// The caller may be a hook of containerd.service, which cannot wait for its own unit.
	if err := systemd.Systemctl(ctx, "--no-block", "try-restart", Service); err != nil {
		return fmt.Errorf("%s: %w", cause, err)
	}
	return errors.New(cause + ", so it is being restarted: the repair follows that")
}

// ObserveOrRecover calls observe. If that fails, it recovers the store and calls observe once more.
// The caller must hold the run lock or the repair lock.
func ObserveOrRecover[T *state.Node | *state.Observed](ctx context.Context, s *Session, snapshotters []string, observe func() (T, error)) (T, error) {
	seen, err := observe()
	if err == nil || ctx.Err() != nil {
		return seen, err
	}
	recoverErr := s.Recover(ctx, snapshotters...)
	if seen, err = observe(); err != nil { // tried even after a failure, as another worker may have recovered the store
		return nil, errors.Join(err, recoverErr)
	}
	return seen, nil
}
