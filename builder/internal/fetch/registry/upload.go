package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// A chunk is held in memory, so that it can be sent again with a new token. Its size is a power of two between these limits.
const (
	maxChunkSize = 8 << 20
	minChunkSize = 64 << 10
)

// pushBlob makes sure that the repository has a blob. Calls for the same blob share one upload.
func (p *pusher) pushBlob(ctx context.Context, e *endpoint, blob ocispec.Descriptor) error {
	_, err, _ := p.uploads.Do(e.path+"@"+blob.Digest.String(), func() (any, error) {
		p.mu.Lock()
		repositories := p.uploadedTo[blob.Digest]
		p.mu.Unlock()
		if slices.Contains(repositories, e.path) {
			return nil, nil
		}
		if err := p.withRetries(ctx, func() error { return p.upload(ctx, e, blob, repositories) }); err != nil {
			return nil, fmt.Errorf("blob %s: %w", blob.Digest, err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if len(p.uploadedTo[blob.Digest]) == 0 && p.isLayer[blob.Digest] {
			p.done += blob.Size
			p.Progress(p.done, p.total)
		}
		p.uploadedTo[blob.Digest] = append(p.uploadedTo[blob.Digest], e.path)
		return nil, nil
	})
	return err
}

func (e *endpoint) headBlob(ctx context.Context, d digest.Digest) error {
	_, err := e.exchange(ctx, request{method: http.MethodHead, path: "blobs/" + d.String()}, http.StatusOK)
	return err
}

// upload makes one attempt to send a blob. mountFrom lists the repositories that are known to have the blob.
//
// It uses chunks only after a 413, such as Cloudflare's: https://github.com/cloudflare/serverless-registry/issues/67.
// They cannot be the default, because Artifact Registry takes none: https://github.com/kitops-ml/kitops/issues/777
func (p *pusher) upload(ctx context.Context, e *endpoint, blob ocispec.Descriptor, mountFrom []string) error {
	// A denial does not show that the upload will fail: see [pusher.hasManifest].
	if err := e.headBlob(ctx, blob.Digest); statusOf(err) != http.StatusNotFound && !isDenied(err) {
		return err
	}
	for {
		started, err := e.startUpload(ctx, blob, mountFrom)
		switch {
		case err != nil || started.code == http.StatusCreated:
			return err
		case p.Bundle.LeavesOut(blob.Digest):
			return failure.NotFound.Mark(fmt.Errorf("the delta leaves it out, and the repository lacks it: push %s first, or the result of `prebake join`", p.Bundle.Delta.Base))
		case started.location == nil:
			return fmt.Errorf("%s started an upload without saying where to", e.host.name)
		}
		p.mu.Lock()
		requestSize := min(blob.Size, cmp.Or(p.chunkSize, blob.Size))
		p.mu.Unlock()
		err = p.sendBlob(ctx, e, blob, started.location, requestSize)
		if statusOf(err) != http.StatusRequestEntityTooLarge {
			return err
		}
		registryMinimum, _ := strconv.ParseInt(started.header.Get("OCI-Chunk-Min-Length"), 10, 64) // Most registries state none.
		if !p.useChunksBelow(requestSize, max(minChunkSize, registryMinimum)) {
			return fmt.Errorf("%w, even for %d bytes: raise the limit on a request's size in the proxy, such as nginx's client_max_body_size", err, requestSize)
		}
	}
}

// useChunksBelow lowers the chunk size below a size that was refused. It returns false if that would be less than minimum.
func (p *pusher) useChunksBelow(refused, minimum int64) bool {
	if refused <= minimum {
		return false
	}
	size := max(min(maxChunkSize, int64(1)<<(bits.Len64(uint64(refused-1))-1)), minimum)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.chunkSize = min(size, cmp.Or(p.chunkSize, size))
	return size <= maxChunkSize
}

// startUpload returns the status 201 if the blob could be mounted from another repository, and otherwise 202.
func (e *endpoint) startUpload(ctx context.Context, blob ocispec.Descriptor, mountFrom []string) (answer, error) {
	start := request{method: http.MethodPost, path: "blobs/uploads/"}
	if len(mountFrom) > 0 {
		mount := start
		mount.query = url.Values{"mount": {blob.Digest.String()}, "from": {mountFrom[0]}}
		// A mount is only a shortcut, and some registries refuse it: https://github.com/google/go-containerregistry/issues/1404
		if mounted, err := e.exchange(ctx, mount, http.StatusCreated, http.StatusAccepted); err == nil {
			return mounted, nil
		}
	}
	return e.exchange(ctx, start, http.StatusAccepted)
}

// sendBlob sends a blob in PATCH requests of at most requestSize bytes, and ends the upload with an empty PUT, as Docker does.
// Artifactory has refused a blob in the PUT itself: https://github.com/containerd/containerd/issues/3533
func (p *pusher) sendBlob(ctx context.Context, e *endpoint, blob ocispec.Descriptor, to *url.URL, requestSize int64) error {
	open := func() (io.ReadCloser, error) {
		r, err := bundle.OpenVerified(ctx, p.Bundle.Blobs, blob)
		return localReader{r}, err
	}
	patch := func(r request) error {
		r.method, r.url = http.MethodPatch, e.host.uploadURL(to)
		r.header.Set("Content-Type", "application/octet-stream")
		accepted, err := e.exchange(ctx, r, http.StatusAccepted, http.StatusCreated, http.StatusNoContent)
		to = cmp.Or(accepted.location, to)
		return err
	}
	var err error
	if requestSize == blob.Size {
		err = patch(request{header: http.Header{}, size: blob.Size, body: open})
	} else {
		err = sendChunks(open, blob.Size, requestSize, patch)
	}
	if err != nil {
		return err
	}
	commit := request{
		method: http.MethodPut,
		url:    withQuery(e.host.uploadURL(to), "digest", blob.Digest.String()),
		header: http.Header{"Content-Type": {"application/octet-stream"}},
	}
	_, err = e.exchange(ctx, commit, http.StatusCreated, http.StatusNoContent)
	return err
}

func sendChunks(open func() (io.ReadCloser, error), size, chunkSize int64, patch func(request) error) error {
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	for offset := int64(0); offset < size; offset += chunkSize {
		// The buffer is not reused, because net/http may still read a request's body after the answer has arrived.
		chunk := make([]byte, min(chunkSize, size-offset))
		if _, err := io.ReadFull(content, chunk); err != nil {
			return err
		}
		byteRange := fmt.Sprintf("%d-%d", offset, offset+int64(len(chunk))-1)
		if err := patch(request{header: http.Header{"Content-Range": {byteRange}}}.withBody(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// uploadURL corrects the Location of an upload from a registry that is behind a proxy and does not know its public address.
// It may name http:// although the proxy serves HTTPS, or leave out the port:
// https://github.com/distribution/distribution/issues/1177, https://github.com/distribution/distribution/issues/2862
func (h *host) uploadURL(location *url.URL) *url.URL {
	own := h.url("")
	if !h.owns(location) && !strings.EqualFold(location.Host, own.Hostname()) {
		return location
	}
	corrected := *location
	corrected.Host = own.Host
	if own.Scheme == "https" || location.Scheme != "https" {
		corrected.Scheme = own.Scheme
		return &corrected
	}
	return location // A registry that was reached by HTTP may send its uploads to HTTPS.
}

// localReader marks its errors as local, so that a corrupt bundle is not retried as if the network had failed.
type localReader struct{ io.ReadCloser }

func (r localReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = localError{err}
	}
	return n, err
}
