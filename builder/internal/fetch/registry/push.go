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
	"net/url"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Pusher copies the images of one bundle into one registry, an image at a time.
type Pusher struct {
	client   *Client
	bundle   *bundle.Bundle
	hostname string
	held     map[digest.Digest]bool
	layers   map[digest.Digest]bool
	progress func(done, total int64)

	mu sync.Mutex
	// home is a repository that has each blob, from which another can mount it.
	home        map[digest.Digest]string
	done, total int64
}

// Pusher returns a pusher to hostname. progress is told how many bytes of layers are there.
func (c *Client) Pusher(ctx context.Context, b *bundle.Bundle, hostname string, progress func(done, total int64)) (*Pusher, error) {
	metadata, layers, err := b.Contents(ctx)
	p := &Pusher{
		client: c, bundle: b, hostname: hostname, progress: progress,
		held: map[digest.Digest]bool{}, layers: map[digest.Digest]bool{}, home: map[digest.Digest]string{},
	}
	for _, desc := range slices.Concat(metadata, layers) {
		p.held[desc.Digest] = true
	}
	for _, layer := range layers {
		p.layers[layer.Digest] = true
		p.total += layer.Size
	}
	return p, err
}

// Push copies target into the repository at path, under each tag, and returns the digest that it has there.
// That differs only if the registry refuses an index for the platforms that the bundle lacks.
func (p *Pusher) Push(ctx context.Context, target ocispec.Descriptor, path string, tags []string) (digest.Digest, error) {
	e, err := p.client.endpoint(p.hostname, path, "pull,push")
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
		return desc, errIncomplete
	}
	data, err := bundle.ReadBlob(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return desc, err
	}
	if bundle.IsIndex(desc.MediaType) {
		return p.pushIndex(ctx, e, desc, data, tags)
	}
	manifest, err := bundle.ReadManifest(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return desc, err
	}
	complete := true
	group, groupCtx := errgroup.WithContext(ctx)
	started := map[digest.Digest]bool{}
	for _, blob := range append(manifest.Layers, manifest.Config) {
		if complete = complete && p.held[blob.Digest]; p.held[blob.Digest] && !started[blob.Digest] {
			started[blob.Digest] = true
			group.Go(func() error { return p.pushBlob(groupCtx, e, blob) })
		}
	}
	if err := group.Wait(); err != nil {
		return desc, err
	}
	// Distribution answers 500 to the foreign layers of a Windows image.
	foreign := slices.ContainsFunc(manifest.Layers, func(layer ocispec.Descriptor) bool { return len(layer.URLs) > 0 && !p.held[layer.Digest] })
	if err = p.putManifest(ctx, e, desc, data, tags, foreign); !complete && refused(err) {
		return desc, errIncomplete
	}
	return desc, err
}

func (p *Pusher) pushIndex(ctx context.Context, e *endpoint, desc ocispec.Descriptor, data []byte, tags []string) (ocispec.Descriptor, error) {
	index, err := bundle.ReadIndex(ctx, p.bundle.Blobs, desc)
	if err != nil {
		return desc, err
	}
	var accepted []ocispec.Descriptor
	whole := true
	for _, child := range index.Manifests {
		pushed, err := p.push(ctx, e, child, nil)
		if err == nil {
			accepted = append(accepted, pushed)
		} else if !errors.Is(err, errIncomplete) && !errors.Is(err, fs.ErrNotExist) {
			return desc, err
		}
		whole = whole && err == nil && pushed.Digest == child.Digest
	}
	if len(accepted) == 0 {
		return desc, errIncomplete
	}
	if err := p.putManifest(ctx, e, desc, data, tags, false); whole || !refused(err) {
		return desc, err
	}
	index.Manifests = accepted
	if data, err = json.Marshal(index); err != nil {
		return desc, err
	}
	desc.Digest, desc.Size, desc.Data = digest.FromBytes(data), int64(len(data)), nil
	return desc, p.putManifest(ctx, e, desc, data, tags, false)
}

