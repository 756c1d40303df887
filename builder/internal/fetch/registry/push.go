package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Pusher copies the images of one bundle into one registry, an image at a time.
type Pusher struct {
	client   *Client
	bundle   *bundle.Bundle
	hostname string
	held     map[digest.Digest]bool
	layers   map[digest.Digest]bool
	// needed are the indexes and manifests that the bundle's platforms run. The registry may refuse any other.
	needed   map[digest.Digest]bool
	progress func(done, total int64)

	mu sync.Mutex
	// home is a repository that has each blob, from which another can mount it.
	home        map[digest.Digest]string
	done, total int64
}

// Pusher returns a pusher to hostname. progress is told how many bytes of layers are there.
func (c *Client) Pusher(ctx context.Context, b *bundle.Bundle, hostname string, progress func(done, total int64)) (*Pusher, error) {
	metadata, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, err
	}
	needed, err := neededManifests(ctx, b)
	if err != nil {
		return nil, err
	}
	return &Pusher{
		client:   c,
		bundle:   b,
		hostname: hostname,
		held:     digestSet(slices.Concat(metadata, layers)),
		layers:   digestSet(layers),
		needed:   digestSet(needed),
		progress: progress,
		home:     map[digest.Digest]string{},
		total:    bundle.TotalSize(layers),
	}, nil
}

func neededManifests(ctx context.Context, b *bundle.Bundle) ([]ocispec.Descriptor, error) {
	var needed []ocispec.Descriptor
	for _, image := range b.Images {
		for _, platform := range b.PlatformsOf(image) {
			resolved, err := bundle.Resolve(ctx, b.Blobs, image.Target, platform)
			if err != nil {
				return nil, err
			}
			needed = append(needed, resolved.Indexes...)
			needed = append(needed, resolved.Manifest)
		}
	}
	return needed, nil
}

func digestSet(blobs []ocispec.Descriptor) map[digest.Digest]bool {
	set := map[digest.Digest]bool{}
	for _, blob := range blobs {
		set[blob.Digest] = true
	}
	return set
}

// Push copies target into the repository at path, under each tag, and returns the digest that it has there.
// That differs only if the registry refuses entries of an index that none of the bundle's platforms runs.
func (p *Pusher) Push(ctx context.Context, target ocispec.Descriptor, path string, tags []string) (digest.Digest, error) {
	e, err := p.client.endpoint(image.Mirror{Host: p.hostname, APIRoot: image.DefaultAPIRoot}, path, "pull,push")
	if err != nil {
		return "", err
	}
	pushed, err := p.push(ctx, e, target, tags)
	if notFound(err) {
		err = fmt.Errorf("%w: create the repository %q first, as ECR needs", err, path)
	}
	return pushed.Digest, err
}

// errIncomplete marks a manifest that the registry refuses, and whose blobs the bundle does not all hold.
var errIncomplete = errors.New("the bundle lacks part of it")

func (p *Pusher) push(ctx context.Context, e *endpoint, desc ocispec.Descriptor, tags []string) (ocispec.Descriptor, error) {
	if !p.held[desc.Digest] {
		return desc, p.findPushed(ctx, e, desc)
	}
	data, err := bundle.ReadBlob(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return desc, err
	}
	if bundle.IsIndex(desc.MediaType) {
		return p.pushIndex(ctx, e, desc, data, tags)
	}
	return desc, p.pushManifest(ctx, e, desc, data, tags)
}

// findPushed looks in the registry for a manifest that the bundle lacks.
// The bundle of another platform may have brought it, and the tag must not lose that one.
func (p *Pusher) findPushed(ctx context.Context, e *endpoint, desc ocispec.Descriptor) error {
	err := p.try(ctx, func() error {
		_, err := e.headManifest(ctx, desc.Digest.String())
		return err
	})
	if refused(err) || statusOf(err) == http.StatusForbidden { // an identity may be allowed only to push
		return errIncomplete
	}
	return err
}

