//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// reconnectTime is how often the guard looks for a containerd that has gone.
const reconnectTime = time.Second

// Watch follows containerd's events and repairs after each change, until ctx ends.
// It inspects the node again whenever it connects, and never polls a healthy node.
func Watch(ctx context.Context, t host.Target) error {
	if _, err := receipt.Require(t.Root); errors.Is(err, receipt.ErrNotBaked) {
		return err
	}
	if !receipt.Crashed(t.Root) {
		noteRunning(t)
	}
	defer func() {
		if ctx.Err() != nil {
			_ = receipt.NoteStopped(t.Root) // otherwise the next boot makes a deep check that it does not need
		}
	}()

	workers := map[share]*worker{}
	lastError := ""
	for {
		connected, err := watchOnce(ctx, t, workers)
		if ctx.Err() != nil {
			return nil // being stopped is the normal end of a watch
		}
		if errors.Is(err, receipt.ErrNotBaked) {
			return err
		}
		if connected || err.Error() != lastError {
			lastError = err.Error()
			t.Infof("waiting for containerd: %s", lastError)
		}
		_ = containerd.Sleep(ctx, reconnectTime) // the next round notices the end of ctx
	}
}

func noteRunning(t host.Target) {
	if err := receipt.NoteRunning(t.Root); err != nil {
		t.Log.Warn("an unclean shutdown will go unnoticed: " + err.Error())
	}
}

// watchOnce lasts as long as one connection, and always returns an error.
// The workers outlast it, so that a restart of containerd resets no back-off and repeats no warning.
func watchOnce(ctx context.Context, t host.Target, workers map[share]*worker) (connected bool, err error) {
	baked, err := receipt.Require(t.Root)
	if err != nil {
		return false, err
	}
	s, err := t.AsBaked(baked).Attach(ctx, settingsPatience)
	if err != nil {
		return false, err
	}
	if !s.Node.Running {
		return false, fmt.Errorf("%w at %s", containerd.ErrNotRunning, s.Node.Address)
	}
	defer s.Close(ctx)
	_ = s.Store.DropStaleLeases(ctx) // a reboot may have cut a repair short; such leases also expire by themselves

	crashed := receipt.Crashed(t.Root)
	if crashed {
		t.Log.Info("the node was not shut down cleanly, so every baked file is checked in the background")
	}
	group, ctx := errgroup.WithContext(ctx)
	var active []*worker
	for _, snapshotter := range s.Node.Snapshotters() {
		// The pause image has a worker of its own, so that it never waits behind a large image.
		for _, part := range []share{{snapshotter, true}, {snapshotter, false}} {
			if workers[part] == nil {
				workers[part] = newWorker(part)
			}
			w := workers[part]
			w.schedule.begin(crashed && !part.pause) // the pause image is checked deeply in every pass
			active = append(active, w)
			group.Go(func() error { return w.run(ctx, s) })
		}
	}
	group.Go(func() error {
		readAhead(ctx, s, baked)
		return nil
	})
	group.Go(func() error {
		return s.Store.Follow(ctx, func(changed string) {
			for _, w := range active {
				w.notice(changed)
			}
		})
	})
	return true, group.Wait()
}
