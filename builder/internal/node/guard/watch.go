//go:build linux

package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// reconnectTime is how often we look for a containerd that has gone.
const reconnectTime = time.Second

// Watch follows containerd's events and repairs after each change, until ctx ends.
// It looks at the node afresh whenever it connects, and never polls a healthy one.
func Watch(ctx context.Context, t node.Target) error {
	if _, err := receipt.Require(t.Root); errors.Is(err, receipt.ErrNotBaked) {
		return err
	}
	if !receipt.Crashed(t.Root) {
		noteRunning(t)
	}
	defer func() {
		if ctx.Err() != nil {
			_ = receipt.NoteStopped(t.Root) // else the next boot checks more than it need
		}
	}()

	// Pause has a worker of its own, so that it never waits behind a large image.
	workers := []*worker{
		{pause: true, pacer: newPacer(30 * time.Second)},
		{pacer: newPacer(10 * time.Minute)},
	}
	told := ""
	for {
		connected, err := watchOnce(ctx, t, workers)
		if ctx.Err() != nil {
			return nil // being stopped is how a watch ends well
		}
		if errors.Is(err, receipt.ErrNotBaked) {
			return err
		}
		if connected || err.Error() != told {
			told = err.Error()
			t.Infof("waiting for containerd: %s", told)
		}
		_ = containerd.Sleep(ctx, reconnectTime) // the next round sees the end of ctx
	}
}

func noteRunning(t node.Target) {
	if err := receipt.NoteRunning(t.Root); err != nil {
		t.Log.Warn("an unclean shutdown will go unnoticed: " + err.Error())
	}
}

// watchOnce lasts as long as one connection, and always returns an error.
func watchOnce(ctx context.Context, t node.Target, workers []*worker) (connected bool, err error) {
	baked, err := receipt.Require(t.Root)
	if err != nil {
		return false, err
	}
	s, err := t.AsBaked(baked).Open(ctx)
	if err != nil {
		return false, err
	}
	if !s.Node.Running {
		return false, fmt.Errorf("%w at %s", containerd.ErrNotRunning, s.Node.Address)
	}
	if err := s.Connect(ctx); err != nil {
		return false, err
	}
	defer s.Close(ctx)
	_ = s.Store.DropStaleLeases(ctx) // those of a repair that a reboot cut short; they also expire

	group, ctx := errgroup.WithContext(ctx)
	for _, w := range workers {
		w.wake = make(chan struct{}, 1)
		group.Go(func() error { return w.run(ctx, s) })
	}
	group.Go(func() error {
		readAhead(ctx, s, baked)
		return nil
	})
	group.Go(func() error {
		return s.Store.Follow(ctx, func(deleted string) {
			for _, w := range workers {
				w.notice(deleted)
			}
		})
	})
	return true, group.Wait()
}
