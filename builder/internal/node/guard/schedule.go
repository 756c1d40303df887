// Package guard keeps a node's images after the bake. It holds the repair, containerd's start and stop hooks, and the
// service that watches for changes. Package units installs it.
package guard

import (
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// freeRepairs is how many repairs of one image follow each other at once, as a person at a prompt would expect.
	freeRepairs = 5
	// forgiveAfter is how long an image must need no repair before its count starts again.
	forgiveAfter = 5 * time.Minute
	// firstRetry is the wait after a pass that could not observe the store. It doubles up to the longest wait.
	firstRetry = 5 * time.Second
)

// schedule decides when a worker checks its images, how closely, and when each image may be repaired.
// It does no input or output, and its callers pass in the time. Images are known by their titles.
type schedule struct {
	// longestWait limits the back-off from an image that keeps being deleted, or whose repair keeps failing.
	longestWait time.Duration
	// checks lists the depths of the coming passes. Once it is empty, passes are ordinary and wait for a change.
	checks []state.Depth
	// owesDeepCheck is set from an unclean shutdown until the deep check has found nothing more to repair.
	owesDeepCheck bool
	failedPasses  int

	troubles map[string]trouble
	paces    map[string]pace
}

// trouble is what is known about an image that needs a repair.
type trouble struct {
	// depth is the depth of check that shows the trouble.
	depth state.Depth
	// lacksOnlyPins is routine, and no loss: every pull of an unchanged image drops its pin.
	lacksOnlyPins bool
}

// pace counts the recent repairs of one image.
type pace struct {
	count  int
	due    time.Time
	failed bool
}

func newSchedule(longestWait time.Duration) *schedule {
	return &schedule{longestWait: longestWait, paces: map[string]pace{}}
}

// begin starts a new connection to containerd. Lost images are looked for first. Then every file is counted, and
// after a crash every file is compared with its layer.
func (s *schedule) begin(crashed bool) {
	s.checks, s.troubles, s.failedPasses = []state.Depth{state.Ordinary, state.Counted}, map[string]trouble{}, 0
	if s.owesDeepCheck = crashed; crashed {
		s.checks = append(s.checks, state.Deep)
	}
}

// depth returns the depth of the next pass.
func (s *schedule) depth() state.Depth {
	if len(s.checks) == 0 {
		return state.Ordinary
	}
	return s.checks[0]
}

// filesChanged makes the next pass count every file.
func (s *schedule) filesChanged() {
	if len(s.checks) == 0 {
		s.checks = []state.Depth{state.Counted}
	}
}

// passFailed returns when to try the pass again.
func (s *schedule) passFailed(now time.Time) time.Time {
	s.failedPasses++
	return now.Add(min(firstRetry<<min(s.failedPasses-1, 16), s.longestWait, time.Minute))
}

// passDone returns when the next pass is due even if nothing changes. The zero time means never.
func (s *schedule) passDone(now time.Time) (next time.Time) {
	s.failedPasses = 0
	if len(s.checks) > 0 {
		s.checks = s.checks[1:]
	}
	if len(s.checks) > 0 {
		// containerd does not confirm a subscription to its events, so this pass also covers the moment before that began.
		next = now.Add(time.Second)
	}
	for title := range s.troubles {
		if due := s.paces[title].due; next.IsZero() || due.Before(next) {
			next = due
		}
	}
	return next
}

// endDeepCheck reports true once, when the deep check after a crash has nothing left to do.
func (s *schedule) endDeepCheck() bool {
	for _, t := range s.troubles {
		if t.depth == state.Deep {
			return false
		}
	}
	ended := s.owesDeepCheck && len(s.checks) == 0
	s.owesDeepCheck = s.owesDeepCheck && !ended
	return ended
}

// found records that a check at some depth showed an image to need a repair.
func (s *schedule) found(title string, d reconcile.Difference, depth state.Depth) {
	if !d.IsDamaged() { // any check shows what is missing
		depth = state.Ordinary
	}
	s.troubles[title] = trouble{depth: max(depth, s.troubles[title].depth), lacksOnlyPins: d.LacksOnlyPins()}
}

// isDue reports whether an image that needs a repair may have one now. A pin is put back without any wait.
func (s *schedule) isDue(title string, now time.Time) bool {
	p := s.paces[title]
	return !now.Before(p.due) || s.troubles[title].lacksOnlyPins && !p.failed
}

// repaired records a repair that was checked at some depth. A pin that was put back is not counted.
func (s *schedule) repaired(title string, repair reconcile.Repair, depth state.Depth, now time.Time) {
	failed := repair.Err != nil
	delete(s.troubles, title)
	if failed {
		s.found(title, repair.Found, depth)
	} else if repair.Found.LacksOnlyPins() {
		return
	}

	last := s.paces[title]
	if now.Sub(last.due) > forgiveAfter {
		last.count = 0
	}
	next := pace{count: last.count + 1, due: now, failed: failed}
	if failed {
		next.count = max(next.count, freeRepairs)
	}
	if over := next.count - freeRepairs; over >= 0 {
		next.due = now.Add(min(2*time.Second<<min(over, 16), s.longestWait))
	}
	s.paces[title] = next
}
