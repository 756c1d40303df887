package registry

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Repository is a repository to pull from, together with its mirrors.
// It implements bundle.Blobs for indexes, manifests and configs, which it reads through the cache.
type Repository struct {
	client *Client
	// endpoints are in the order in which they are tried.
	endpoints []*endpoint
	// tag is the tag of the image that is being pulled. It is empty if the source has only a digest.
	tag string
	// available is set once [Repository.Attachments] has found an endpoint unavailable. It holds the other endpoints.
	available atomic.Pointer[[]*endpoint]
}

// Repository returns the repository of src. It makes no request yet.
func (c *Client) Repository(ctx context.Context, src image.Source) (*Repository, error) {
	servers, err := c.servers(ctx, src.Host())
	if err != nil {
		return nil, err
	}
	r := &Repository{client: c, tag: src.Tag}
	for _, s := range servers {
		e, err := c.endpoint(s, src.RepositoryPath(), "pull")
		if err != nil {
			return nil, err
		}
		r.endpoints = append(r.endpoints, e)
	}
	return r, nil
}

// pullByDigest is [Client.tryEndpoints] for a pull of something by its digest.
//
// A pull-through cache may answer 404 to a digest until the image has been requested by its tag, as ECR's does:
// https://github.com/aws/containers-roadmap/issues/2837. So after a 404 the tag is requested, and pull is called again.
// The answer for the tag goes into the cache under its own digest, so a tag that has moved is never used.
func (r *Repository) pullByDigest(ctx context.Context, pull func(*endpoint) error) error {
	return r.client.tryEndpoints(ctx, r.endpoints, func(e *endpoint) error {
		err := pull(e)
		if statusOf(err) != http.StatusNotFound || r.tag == "" {
			return err
		}
		switch tagErr := e.requestTagOnce(ctx, r.tag); {
		case tagErr == nil:
			return pull(e)
		case isTemporary(tagErr):
			return tagErr
		}
		return err
	})
}

// requestTagOnce downloads the manifest of a tag into the cache. Later calls return the same result, unless that was temporary.
func (e *endpoint) requestTagOnce(ctx context.Context, tag string) error {
	e.tagsMu.Lock()
	defer e.tagsMu.Unlock()
	if err, done := e.requestedTags[tag]; done {
		return err
	}
	data, err := e.get(ctx, manifestDocument(tag, ""))
	if err == nil {
		err = e.host.client.opts.Cache.Put(digest.FromBytes(data), data)
	}
	if !isTemporary(err) {
		e.requestedTags[tag] = err
	}
	return err
}

// tryEndpoints calls f on each endpoint until a call succeeds. While any of the failures is temporary, it waits and starts again.
func (c *Client) tryEndpoints(ctx context.Context, endpoints []*endpoint, f func(*endpoint) error) error {
	return withKind(c.retry.Do(ctx, func() error { return tryEachOnce(ctx, endpoints, f) }))
}

func tryEachOnce(ctx context.Context, endpoints []*endpoint, f func(*endpoint) error) error {
	var errs []error
	for _, e := range healthyFirst(endpoints) {
		err := f(e)
		temporary, failing := errors.AsType[*retry.Temporary](err)
		if failing && temporary.Progressed {
			return err
		}
		if ctx.Err() == nil {
			e.host.failing.Store(failing)
		}
		if err == nil || errors.As(err, new(localError)) {
			return err
		}
		errs = append(errs, err)
	}
	return joinFailures(errs)
}

// joinFailures returns one error for several. It is temporary if any of them is, with the wait and the tries of the first such.
func joinFailures(errs []error) error {
	var failed allFailed
	var first *retry.Temporary
	for _, err := range errs {
		if temporary, ok := errors.AsType[*retry.Temporary](err); ok {
			first = cmp.Or(first, temporary)
			err = temporary.Err
		}
		failed = append(failed, err)
	}
	if first == nil {
		return failed
	}
	return &retry.Temporary{Err: failed, After: first.After, Tries: first.Tries}
}

// healthyFirst moves the endpoints whose latest request failed to the end, so that a dead mirror delays only one request.
func healthyFirst(endpoints []*endpoint) []*endpoint {
	var healthy, failing []*endpoint
	for _, e := range endpoints {
		if e.host.failing.Load() {
			failing = append(failing, e)
		} else {
			healthy = append(healthy, e)
		}
	}
	return slices.Concat(healthy, failing)
}
