// Package registry resolves, downloads and pushes images, over a network that may fail.
//
// go-containerregistry supplies Docker's credentials and the token exchange. Requests are made here,
// because its client has no ranged downloads, mirrors or Retry-After, and puts signed URLs in errors.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// DefaultConnections is enough to fill a fast link from S3, which limits each connection.
const DefaultConnections = 16

// Options are the options of [New].
type Options struct {
	Registries []spec.Registry
	// AWS asks for ECR's tokens, unless a registry has a profile of its own.
	AWS ecrauth.Identity
	// Cache is needed for all but pushing.
	Cache *cache.Cache
	// Connections bounds the requests that run at once.
	Connections int
	Logger      *slog.Logger
	Tuning
}

// Tuning is what only tests change.
type Tuning struct {
	// RetryDelay is the first wait after a failure.
	RetryDelay time.Duration
	// Stall is how long a request may make no progress.
	Stall time.Duration
	// PartSize is the least that a ranged request asks for.
	PartSize int64
}

// Client talks to registries. Several goroutines may use it.
type Client struct {
	opts  Options
	retry retry.Policy
	gate  *gate

	mu        sync.Mutex
	hosts     map[string]*host
	endpoints map[string]*endpoint
	lastTold  time.Time
}

// New returns a client. It makes no request yet.
func New(opts Options) *Client {
	opts.Connections = cmp.Or(opts.Connections, DefaultConnections)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Stall = cmp.Or(opts.Stall, 30*time.Second)
	opts.PartSize = cmp.Or(opts.PartSize, 4<<20)
	c := &Client{opts: opts, gate: &gate{free: opts.Connections}, hosts: map[string]*host{}, endpoints: map[string]*endpoint{}}
	c.retry = retry.Policy{Delay: opts.RetryDelay, Notify: c.tellRetry}
	return c
}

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

// tellRetry logs a wait, but not each of the many that one fault causes at once.
func (c *Client) tellRetry(cause error, wait time.Duration) {
	c.mu.Lock()
	due := time.Since(c.lastTold) > 5*time.Second
	if due {
		c.lastTold = time.Now()
	}
	c.mu.Unlock()
	if due {
		c.opts.Logger.Info(fmt.Sprintf("trying again in %s: %v", wait.Round(10*time.Millisecond), cause))
	}
}

func (c *Client) settings(hostname string) spec.Registry {
	for _, r := range c.opts.Registries {
		if r.Host == strings.ToLower(hostname) {
			return r
		}
	}
	return spec.Registry{}
}

func (c *Client) endpoint(hostname, path, actions string) (*endpoint, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := hostname + "/" + path + ":" + actions
	if e := c.endpoints[key]; e != nil {
		return e, nil
	}
	if c.hosts[hostname] == nil {
		h, err := c.newHost(hostname)
		if err != nil {
			return nil, fmt.Errorf("registry %q: %w", hostname, err)
		}
		c.hosts[hostname] = h
	}
	c.endpoints[key] = &endpoint{host: c.hosts[hostname], path: path, actions: actions}
	return c.endpoints[key], nil
}

// Repository is a repository to pull from, and its mirrors. It serves indexes, manifests and configs
// as a bundle.Blobs, through the cache.
type Repository struct {
	client *Client
	// endpoints end with the registry itself.
	endpoints []*endpoint
	// absent holds the error for each digest that no endpoint has.
	absent sync.Map
}

// Repository returns the repository of src.
func (c *Client) Repository(src image.Source) (*Repository, error) {
	r := &Repository{client: c}
	for _, base := range append(slices.Clone(c.settings(src.Host()).Mirrors), src.Host()) {
		hostname, path, _ := strings.Cut(base+"/"+src.RepositoryPath(), "/")
		e, err := c.endpoint(hostname, path, "pull")
		if err != nil {
			return nil, err
		}
		r.endpoints = append(r.endpoints, e)
	}
	return r, nil
}

// try calls f on each endpoint until one serves, and goes round again while any failure may pass.
// A connection's slot is held throughout, so that a throttled client also slows down.
func (r *Repository) try(ctx context.Context, f func(*endpoint) error) error {
	return r.client.retry.Do(ctx, func() error {
		var failures allFailed
		var again *retry.Temporary
		for _, e := range r.byHealth() {
			err := f(e)
			var t *retry.Temporary
			if errors.As(err, &t) && t.Progressed {
				return err
			}
			if ctx.Err() == nil {
				e.host.ailing.Store(t != nil)
			}
			if err == nil || errors.As(err, new(localError)) {
				return err
			}
			if t != nil {
				again, err = cmp.Or(again, t), t.Err
			}
			failures = append(failures, err)
		}
		if again == nil {
			return failures
		}
		return &retry.Temporary{Err: failures, After: again.After, Tries: again.Tries}
	})
}

// byHealth puts last the endpoints whose latest request failed, so that a dead mirror delays only one.
func (r *Repository) byHealth() []*endpoint {
	var well, ailing []*endpoint
	for _, e := range r.endpoints {
		if e.host.ailing.Load() {
			ailing = append(ailing, e)
		} else {
			well = append(well, e)
		}
	}
	return append(well, ailing...)
}
