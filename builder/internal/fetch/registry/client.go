// Package registry speaks the registry API, to pull and to push, over a network that may fail.
//
// go-containerregistry supplies Docker's credentials and the token exchange. Requests are made here,
// because its client has no ranged downloads, mirrors or Retry-After, and puts signed URLs in errors.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const (
	// DefaultConnections is enough to fill a fast link from S3, which limits each connection.
	DefaultConnections = 16
	// DefaultFirstByteTimeout lets a proxy fetch a layer of some gigabytes before it answers.
	DefaultFirstByteTimeout = 10 * time.Minute
)

// Options are the options of [New].
type Options struct {
	Registries []spec.Registry
	// AWS asks for ECR's tokens, unless a registry has a profile of its own.
	AWS ecrauth.Identity
	// Cache is needed for all but pushing.
	Cache *cache.Cache
	// Connections bounds the requests that run at once.
	Connections int
	// FirstByteTimeout is how long a read may wait for its first byte.
	FirstByteTimeout time.Duration
	Logger           *slog.Logger
	Tuning
}

// Tuning is what only tests change.
type Tuning struct {
	// RetryDelay is the first wait after a failure.
	RetryDelay time.Duration
	// Stall is how long a request may make no progress.
	Stall time.Duration
}

// Client talks to registries. Several goroutines may use it.
type Client struct {
	opts        Options
	retry       retry.Policy
	connections *semaphore.Weighted
	notices     rate.Sometimes

	mu        sync.Mutex
	hosts     map[string]*host
	endpoints map[string]*endpoint
	pacers    map[string]*pacer
}

// New returns a client. It makes no request yet.
func New(opts Options) *Client {
	opts.Connections = cmp.Or(opts.Connections, DefaultConnections)
	opts.FirstByteTimeout = cmp.Or(opts.FirstByteTimeout, DefaultFirstByteTimeout)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.RetryDelay = cmp.Or(opts.RetryDelay, retry.DefaultDelay)
	opts.Stall = cmp.Or(opts.Stall, 30*time.Second)
	c := &Client{
		opts:        opts,
		connections: semaphore.NewWeighted(int64(opts.Connections)),
		notices:     rate.Sometimes{Interval: 5 * time.Second},
		hosts:       map[string]*host{},
		endpoints:   map[string]*endpoint{},
		pacers:      map[string]*pacer{},
	}
	c.retry = retry.Policy{Delay: opts.RetryDelay, Notify: c.tellRetry}
	return c
}

// Connections returns how many requests may run at once.
func (c *Client) Connections() int { return c.opts.Connections }

// Close closes the connections that are kept for reuse.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.hosts {
		h.transport.CloseIdleConnections()
	}
}

// MayBePrivate reports whether a registry's images may be closed to some. Those of EKS and ECR Public are not.
func (c *Client) MayBePrivate(hostname string) bool {
	if registry, ok := image.ParseECRHost(hostname); ok {
		return !registry.Public && !image.IsEKS(hostname)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hosts[hostname] != nil && c.hosts[hostname].loggedIn.Load()
}

func (c *Client) tellRetry(cause error, wait time.Duration) {
	c.tell(fmt.Sprintf("trying again in %s: %v", wait.Round(10*time.Millisecond), cause))
}

// tell logs a wait, but not each of the many that one fault causes at once.
func (c *Client) tell(message string) {
	c.notices.Do(func() { c.opts.Logger.Info(message) })
}

func (c *Client) settings(hostname string) spec.Registry {
	for _, r := range c.opts.Registries {
		if r.Host == strings.ToLower(hostname) {
			return r
		}
	}
	return spec.Registry{}
}

func (c *Client) endpoint(server image.Mirror, path, actions string) (*endpoint, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hostname := server.Host
	key := hostname + server.APIRoot + path + ":" + actions
	if e := c.endpoints[key]; e != nil {
		return e, nil
	}
	if c.hosts[hostname] == nil {
		h, err := c.newHost(hostname, server.PlainHTTP)
		if err != nil {
			return nil, fmt.Errorf("registry %q: %w", hostname, err)
		}
		c.hosts[hostname] = h
	}
	c.endpoints[key] = &endpoint{host: c.hosts[hostname], apiRoot: server.APIRoot, path: path, actions: actions}
	return c.endpoints[key], nil
}

// pacer returns the one pacer of a registry, a token server or a storage server.
func (c *Client) pacer(address string) *pacer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pacers[address] == nil {
		c.pacers[address] = newPacer(c.opts.RetryDelay)
	}
	return c.pacers[address]
}

// bounded runs f when a connection is free. f keeps it while it waits to try again, so that a throttled client also slows down.
func (c *Client) bounded(ctx context.Context, f func() error) error {
	if c.connections.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer c.connections.Release(1)
	return f()
}
