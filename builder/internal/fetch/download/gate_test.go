package download

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

func TestGateLetsTheLowestRankInFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &gate{}
		var order []int
		gone, giveUp := context.WithCancel(t.Context())
		for _, rank := range []int{3, 1, 0, 2, -1} {
			ctx := t.Context()
			if rank == 0 {
				ctx = gone
			}
			go func() {
				if g.enter(ctx, rank) == nil {
					order = append(order, rank)
					g.leave()
				}
			}()
		}
		synctest.Wait()
		giveUp()
		synctest.Wait()
		g.leave()
		synctest.Wait()
		if !slices.Equal(order, []int{-1, 1, 2, 3}) || g.free != 1 {
			t.Errorf("got the order %v, with %d free", order, g.free)
		}
	})
}