// refused reports whether the registry objects to a manifest's content. Registries differ in the status for that.
func refused(err error) bool {
	var status *statusError
	return errors.As(err, &status) && slices.Contains([]int{
		http.StatusBadRequest, http.StatusNotFound, http.StatusPreconditionFailed, http.StatusUnprocessableEntity,
	}, status.code)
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
			// A registry with immutable tags may refuse even the same manifest again.
			there, err := e.exchange(ctx, request{method: http.MethodHead, path: "manifests/" + ref, header: accept}, http.StatusOK)
			if err == nil && there.header.Get("Docker-Content-Digest") == desc.Digest.String() {
				return nil
			}
			_, err = e.exchange(ctx, request{
				method: http.MethodPut, path: "manifests/" + ref, header: http.Header{"Content-Type": {desc.MediaType}},
				size: desc.Size, body: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
			}, http.StatusOK, http.StatusCreated, http.StatusAccepted)
			if status := new(statusError); expect500 && errors.As(err, &status) && status.code == http.StatusInternalServerError {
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

func (p *Pusher) pushBlob(ctx context.Context, e *endpoint, blob ocispec.Descriptor) error {
	p.mu.Lock()
	home := p.home[blob.Digest]
	p.mu.Unlock()
	if home == e.path {
		return nil
	}
	if err := p.try(ctx, func() error { return p.upload(ctx, e, blob, home) }); err != nil {
		return fmt.Errorf("blob %s: %w", blob.Digest, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.home[blob.Digest] == "" && p.layers[blob.Digest] {
		p.done += blob.Size
		p.progress(p.done, p.total)
	}
	p.home[blob.Digest] = e.path
	return nil
}

func (p *Pusher) upload(ctx context.Context, e *endpoint, blob ocispec.Descriptor, home string) error {
	answer, err := e.exchange(ctx, request{method: http.MethodHead, path: "blobs/" + blob.Digest.String()}, http.StatusOK, http.StatusNotFound)
	if err != nil || answer.code == http.StatusOK {
		return err
	}
	start := request{method: http.MethodPost, path: "blobs/uploads/"}
	if home != "" {
		mount := start
		mount.query = url.Values{"mount": {blob.Digest.String()}, "from": {home}}
		if answer, err = e.exchange(ctx, mount, http.StatusCreated, http.StatusAccepted); answer.code == http.StatusCreated {
			return nil
		}
	}
	if home == "" || err != nil { // a mount is only a short cut
		if answer, err = e.exchange(ctx, start, http.StatusAccepted); err != nil {
			return err
		}
	}
	if answer.location == nil {
		return fmt.Errorf("%s started an upload without saying where to", e.host.name)
	}
	if answer.location.RawQuery != "" {
		answer.location.RawQuery += "&"
	}
	answer.location.RawQuery += url.Values{"digest": {blob.Digest.String()}}.Encode()
	_, err = e.exchange(ctx, request{
		method: http.MethodPut, url: answer.location, header: http.Header{"Content-Type": {"application/octet-stream"}},
		size: blob.Size, body: func() (io.ReadCloser, error) {
			r, err := bundle.OpenVerified(ctx, p.bundle.Blobs, blob)
			return localReader{r}, err
		},
	}, http.StatusCreated, http.StatusNoContent)
	return err
}

// localReader keeps a corrupt bundle from passing for a network failure.
type localReader struct{ io.ReadCloser }

func (r localReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = localError{err}
	}
	return n, err
}

// answer is a response whose body does not matter.
type answer struct {
	code     int
	header   http.Header
	location *url.URL
}

func (e *endpoint) exchange(ctx context.Context, r request, wanted ...int) (answer, error) {
	resp, err := e.do(ctx, r, wanted...)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	to, _ := resp.Location() // most answers have none
	return answer{resp.StatusCode, resp.Header, to}, nil
}
