// Package retry repeats an operation after a temporary failure, with exponential back-off and jitter.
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
	// ThrottledTries is the number of tries after a 429.
	ThrottledTries = 10
	// MaxWait is the longest Retry-After that is obeyed. A longer one is a permanent failure.
	MaxWait = 5 * time.Minute
	// DefaultDelay is the first wait after a failure.
	DefaultDelay = 500 * time.Millisecond
)

// Policy sets the waits between tries.
type Policy struct {
	// Delay is the first wait, by default [DefaultDelay]. It doubles, up to 30 times itself.
	Delay time.Duration
	// Notify, if set, is called before each wait.
	Notify func(cause error, wait time.Duration)
}

// Temporary marks an error that a retry may fix. Any other error ends [Policy.Do] at once.
type Temporary struct {
	Err error
	// After is the wait that the server asked for in Retry-After.
	After time.Duration
	// Tries is how often to try in all, by default 6.
	Tries int
	// Progressed is set if the try received some data. The count of tries then starts again.
	Progressed bool
}

func (t *Temporary) Error() string { return t.Err.Error() }
func (t *Temporary) Unwrap() error { return t.Err }

// Do calls try until it succeeds or no try is left. The error that Do returns is never [Temporary], so nested calls do not
// multiply their tries.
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
			wait = t.After + wait/8 // A little jitter keeps clients from retrying at the same moment.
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
	// Compare with the server's own clock, because this machine's clock may differ.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0)
}
