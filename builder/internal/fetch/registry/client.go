// Package registry speaks the registry API, to pull and to push, over a network that may fail.
//
// go-containerregistry supplies Docker's credentials and the token exchange, and containerd reads hosts.toml.
// The requests are made here, because go-containerregistry's client has no ranged downloads, mirrors or Retry-After,
// and puts signed URLs in its errors. For a push, neither that client nor oras-go's can upload in chunks,
// and both rewrite the fallback tag once for each referrer, which an immutable tag does not allow.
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
	// HostsDirs are the folders with containerd's hosts.toml files, as in its config_path. Only pulls use them.
	HostsDirs []string
	// AWS is the identity that requests ECR's tokens, unless a registry has a profile of its own.
	AWS ecrauth.Identity
	// Cache is needed for a pull. A push does not use it.
	Cache *cache.Cache
	// Connections bounds the requests that run at once.
	Connections int
	// FirstByteTimeout is how long a read may wait for its first byte.
	FirstByteTimeout time.Duration
	Logger           *slog.Logger
	Tuning
}

// Tuning holds the values that only tests change.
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
	serversOf map[string][]server
	hosts     map[hostKey]*host
	endpoints map[endpointKey]*endpoint
	pacers    map[string]*pacer
}

// hostKey includes the API root, because each API of one Nexus or Artifactory host has its own token server.
type hostKey struct {
	name, apiRoot string
	plainHTTP     bool
	node          *nodeSettings
}

type endpointKey struct {
	server        server
	path, actions string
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
		serversOf:   map[string][]server{},
		hosts:       map[hostKey]*host{},
		endpoints:   map[endpointKey]*endpoint{},
		pacers:      map[string]*pacer{},
	}
	c.retry = retry.Policy{Delay: opts.RetryDelay, Notify: c.logRetry}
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

// MayBePrivate reports whether a registry's images may need credentials. The images of EKS and ECR Public are open to every node.
func (c *Client) MayBePrivate(hostname string) bool {
	if registry, ok := image.ParseECRHost(hostname); ok {
		return !registry.Public && !image.IsEKS(hostname)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.hosts {
		if h.name == hostname && h.loggedIn.Load() {
			return true
		}
	}
	return false
}

func (c *Client) logRetry(cause error, wait time.Duration) {
	c.logWait(fmt.Sprintf("trying again in %s: %v", wait.Round(10*time.Millisecond), cause))
}

// logWait logs at most one message in five seconds, because one fault makes many requests wait at once.
func (c *Client) logWait(message string) {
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

// endpoint returns the repository at path on a server. actions is "pull" or "pull,push".
func (c *Client) endpoint(s server, path, actions string) (*endpoint, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := endpointKey{s, path, actions}
	if e := c.endpoints[key]; e != nil {
		return e, nil
	}
	at := hostKey{s.Host, s.APIRoot, s.PlainHTTP, s.node}
	if c.hosts[at] == nil {
		h, err := c.newHost(s)
		if err != nil {
			return nil, fmt.Errorf("registry %q: %w", s.Host, err)
		}
		c.hosts[at] = h
	}
	c.endpoints[key] = &endpoint{
		host: c.hosts[at], server: s, path: strings.TrimPrefix(s.Prefix+"/"+path, "/"), actions: actions, requestedTags: map[string]error{},
	}
	return c.endpoints[key], nil
}

// pacer returns the pacer that all requests to an address share. The address is a registry, a token server or a storage server.
func (c *Client) pacer(address string) *pacer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pacers[address] == nil {
		c.pacers[address] = newPacer(c.opts.RetryDelay)
	}
	return c.pacers[address]
}

// withConnection runs f when a connection is free. f keeps the connection while it waits to retry,
// so that a throttled client also slows down.
func (c *Client) withConnection(ctx context.Context, f func() error) error {
	if c.connections.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer c.connections.Release(1)
	return f()
}