func (p *Pusher) pushManifest(ctx context.Context, e *endpoint, desc ocispec.Descriptor, data []byte, tags []string) error {
	manifest, err := bundle.ReadManifest(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return err
	}
	var lacking []ocispec.Descriptor
	group, groupCtx := errgroup.WithContext(ctx)
	started := map[digest.Digest]bool{}
	for _, blob := range append(manifest.Layers, manifest.Config) {
		switch {
		case !p.held[blob.Digest]:
			lacking = append(lacking, blob)
		case !started[blob.Digest]:
			started[blob.Digest] = true
			group.Go(func() error { return p.pushBlob(groupCtx, e, blob) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// Distribution answers 500 to the foreign layers of a Windows image.
	foreign := slices.ContainsFunc(lacking, func(layer ocispec.Descriptor) bool { return len(layer.URLs) > 0 })
	err = p.putManifest(ctx, e, desc, data, tags, foreign)
	if len(lacking) > 0 && refused(err) {
		return errIncomplete
	}
	return err
}

func (p *Pusher) pushIndex(ctx context.Context, e *endpoint, desc ocispec.Descriptor, data []byte, tags []string) (ocispec.Descriptor, error) {
	index, err := bundle.ReadIndex(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return desc, err
	}
	accepted, err := p.pushEntries(ctx, e, index.Manifests)
	if err != nil {
		return desc, err
	}
	whole := slices.EqualFunc(accepted, index.Manifests, func(a, b ocispec.Descriptor) bool { return a.Digest == b.Digest })
	err = p.putManifest(ctx, e, desc, data, tags, false)
	if whole || !refused(err) {
		return desc, err
	}

	index.Manifests = accepted
	reduced, err := json.Marshal(index)
	if err != nil {
		return desc, err
	}
	desc.Digest = digest.FromBytes(reduced)
	desc.Size = int64(len(reduced))
	desc.Data = nil
	return desc, p.putManifest(ctx, e, desc, reduced, tags, false)
}

// pushEntries returns the entries of an index that the registry took, as it has them.
func (p *Pusher) pushEntries(ctx context.Context, e *endpoint, entries []ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	var accepted []ocispec.Descriptor
	refusal := errIncomplete
	for _, entry := range entries {
		pushed, err := p.push(ctx, e, entry, nil)
		switch {
		case err == nil:
			accepted = append(accepted, pushed)
		case p.needed[entry.Digest]:
			return nil, err
		case refused(err):
			refusal = err
		case !errors.Is(err, errIncomplete) && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	if len(accepted) == 0 {
		return nil, refusal
	}
	return accepted, nil
}

// refused reports whether the registry objects to a manifest's content. Registries differ in the status for that:
// ECR's is 405.
func refused(err error) bool {
	switch statusOf(err) {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusPreconditionFailed,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	}
	return false
}

func (p *Pusher) try(ctx context.Context, f func() error) error {
	return p.client.bounded(ctx, func() error { return withKind(p.client.retry.Do(ctx, f)) })
}

// putManifest retries a 500, unless that is the refusal to expect.
func (p *Pusher) putManifest(ctx context.Context, e *endpoint, desc ocispec.Descriptor, data []byte, refs []string, expect500 bool) error {
	if len(refs) == 0 {
		refs = []string{desc.Digest.String()}
	}
	for _, ref := range refs {
		err := p.try(ctx, func() error {
			err := e.putManifest(ctx, desc, data, ref)
			if expect500 && statusOf(err) == http.StatusInternalServerError {
				return errIncomplete
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *endpoint) headManifest(ctx context.Context, ref string) (answer, error) {
	return e.exchange(ctx, request{method: http.MethodHead, path: "manifests/" + ref, header: accept}, http.StatusOK)
}

func (e *endpoint) putManifest(ctx context.Context, desc ocispec.Descriptor, data []byte, ref string) error {
	// A registry with immutable tags may refuse even the same manifest again.
	there, err := e.headManifest(ctx, ref)
	if err == nil && there.header.Get(digestHeader) == desc.Digest.String() {
		return nil
	}
	put := request{
		method: http.MethodPut,
		path:   "manifests/" + ref,
		header: http.Header{"Content-Type": {desc.MediaType}},
		size:   desc.Size,
		body:   func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
	}
	_, err = e.exchange(ctx, put, http.StatusOK, http.StatusCreated, http.StatusAccepted)
	return err
}
