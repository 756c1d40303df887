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
	"os"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// accept includes schema 1, so that a refusal can name it.
var accept = http.Header{"Accept": {strings.Join([]string{
	ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, bundle.DockerIndex, bundle.DockerManifest, bundle.DockerSchema1,
}, ", ")}}

// corruptTries allows for one bad transfer. A registry that sends wrong bytes twice has them stored.
const corruptTries = 2

// Resolve returns the index or manifest with the digest d, or if that is empty, what tag points at now.
// A digest that is in the cache needs no network.
func (r *Repository) Resolve(ctx context.Context, tag string, d digest.Digest) (ocispec.Descriptor, error) {
	ref := tag
	if d != "" {
		ref = d.String()
	}
	data, err := r.load(ctx, request{path: "manifests/" + ref, header: accept}, d, bundle.MaxManifestSize)
	if notFound(err) {
		return ocispec.Descriptor{}, fmt.Errorf("%w: check the repository's name, and that %s is still there", err, ref)
	} else if err != nil {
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
	if known, ok := r.absent.Load(desc.Digest); ok {
		return nil, known.(error)
	}
	req, limit := request{path: "blobs/" + desc.Digest.String()}, int64(bundle.MaxConfigSize)
	if bundle.IsIndex(desc.MediaType) || bundle.IsManifest(desc.MediaType) {
		req, limit = request{path: "manifests/" + desc.Digest.String(), header: accept}, bundle.MaxManifestSize
	}
	data, err := r.load(ctx, req, desc.Digest, limit)
	if notFound(err) {
		err = r.noteAbsent(desc.Digest, err)
	}
	return io.NopCloser(bytes.NewReader(data)), err
}

func (r *Repository) noteAbsent(d digest.Digest, cause error) error {
	err := fmt.Errorf("%s: %w: %w", d, fs.ErrNotExist, cause)
	r.absent.Store(d, err)
	return err
}

// load returns a small document from the cache, or else from the registry. want is empty for a tag.
func (r *Repository) load(ctx context.Context, req request, want digest.Digest, limit int64) (data []byte, err error) {
	c := r.client
	damaged := false
	if want != "" {
		if f, err := os.Open(c.opts.Cache.Path(want)); err == nil {
			data, err = io.ReadAll(io.LimitReader(f, limit))
			_ = f.Close()
			if damaged = err != nil || want.Algorithm().FromBytes(data) != want; !damaged {
				c.opts.Cache.Touch(want)
				return data, nil
			}
			c.warnDamaged(want)
		}
	}
	req.method = http.MethodGet
	err = c.gate.do(ctx, func() error {
		return r.try(ctx, func(e *endpoint) (err error) {
			data, err = e.get(ctx, req, want, limit)
			return err
		})
	})
	if err != nil {
		return nil, afterDamage(damaged, want, err)
	}
	if want == "" {
		want = digest.FromBytes(data)
	}
	return data, c.opts.Cache.Put(want, data)
}

func (c *Client) warnDamaged(d digest.Digest) {
	c.opts.Logger.Warn(fmt.Sprintf("the cache's copy of %s is corrupt, so it is downloaded again", d))
}

func afterDamage(damaged bool, d digest.Digest, err error) error {
	if damaged && err != nil {
		return fmt.Errorf("the cache's copy of %s is %w, and downloading it again failed: %w", d, bundle.ErrCorrupt, err)
	}
	return err
}

func (e *endpoint) get(ctx context.Context, req request, want digest.Digest, limit int64) ([]byte, error) {
	resp, err := e.do(ctx, req, http.StatusOK)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s sent a manifest or config over the limit of %d MiB", e.host.name, limit>>20)
	}
	kind := mediaType(data)
	if kind == bundle.DockerSchema1 && req.header != nil {
		return nil, bundle.NotAnImage(kind) // its digest is not that of its bytes
	}
	if stated := digest.Digest(resp.Header.Get("Docker-Content-Digest")); want == "" && stated.Validate() == nil {
		want = stated
	} else if want == "" && kind == "" {
		return nil, fmt.Errorf("%s sent %.100q, not a manifest: is it a registry, or is a proxy in the way?", e.host.name, resp.Header.Get("Content-Type"))
	}
	if want != "" && want.Algorithm().FromBytes(data) != want {
		return nil, &retry.Temporary{Err: wrongBytes(e, want, want.Algorithm().FromBytes(data)), Tries: corruptTries}
	}
	return data, nil
}

func wrongBytes(e *endpoint, want, got digest.Digest) error {
	return fmt.Errorf("blob %s from %s is %w: its bytes have the digest %s", want, e.host.name, bundle.ErrCorrupt, got)
}

// Prefetch brings all of an image's metadata into the cache, many documents at once, and returns
// how many of them the registry does not give. The wanted platforms are resolved by then, so those are others'.
func (r *Repository) Prefetch(ctx context.Context, target ocispec.Descriptor) (absent int, err error) {
	seen := map[digest.Digest]bool{target.Digest: true}
	level := []ocispec.Descriptor{target}
	// bundle.Metadata refuses what is deeper or larger than this.
	for depth := 0; depth <= bundle.MaxIndexDepth+1 && len(seen) <= 2*bundle.MaxManifests; depth++ {
		children := make([][]ocispec.Descriptor, len(level))
		missing := make([]bool, len(level))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(r.client.opts.Connections)
		for i, desc := range level {
			group.Go(func() (err error) {
				children[i], err = bundle.Children(ctx, r, desc)
				if ctx.Err() == nil && !errors.Is(err, fs.ErrNotExist) && withheld(err) {
					err = r.noteAbsent(desc.Digest, err)
				}
				if missing[i] = errors.Is(err, fs.ErrNotExist); missing[i] {
					children[i], err = nil, nil
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return 0, err
		}
		level = nil
		for i := range children {
			if missing[i] {
				absent++
			}
			for _, child := range children[i] {
				if !seen[child.Digest] {
					seen[child.Digest], level = true, append(level, child)
				}
			}
		}
	}
	return absent, nil
}
