package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

const (
	stallBytes = 4 << 10
	// silentTries is the number of tries for a server that never answers. It is low, because each try takes the whole first-byte timeout.
	silentTries = 2
)

// watchdog cancels a request that moves less than stallBytes in the stall time. Two requests may wait far longer for
// the first byte of their answer. One is a GET, because a proxy such as Nexus sends nothing until it has fetched the whole
// blob: https://github.com/sonatype/nexus-public/issues/284. The other is the PUT that ends an upload,
// because the registry then hashes and moves the whole blob.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	opts   *Options
	peer   string
	// timer cancels the request. notice logs that the request is still waiting for its first byte.
	timer, notice *time.Timer
	awaitingFirst atomic.Bool
	moved         atomic.Int64
	// logging is held while the notice is logged, so that stop can wait for that.
	logging sync.Mutex
}

// sendWatched sends a request under a watchdog. Its errors, and those of its body, are classified.
func (h *host) sendWatched(req *http.Request) (*http.Response, error) {
	dog := h.client.newWatchdog(req)
	req = req.Clone(dog.ctx)
	req.Header.Set("User-Agent", h.userAgent)
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = &watchedUpload{ReadCloser: req.Body, dog: dog, size: req.ContentLength}
	}
	resp, err := h.transport.RoundTrip(req)
	if err != nil {
		defer dog.stop()
		return nil, dog.explain(err)
	}
	// Some proxies send the headers of a success at once, and only then fall silent.
	if !dog.awaitingFirst.Load() || resp.StatusCode >= 300 {
		dog.started()
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, dog: dog}
	return resp, nil
}

func (c *Client) newWatchdog(req *http.Request) *watchdog {
	d := &watchdog{opts: &c.opts, peer: req.URL.Host}
	d.ctx, d.cancel = context.WithCancelCause(req.Context())
	limit := c.opts.Stall
	if req.Method == http.MethodGet || req.Method == http.MethodPut && req.ContentLength == 0 {
		limit = c.opts.FirstByteTimeout
		d.awaitingFirst.Store(true)
	}
	d.timer = time.AfterFunc(limit, func() { d.cancel(errStalled) })
	d.notice = time.AfterFunc(c.opts.Stall, func() {
		d.logging.Lock()
		defer d.logging.Unlock()
		if d.ctx.Err() == nil && d.awaitingFirst.Load() && limit > c.opts.Stall {
			c.logWait(fmt.Sprintf("%s has sent nothing for %s: waiting up to %s, as a proxy may be filling its cache", d.peer, c.opts.Stall, limit))
		}
	})
	return d
}

// started switches from the first-byte timeout to the stall time.
func (d *watchdog) started() {
	d.awaitingFirst.Store(false)
	d.timer.Reset(d.opts.Stall)
}

func (d *watchdog) feed(n int) {
	if n > 0 && d.awaitingFirst.Load() {
		d.started()
	}
	if d.moved.Add(int64(n)) >= stallBytes {
		d.moved.Store(0)
		d.timer.Reset(d.opts.Stall)
	}
}

// stop waits until the watchdog can no longer log, because the caller may close its logger afterwards.
func (d *watchdog) stop() {
	d.timer.Stop()
	d.notice.Stop()
	d.logging.Lock()
	defer d.logging.Unlock()
	d.cancel(nil)
}

func (d *watchdog) explain(err error) error {
	switch {
	case !errors.Is(context.Cause(d.ctx), errStalled):
		return networkError(d.peer, err)
	case d.awaitingFirst.Load():
		return &retry.Temporary{Tries: silentTries, Err: fmt.Errorf(
			"%s: %w for %s before its first byte: if it is a proxy that needs longer, raise --first-byte-timeout", d.peer, errStalled, d.opts.FirstByteTimeout)}
	}
	return networkError(d.peer, fmt.Errorf("%w for %s", errStalled, d.opts.Stall))
}

type watchedBody struct {
	io.ReadCloser
	dog *watchdog
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.dog.feed(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.dog.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.dog.stop()
	return b.ReadCloser.Close()
}

type watchedUpload struct {
	io.ReadCloser
	dog        *watchdog
	size, sent int64
}

func (b *watchedUpload) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.dog.feed(n)
	b.sent += int64(n)
	if b.sent == b.size {
		// A proxy that has buffered the body must still pass it on before it answers. Allow for 10 MB/s.
		b.dog.timer.Reset(b.dog.opts.Stall + time.Duration(b.size/10e6)*time.Second)
	}
	return n, err
}
