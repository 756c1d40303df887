//go:build linux

package reconcile

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

const (
	// quietTime lets a burst of deletions, such as those of all an image's names, end in one repair.
	quietTime = 250 * time.Millisecond
	// reconnectTime is how often we look for a containerd that has gone.
	reconnectTime = time.Second
)

// Watch follows containerd's events and repairs after each change, until ctx ends.
// It looks at the node afresh whenever it connects, and never polls a healthy one.
func Watch(ctx context.Context, t Target) error {
	// Pause has a worker of its own, so that it never waits behind a large image.
	workers := []*worker{{pause: true, pacer: newPacer(30 * time.Second)}, {pacer: newPacer(10 * time.Minute)}}
	for last := ""; ; {
		connected, err := t.watchOnce(ctx, workers)
		if errors.Is(err, errNotBaked) && ctx.Err() == nil {
			return err
		}
		if ctx.Err() == nil && (connected || err.Error() != last) {
			last = err.Error()
			t.infof("waiting for containerd: %s", last)
		}
		if ctx.Err() != nil || containerd.Sleep(ctx, reconnectTime) != nil {
			return nil //nolint:nilerr // being stopped is how a watch ends well
		}
	}
}

// watchOnce lasts as long as one connection, and always returns an error.
func (t Target) watchOnce(ctx context.Context, workers []*worker) (connected bool, err error) {
	r, err := receipt.Load(t.Root)
	if err != nil {
		return false, err
	}
	s := &session{Target: t}
	if s.node, err = t.inspect(ctx, r); err != nil {
		return false, err
	}
	if s.client, err = containerd.Connect(ctx, s.node.Address); err != nil {
		return false, err
	}
	defer s.client.Close()
	_ = s.client.DropStaleLeases(ctx) // those of a repair that a reboot cut short; they also expire

	g, ctx := errgroup.WithContext(ctx)
	for _, w := range workers {
		w.wake = make(chan struct{}, 1)
		g.Go(func() error { return w.run(ctx, s) })
	}
	g.Go(func() error {
		return s.client.Follow(ctx, func(deleted string) {
			for _, w := range workers {
				w.notice(deleted)
			}
		})
	})
	return true, g.Wait()
}

type worker struct {
	pause bool
	pacer *pacer
	wake  chan struct{}
	// needs has the snapshots and blobs of this worker's images. Every pod's end deletes others.
	needs atomic.Pointer[map[string]bool]
	// said has the last trouble told of each image, so that none is told twice running.
	said map[string]string
}

func (w *worker) notice(deleted string) {
	if needs := w.needs.Load(); deleted == "" || needs != nil && (*needs)[deleted] {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

func (w *worker) run(ctx context.Context, s *session) error {
	w.said = map[string]string{}
	for first, deep := true, true; ; first = false {
		again, err := w.pass(ctx, s, deep)
		deep = deep && (err != nil || !again.IsZero()) // damage stays until a repair has gone through
		if errors.Is(err, errNotBaked) || ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		} else if err != nil {
			again = time.Now().Add(5 * time.Second)
		}
		w.tell(s, "", "cannot repair", err)
		// containerd does not confirm a subscription, so one more look covers the moment before it began.
		if soon := time.Now().Add(time.Second); first && (again.IsZero() || soon.Before(again)) {
			again = soon
		}
		var timer <-chan time.Time
		if !again.IsZero() {
			timer = time.After(time.Until(again))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timer:
		case <-w.wake:
			if err := containerd.Sleep(ctx, quietTime); err != nil {
				return err
			}
			select {
			case <-w.wake:
			default:
			}
		}
	}
}

// pass repairs once, and returns when to look again even if nothing happens.
func (w *worker) pass(ctx context.Context, s *session, deep bool) (again time.Time, err error) {
	g, err := s.loadGuarded(ctx, func() {})
	if err != nil {
		return again, err
	}
	defer g.release()
	images := slices.DeleteFunc(g.Guarded(), func(image receipt.Image) bool { return image.Pause != w.pause })
	needs := map[string]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			needs[blob.Digest.String()] = true
		}
		for _, name := range containerd.ChainIDs(image.Resolved()) {
			needs[name] = true
		}
	}
	w.needs.Store(&needs)
	if len(images) == 0 {
		return again, nil
	}

	lookAgain := func(name string) {
		if due := w.pacer.due(name); again.IsZero() || due.Before(again) {
			again = due
		}
	}
	repairs, err := s.repair(ctx, g, images, deep, func(image receipt.Image) bool {
		name := title(image, g.PauseName)
		held := time.Now().Before(w.pacer.due(name))
		if held {
			lookAgain(name)
		}
		if held && w.said[name] == "" {
			w.tell(s, name, "backing off from "+name, errors.New("something keeps deleting or unpinning it: stop that, or run prebake forget"))
		}
		return !held
	})
	for _, r := range repairs {
		w.pacer.record(r.Image, time.Now(), r.Err != nil)
		if w.tell(s, r.Image, "cannot restore "+r.Image+" ("+r.What+")", r.Err); r.Err != nil {
			lookAgain(r.Image)
		}
	}
	if len(repairs) > 0 || deep {
		debug.FreeOSMemory() // the guard now sleeps, perhaps for months
	}
	return again, err
}

func (w *worker) tell(s *session, key, what string, err error) {
	text := ""
	if err != nil {
		text = what + ": " + err.Error()
	}
	if text != "" && text != w.said[key] {
		s.Log.Warn(text)
	}
	w.said[key] = text
}
