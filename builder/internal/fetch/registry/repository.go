package registry

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Repository is a repository to pull from, and its mirrors. It serves indexes, manifests and configs
// as a bundle.Blobs, through the cache.
type Repository struct {
	client *Client
	// endpoints end with the registry itself.
	endpoints []*endpoint
	// reached, once set, has those that are still asked for attachments, as the others were out of reach.
	reached atomic.Pointer[[]*endpoint]
}

// Repository returns the repository of src.
func (c *Client) Repository(src image.Source) (*Repository, error) {
	r := &Repository{client: c}
	var servers []image.Mirror
	for _, stated := range c.settings(src.Host()).Mirrors {
		mirror, err := image.ParseMirror(stated)
		if err != nil {
			return nil, err
		}
		servers = append(servers, mirror)
	}
	for _, server := range append(servers, image.Mirror{Host: src.Host(), APIRoot: image.DefaultAPIRoot}) {
		e, err := c.endpoint(server, strings.TrimPrefix(server.Prefix+"/"+src.RepositoryPath(), "/"), "pull")
		if err != nil {
			return nil, err
		}
		r.endpoints = append(r.endpoints, e)
	}
	return r, nil
}

// try calls f on each endpoint until one serves, and goes round again while any failure may pass.
func (r *Repository) try(ctx context.Context, f func(*endpoint) error) error {
	return withKind(r.client.retry.Do(ctx, func() error { return r.tryEach(ctx, f) }))
}

func (r *Repository) tryEach(ctx context.Context, f func(*endpoint) error) error {
	var failed allFailed
	var again *retry.Temporary
	for _, e := range r.byHealth() {
		err := f(e)
		var temporary *retry.Temporary
		mayPass := errors.As(err, &temporary)
		if mayPass && temporary.Progressed {
			return err
		}
		if ctx.Err() == nil {
			e.host.ailing.Store(mayPass)
		}
		if err == nil || errors.As(err, new(localError)) {
			return err
		}
		if mayPass {
			again = cmp.Or(again, temporary)
			err = temporary.Err
		}
		failed = append(failed, err)
	}
	if again == nil {
		return failed
	}
	return &retry.Temporary{Err: failed, After: again.After, Tries: again.Tries}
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
