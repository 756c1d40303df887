package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// accept includes schema 1, so that a refusal can name it.
var accept = http.Header{"Accept": {strings.Join([]string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, bundle.DockerIndex, bundle.DockerManifest, bundle.DockerSchema1,
}, ", ")}}

const digestHeader = "Docker-Content-Digest"

// corruptTries allows for one bad transfer. A registry that sends wrong bytes twice has them stored.
const corruptTries = 2

// Resolve returns the index or manifest with the digest d, or if that is empty, what tag points at now.
// A digest that is in the cache needs no network.
func (r *Repository) Resolve(ctx context.Context, tag string, d digest.Digest) (ocispec.Descriptor, error) {
	doc := manifestDocument(tag, d)
	data, err := r.load(ctx, doc)
	if notFound(err) {
		return ocispec.Descriptor{}, fmt.Errorf("%w: check the repository's name, and that %q is still in it", err, doc.ref)
	}
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	if d == "" {
		d = digest.FromBytes(data)
	}
	return ocispec.Descriptor{MediaType: mediaType(data), Digest: d, Size: int64(len(data))}, nil
}

// mediaType goes by content alone, so that the registry, a mirror and the cache agree. It is "" for what is no manifest.
func mediaType(data []byte) string {
	var doc struct {
		SchemaVersion     int
		MediaType         string
		Manifests, Config json.RawMessage
	}
	switch err := json.Unmarshal(data, &doc); {
	case err != nil:
		return ""
	case doc.SchemaVersion == 1:
		return bundle.DockerSchema1
	case doc.MediaType != "":
		return doc.MediaType
	case doc.Manifests != nil:
		return ocispec.MediaTypeImageIndex
	case doc.Config != nil:
		return ocispec.MediaTypeImageManifest
	}
	return ""
}

// Open implements [bundle.Blobs] for indexes, manifests and configs.
func (r *Repository) Open(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
	doc := configDocument(desc.Digest)
	if bundle.IsIndexOrManifest(desc.MediaType) {
		doc = manifestDocument("", desc.Digest)
	}
	data, err := r.load(ctx, doc)
	if notFound(err) {
		return nil, fmt.Errorf("%s: %w: %w", desc.Digest, fs.ErrNotExist, err)
	}
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// document is an index, a manifest or a config to ask for.
type document struct {
	// ref is a tag or a digest, and digest is empty for a tag.
	ref        string
	digest     digest.Digest
	isManifest bool
	limit      int64
}

func manifestDocument(tag string, d digest.Digest) document {
	return document{ref: cmp.Or(d.String(), tag), digest: d, isManifest: true, limit: bundle.MaxManifestSize}
}

func configDocument(d digest.Digest) document {
	return document{ref: d.String(), digest: d, limit: bundle.MaxConfigSize}
}

func (doc document) request(method string) request {
	if doc.isManifest {
		return request{method: method, path: "manifests/" + doc.ref, header: accept}
	}
	return request{method: method, path: "blobs/" + doc.ref}
}

// load returns a document from the cache, or else from the registry.
func (r *Repository) load(ctx context.Context, doc document) ([]byte, error) {
	if doc.digest == "" {
		return r.download(ctx, doc)
	}
	cache := r.client.opts.Cache
	data, err := cache.Get(doc.digest, doc.limit)
	switch {
	case err == nil:
		return data, nil
	case !errors.Is(err, bundle.ErrCorrupt):
		return r.download(ctx, doc)
	}
	err = cache.Mend(doc.digest, func() (err error) {
		data, err = r.download(ctx, doc)
		return err
	})
	return data, err
}

func (r *Repository) download(ctx context.Context, doc document) ([]byte, error) {
	var data []byte
	err := r.client.bounded(ctx, func() error {
		return r.try(ctx, func(e *endpoint) (err error) {
			data, err = e.get(ctx, doc)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return data, r.client.opts.Cache.Put(cmp.Or(doc.digest, digest.FromBytes(data)), data)
}

// cachedTag returns what a tag points at, if the cache has that. It asks with a HEAD, which Docker Hub does not count.
// A failure is left for the GET to report.
func (e *endpoint) cachedTag(ctx context.Context, doc document) ([]byte, bool) {
	answer, err := e.exchange(ctx, doc.request(http.MethodHead), http.StatusOK)
	if err != nil {
		return nil, false
	}
	data, err := e.host.client.opts.Cache.Get(digest.Digest(answer.header.Get(digestHeader)), doc.limit)
	return data, err == nil
}

func (e *endpoint) get(ctx context.Context, doc document) ([]byte, error) {
	if doc.digest == "" && e.host.name == dockerHub {
		if data, ok := e.cachedTag(ctx, doc); ok {
			return data, nil
		}
	}
	resp, err := e.do(ctx, doc.request(http.MethodGet), http.StatusOK)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, doc.limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > doc.limit {
		return nil, fmt.Errorf("%s sent a manifest or config over the limit of %d MiB", e.host.name, doc.limit>>20)
	}
	kind := mediaType(data)
	if kind == bundle.DockerSchema1 && doc.isManifest {
		return nil, bundle.NotAnImage(kind) // its digest is not that of its bytes
	}
	want := cmp.Or(doc.digest, digest.Digest(resp.Header.Get(digestHeader)))
	if want.Validate() != nil {
		if kind == "" {
			return nil, fmt.Errorf("%s sent %.100q, not a manifest: is it a registry, or is a proxy in the way?", e.host.name, resp.Header.Get("Content-Type"))
		}
		return data, nil
	}
	if got := want.Algorithm().FromBytes(data); got != want {
		return nil, &retry.Temporary{Err: wrongBytes(e, want, got), Tries: corruptTries}
	}
	return data, nil
}

func wrongBytes(e *endpoint, want, got digest.Digest) error {
	return fmt.Errorf("blob %s from %s is %w: its bytes have the digest %s", want, e.host.name, bundle.ErrCorrupt, got)
}
