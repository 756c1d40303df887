package guard

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

func repairOf(kind reconcile.Kind, err error) reconcile.Repair {
	return reconcile.Repair{Found: reconcile.Difference{Faults: []reconcile.Fault{{Kind: kind}}}, Err: err}
}

func started(crashed bool) (*schedule, time.Time) {
	s := newSchedule(30 * time.Second)
	s.begin(crashed)
	return s, time.Unix(1e9, 0)
}

func TestTheScheduleBacksOffFromAnImageThatKeepsBeingDeleted(t *testing.T) {
	s, now := started(false)
	deleted := repairOf(reconcile.MissingName, nil)
	var waits []float64
	for range 10 {
		s.repaired("a", deleted, state.Ordinary, now)
		due := s.paces["a"].due
		waits, now = append(waits, due.Sub(now).Seconds()), due
	}
	if want := []float64{0, 0, 0, 0, 2, 4, 8, 16, 30, 30}; !slices.Equal(waits, want) {
		t.Errorf("the waits are %v", waits)
	}
	if !s.isDue("b", now) {
		t.Error("another image has to wait")
	}

	now = now.Add(forgiveAfter + time.Second)
	if s.repaired("a", deleted, state.Ordinary, now); !s.isDue("a", now) {
		t.Error("a long calm does not end the back-off")
	}
	if s.repaired("b", repairOf(reconcile.MissingName, io.EOF), state.Ordinary, now); s.isDue("b", now) {
		t.Error("a failure is retried at once")
	}
}

func TestAPinThatAPullDropsIsPutBackAtOnceAndNotCounted(t *testing.T) {
	s, now := started(false)
	unpinned, deleted := repairOf(reconcile.MissingPin, nil), repairOf(reconcile.MissingName, nil)
	for range 100 {
		s.repaired("a", unpinned, state.Ordinary, now)
	}
	if s.found("a", deleted.Found, state.Ordinary); !s.isDue("a", now) {
		t.Error("a deletion has to wait because of pulls")
	}

	for range 10 {
		s.repaired("a", deleted, state.Ordinary, now)
	}
	if s.found("a", unpinned.Found, state.Ordinary); !s.isDue("a", now) {
		t.Error("a pin has to wait because of deletions")
	}
	if s.repaired("a", repairOf(reconcile.MissingPin, io.EOF), state.Ordinary, now); s.isDue("a", now) {
		t.Error("a pin that cannot be put back is retried at once")
	}
}

func TestAHealthyNodeIsCheckedAtTheStartAndThenLeftAlone(t *testing.T) {
	for crashed, want := range map[bool][]state.Depth{false: {state.Ordinary, state.Counted}, true: {state.Ordinary, state.Counted, state.Deep}} {
		s, now := started(crashed)
		var depths []state.Depth
		for next := now; !next.IsZero(); next = s.passDone(now) {
			if s.endDeepCheck() {
				t.Error("the deep check ended before it was made")
			}
			depths = append(depths, s.depth())
		}
		if !slices.Equal(depths, want) || s.endDeepCheck() != crashed || s.endDeepCheck() {
			t.Errorf("with a crash %v, the depths are %v", crashed, depths)
		}
		if s.filesChanged(); s.depth() != state.Counted {
			t.Error("files that changed are not counted")
		}
	}
}

func TestAFailedPassIsRepeatedMoreAndMoreSlowly(t *testing.T) {
	s, now := started(false)
	s.passDone(now)
	var waits []float64
	for range 5 {
		waits = append(waits, s.passFailed(now).Sub(now).Seconds())
	}
	if !slices.Equal(waits, []float64{5, 10, 20, 30, 30}) || s.depth() != state.Counted {
		t.Errorf("the waits are %v, and the depth is %v", waits, s.depth())
	}
}

func TestTheDeepCheckLastsUntilItsDamageIsMended(t *testing.T) {
	s, now := started(true)
	s.passDone(now)
	s.passDone(now)
	s.repaired("a", repairOf(reconcile.DamagedSnapshot, io.EOF), state.Deep, now)
	s.repaired("b", repairOf(reconcile.MissingName, io.EOF), state.Deep, now)
	if next := s.passDone(now); s.endDeepCheck() || !next.After(now) {
		t.Errorf("the deep check ended, or the retry is at %v", next)
	}
	if s.repaired("a", repairOf(reconcile.DamagedSnapshot, nil), state.Deep, now); !s.endDeepCheck() {
		t.Error("an image that is only missing prolongs the deep check")
	}
}
