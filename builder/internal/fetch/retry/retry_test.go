package retry

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitsGrowAndVary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs [2][]time.Duration
		for i := range runs {
			p := Policy{Notify: func(_ error, wait time.Duration) { runs[i] = append(runs[i], wait) }}
			err := p.Do(t.Context(), func() error { return &Temporary{Err: io.EOF} })
			if !errors.Is(err, io.EOF) || errors.As(err, new(*Temporary)) || len(runs[i]) != 5 || runs[i][0] > time.Second || runs[i][4] < 4*time.Second {
				t.Errorf("got %v after %v", err, runs[i])
			}
		}
		if slices.Equal(runs[0], runs[1]) {
			t.Errorf("no jitter in %v", runs)
		}
	})
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"7":                             7 * time.Second,
		"Mon, 01 Jan 2001 00:00:30 GMT": 30 * time.Second,
		"Sun, 31 Dec 2000 00:00:00 GMT": 0,
		"-1":                            0,
		"soon":                          0,
	} {
		if got := After(http.Header{"Retry-After": {value}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"}}); got != want {
			t.Errorf("%q: got %s, want %s", value, got, want)
		}
	}
}
