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
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// accept includes schema 1, so that an error can name that format when a registry has nothing else.
var accept = http.Header{"Accept": {strings.Join([]string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, bundle.DockerIndex, bundle.DockerManifest, bundle.DockerSchema1,
}, ", ")}}

const digestHeader = "Docker-Content-Digest"

// corruptTries allows for one bad transfer. A registry that sends wrong bytes twice has probably stored them.
const corruptTries = 2

// Resolution is the index or manifest that a source means.
type Resolution struct {
	Target ocispec.Descriptor
	// Mirror is the mirror that resolved the tag. It is empty if the registry itself did, or if the digest was known.
	Mirror string
}

// Resolve returns the index or manifest with the digest d. If d is empty, it returns the one that the source's tag has now.
// A digest that is in the cache needs no network.
func (r *Repository) Resolve(ctx context.Context, d digest.Digest) (Resolution, error) {
	var resolved Resolution
	var data []byte
	var err error
	if d == "" {
		data, resolved.Mirror, err = r.resolveTag(ctx)
	} else {
		data, err = r.load(ctx, manifestDocument("", d))
	}
	switch {
	case notFound(err) && r.tag == "":
		return resolved, fmt.Errorf("%w: check the repository's name, and that %q is still in it. A pull-through cache may need a tag beside the digest", err, d)
	case notFound(err):
		return resolved, fmt.Errorf("%w: check the repository's name, and that %q is still in it", err, cmp.Or(d.String(), r.tag))
	case err != nil:
		return resolved, err
	}
	resolved.Target = describeManifest(data)
	resolved.Target.Digest = cmp.Or(d, resolved.Target.Digest)
	return resolved, nil
}

// resolveTag downloads the manifest of the source's tag, and returns the mirror that served it, if a mirror did.
func (r *Repository) resolveTag(ctx context.Context) (data []byte, mirror string, err error) {
	endpoints := slices.DeleteFunc(slices.Clone(r.endpoints), func(e *endpoint) bool { return !e.server.resolvesTags() })
	if len(endpoints) == 0 {
		return nil, "", errors.New(`no host in containerd's hosts.toml has the capability "resolve": add it, or use a lock`)
	}
	err = r.client.withConnection(ctx, func() error {
		return r.client.tryEndpoints(ctx, endpoints, func(e *endpoint) (err error) {
			data, err = e.get(ctx, manifestDocument(r.tag, ""))
			if err == nil && e.server.isMirror() {
				mirror = e.server.String()
			}
			return err
		})
	})
	if err != nil {
		return nil, "", err
	}
	return data, mirror, r.client.opts.Cache.Put(digest.FromBytes(data), data)
}

func describeManifest(data []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType(data), Digest: digest.FromBytes(data), Size: int64(len(data))}
}

// mediaType reads the type from the content, not from a header, so that the registry, a mirror and the cache agree.
// It returns "" if data is not a manifest or an index.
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
	data, err := r.load(ctx, documentOf(desc))
	if notFound(err) {
		return nil, fmt.Errorf("%s: %w: %w", desc.Digest, fs.ErrNotExist, err)
	}
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// document is an index, a manifest or a config to request.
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

func documentOf(desc ocispec.Descriptor) document {
	if bundle.IsIndexOrManifest(desc.MediaType) {
		return manifestDocument("", desc.Digest)
	}
	return document{ref: desc.Digest.String(), digest: desc.Digest, limit: bundle.MaxConfigSize}
}

func (doc document) request(method string) request {
	if doc.isManifest {
		return request{method: method, path: "manifests/" + doc.ref, header: accept}
	}
	return request{method: method, path: "blobs/" + doc.ref}
}

// load returns a document by its digest, from the cache or else from the registry.
func (r *Repository) load(ctx context.Context, doc document) ([]byte, error) {
	cache := r.client.opts.Cache
	data, err := cache.Get(doc.digest, doc.limit)
	switch {
	case err == nil:
		return data, nil
	case !errors.Is(err, bundle.ErrCorrupt):
		return r.download(ctx, doc)
	}
	err = cache.Replace(doc.digest, func() (err error) {
		data, err = r.download(ctx, doc)
		return err
	})
	return data, err
}

func (r *Repository) download(ctx context.Context, doc document) ([]byte, error) {
	cache := r.client.opts.Cache
	var data []byte
	err := r.client.withConnection(ctx, func() error {
		return r.pullByDigest(ctx, func(e *endpoint) (err error) {
			// A request for the tag may have just put the document into the cache.
			if data, err = cache.Get(doc.digest, doc.limit); err != nil {
				data, err = e.get(ctx, doc)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return data, cache.Put(doc.digest, data)
}

// cachedTag returns the manifest of a tag, if the cache has it. It sends only a HEAD, which Docker Hub does not count
// as a pull: https://docs.docker.com/docker-hub/usage/pulls/. A failure is left for the GET to report.
func (e *endpoint) cachedTag(ctx context.Context, doc document) ([]byte, bool) {
	head, err := e.exchange(ctx, doc.request(http.MethodHead), http.StatusOK)
	if err != nil {
		return nil, false
	}
	e.servedManifest.Store(true)
	data, err := e.host.client.opts.Cache.Get(digest.Digest(head.header.Get(digestHeader)), doc.limit)
	return data, err == nil
}

func (e *endpoint) headManifest(ctx context.Context, d digest.Digest) (answer, error) {
	head, err := e.exchange(ctx, manifestDocument("", d).request(http.MethodHead), http.StatusOK)
	if err == nil {
		e.servedManifest.Store(true)
	}
	return head, err
}

// getTag returns the manifest under a tag, or nil if the tag does not exist.
func (e *endpoint) getTag(ctx context.Context, tag string) ([]byte, error) {
	data, err := e.get(ctx, manifestDocument(tag, ""))
	if statusOf(err) == http.StatusNotFound {
		return nil, nil
	}
	return data, err
}

// notManifestError marks a successful answer whose body is not a manifest or an index that prebake can read.
type notManifestError struct{ error }

func (e notManifestError) Unwrap() error { return e.error }

// get downloads a document, and verifies its digest. For a tag, that is the digest in the answer's header.
// The header is optional, and Red Hat's registries have left it out: https://github.com/ivanilves/lstags/issues/186
func (e *endpoint) get(ctx context.Context, doc document) ([]byte, error) {
	if doc.digest == "" && e.host.name == dockerHub && e.host.client.opts.Cache != nil {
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
	if doc.isManifest {
		e.servedManifest.Store(true)
	}
	kind := mediaType(data)
	if kind == bundle.DockerSchema1 && doc.isManifest {
		return nil, notManifestError{bundle.NotAnImage(kind)} // The digest of schema 1 is not the digest of its bytes.
	}
	want := cmp.Or(doc.digest, digest.Digest(resp.Header.Get(digestHeader)))
	if want.Validate() != nil {
		if kind == "" {
			return nil, notManifestError{fmt.Errorf("%s sent %.100q, not a manifest: is it a registry, or is a proxy in the way?", e.host.name, resp.Header.Get("Content-Type"))}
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
