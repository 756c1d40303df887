package registry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

const (
	// slowDown stretches the gap between requests after a 429, and speedUp shrinks it after each success.
	slowDown = 1.5
	speedUp  = 0.99
	// maxRefusals is how often a pacer slows down, with no success in between, before it fails every later request.
	// Without this limit, each image of a long list would wait through its own retries at the slowest pace.
	maxRefusals = 3 * retry.ThrottledTries
)

// pacer spaces out all requests to one host. It starts with no gap, and finds the host's limit from its 429s,
// since a limit depends on who asks and from where.
type pacer struct {
	// firstGap is the time between requests after the first 429, and maxGap is the longest such time.
	firstGap, maxGap time.Duration
	// queue is a lock that the next request holds. Go wakes the requests that wait for a channel in order.
	queue chan struct{}

	mu  sync.Mutex
	gap time.Duration
	// sent is when the latest request was sent, and resume is when the latest Retry-After ends.
	sent, resume time.Time
	// pace counts how often the pacer has slowed down. refusals counts the same since the latest success.
	pace, refusals int
	givenUp        error
}

// newPacer scales its gaps by the first wait of a retry.
func newPacer(delay time.Duration) *pacer {
	return &pacer{firstGap: delay / 4, maxGap: 10 * delay, queue: make(chan struct{}, 1)}
}

// wait returns when a request may be sent, with the pace to pass to [pacer.refused].
func (p *pacer) wait(ctx context.Context) (pace int, err error) {
	select {
	case p.queue <- struct{}{}:
		defer func() { <-p.queue }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	for {
		pace, remaining, err := p.take()
		if remaining <= 0 {
			return pace, err
		}
		select {
		case <-time.After(remaining):
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// take lets one request be sent now, or returns how long the request must still wait.
func (p *pacer) take() (pace int, remaining time.Duration, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.givenUp != nil {
		return 0, 0, p.givenUp
	}
	remaining = max(p.gap-time.Since(p.sent), time.Until(p.resume))
	if remaining <= 0 {
		p.sent = time.Now()
	}
	return p.pace, remaining, nil
}

// refused slows down after a 429. Requests that were sent at the same pace are often all refused, so they count once.
func (p *pacer) refused(pace int, after time.Duration, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(after); until.After(p.resume) {
		p.resume = until
	}
	if pace != p.pace {
		return
	}
	p.pace++
	p.refusals++
	p.gap = min(max(time.Duration(slowDown*float64(p.gap)), p.firstGap), p.maxGap)
	if p.refusals == maxRefusals {
		p.givenUp = fmt.Errorf("after slowing down %d times: %w", maxRefusals, cause)
	}
}

func (p *pacer) served() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusals = 0
	p.gap = time.Duration(speedUp * float64(p.gap))
}
