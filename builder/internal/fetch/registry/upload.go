package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
)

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

// upload makes one attempt at a blob. home is a repository that has it, or "".
func (p *Pusher) upload(ctx context.Context, e *endpoint, blob ocispec.Descriptor, home string) error {
	there, err := e.exchange(ctx, request{method: http.MethodHead, path: "blobs/" + blob.Digest.String()}, http.StatusOK, http.StatusNotFound)
	if err != nil || there.code == http.StatusOK {
		return err
	}
	started, err := e.startUpload(ctx, blob, home)
	switch {
	case err != nil:
		return err
	case started.code == http.StatusCreated:
		return nil
	case p.bundle.LeavesOut(blob.Digest):
		return failure.NotFound.Mark(fmt.Errorf("the delta leaves it out, and the repository lacks it: push %s first, or the result of `prebake join`", p.bundle.Delta.Base))
	case started.location == nil:
		return fmt.Errorf("%s started an upload without saying where to", e.host.name)
	}
	to := started.location
	if to.RawQuery != "" {
		to.RawQuery += "&"
	}
	to.RawQuery += url.Values{"digest": {blob.Digest.String()}}.Encode()
	put := request{
		method: http.MethodPut,
		url:    to,
		header: http.Header{"Content-Type": {"application/octet-stream"}},
		size:   blob.Size,
		body: func() (io.ReadCloser, error) {
			r, err := bundle.OpenVerified(ctx, p.bundle.Blobs, blob)
			return localReader{r}, err
		},
	}
	_, err = e.exchange(ctx, put, http.StatusCreated, http.StatusNoContent)
	return err
}

// startUpload answers 201 if the blob could be mounted from home, and otherwise 202.
func (e *endpoint) startUpload(ctx context.Context, blob ocispec.Descriptor, home string) (answer, error) {
	start := request{method: http.MethodPost, path: "blobs/uploads/"}
	if home != "" {
		mount := start
		mount.query = url.Values{"mount": {blob.Digest.String()}, "from": {home}}
		// A mount is only a short cut, so its failure is none of the push.
		if mounted, err := e.exchange(ctx, mount, http.StatusCreated, http.StatusAccepted); err == nil {
			return mounted, nil
		}
	}
	return e.exchange(ctx, start, http.StatusAccepted)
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
