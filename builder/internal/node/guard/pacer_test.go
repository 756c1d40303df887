//go:build linux

package guard

import (
	"slices"
	"testing"
	"time"
)

func TestPacer(t *testing.T) {
	p, now := newPacer(30*time.Second), time.Unix(1e9, 0)
	var waits []float64
	for range 10 {
		p.record("a", now, false)
		waits, now = append(waits, p.due("a").Sub(now).Seconds()), p.due("a")
	}
	if want := []float64{0, 0, 0, 0, 2, 4, 8, 16, 30, 30}; !slices.Equal(waits, want) {
		t.Errorf("waits: %v", waits)
	}
	if p.due("b").After(now) {
		t.Error("another image has to wait")
	}

	now = now.Add(forgiveAfter + time.Second)
	if p.record("a", now, false); p.due("a").After(now) {
		t.Error("a long calm is not forgiven")
	}
	if p.record("b", now, true); !p.due("b").After(now) {
		t.Error("a failure is retried at once")
	}
}
