// Package retry repeats what failed for a passing reason, with back-off and jitter.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	defaultTries = 6
	// ThrottledTries is for a server that works but asks for patience.
	ThrottledTries = 10
	// MaxWait is the longest that a server may ask to be left alone, and still be waited for.
	MaxWait = 5 * time.Minute
	// DefaultDelay is the first wait after a failure.
	DefaultDelay = 500 * time.Millisecond
)

// Policy says how patient to be.
type Policy struct {
	// Delay is the first wait, by default [DefaultDelay]. It doubles, up to 30 times itself.
	Delay time.Duration
	// Notify is told of each wait, if set.
	Notify func(cause error, wait time.Duration)
}

// Temporary marks an error that may pass. Any other ends [Policy.Do] at once.
type Temporary struct {
	Err error
	// After is how long the server asked to be left alone.
	After time.Duration
	// Tries is how often to try in all, by default 6.
	Tries int
	// Progressed starts the count again, because the try got somewhere.
	Progressed bool
}

func (t *Temporary) Error() string { return t.Err.Error() }
func (t *Temporary) Unwrap() error { return t.Err }

// Do calls try until it succeeds or gives up. What it returns is never [Temporary], so that calls can nest.
func (p Policy) Do(ctx context.Context, try func() error) error {
	delay := cmp.Or(p.Delay, DefaultDelay)
	waits := &backoff.ExponentialBackOff{InitialInterval: delay, Multiplier: 2, RandomizationFactor: 0.4, MaxInterval: 30 * delay}
	for tries := 1; ; tries++ {
		err := try()
		var t *Temporary
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case !errors.As(err, &t):
			return err
		case t.After > MaxWait:
			return fmt.Errorf("%w; it asks to wait for %s, so try again then", t.Err, t.After.Round(time.Second))
		case t.Progressed:
			tries = 0
			waits.Reset()
		case tries >= cmp.Or(t.Tries, defaultTries):
			return fmt.Errorf("after %d tries: %w", tries, t.Err)
		}
		wait := waits.NextBackOff()
		if t.Progressed || t.After > 0 {
			wait = t.After + wait/8 // the jitter alone keeps clients apart
		}
		if p.Notify != nil {
			p.Notify(t.Err, wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Status marks err as temporary if the response's status says so, with the wait that Retry-After asks for.
func Status(resp *http.Response, err error) error {
	code := resp.StatusCode
	serverFault := code >= 500 && code != http.StatusNotImplemented
	switch {
	case code == http.StatusTooManyRequests:
		return &Temporary{Err: err, After: After(resp.Header), Tries: ThrottledTries}
	case code == http.StatusRequestTimeout, serverFault:
		return &Temporary{Err: err, After: After(resp.Header)}
	}
	return err
}

// After returns the wait that Retry-After asks for, or 0.
func After(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The server's own clock is the one to compare with.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
