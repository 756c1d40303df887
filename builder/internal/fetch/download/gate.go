package download

import (
	"context"
	"slices"
	"sync"
)

// gate is a semaphore that admits the waiter with the lowest rank first, so that the layers that are needed first arrive first.
type gate struct {
	mu      sync.Mutex
	free    int
	waiting []*waiter
}

type waiter struct {
	rank int
	turn chan struct{}
}

func (g *gate) enter(ctx context.Context, rank int) error {
	g.mu.Lock()
	if g.free > 0 {
		g.free--
		g.mu.Unlock()
		return nil
	}
	w := &waiter{rank: rank, turn: make(chan struct{})}
	at, _ := slices.BinarySearchFunc(g.waiting, rank+1, func(w *waiter, rank int) int { return w.rank - rank })
	g.waiting = slices.Insert(g.waiting, at, w)
	g.mu.Unlock()

	select {
	case <-w.turn:
		return nil
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if at := slices.Index(g.waiting, w); at >= 0 {
		g.waiting = slices.Delete(g.waiting, at, at+1)
	} else {
		g.pass() // This waiter was admitted just as its context ended, so the slot goes to the next one.
	}
	return context.Cause(ctx)
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.pass()
}

func (g *gate) pass() {
	if len(g.waiting) == 0 {
		g.free++
		return
	}
	close(g.waiting[0].turn)
	g.waiting = g.waiting[1:]
}
