//go:build linux

package guard

import "time"

const (
	// freeRepairs of one image follow each other at once, as a person at a prompt would expect.
	freeRepairs = 5
	// forgiveAfter this long without a repair falling due, the count starts again.
	forgiveAfter = 5 * time.Minute
)

// pacer spaces out the repairs of an image that something keeps deleting, or that keeps failing.
type pacer struct {
	longest time.Duration
	images  map[string]pace
}

type pace struct {
	count int
	due   time.Time
}

func newPacer(longest time.Duration) *pacer { return &pacer{longest, map[string]pace{}} }

// due returns when the image may next be repaired.
func (p *pacer) due(image string) time.Time { return p.images[image].due }

func (p *pacer) record(image string, now time.Time, failed bool) {
	last := p.images[image]
	if now.Sub(last.due) > forgiveAfter {
		last.count = 0
	}
	next := pace{last.count + 1, now}
	if failed {
		next.count = max(next.count, freeRepairs)
	}
	if over := next.count - freeRepairs; over >= 0 {
		next.due = now.Add(min(2*time.Second<<min(over, 16), p.longest))
	}
	p.images[image] = next
}
