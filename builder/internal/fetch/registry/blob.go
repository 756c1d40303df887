package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
)

// Part is a range of a blob that is being downloaded.
type Part interface {
	// Lacking returns the offsets of the bytes that have yet to be written.
	Lacking() (start, end int64)
	// Answered is called before the bytes of each answer. If the server ignores ranges, the part may grow.
	// Harbor's proxy cache does so: https://github.com/goharbor/harbor/issues/23875
	Answered(ranged bool)
	// Write takes the next bytes. A failure to write is not retried.
	io.Writer
}

// Blob is a layer in a repository. Several of its parts may be fetched at once.
type Blob struct {
	desc ocispec.Descriptor
	from *Repository
	// rejected counts the times that the last endpoint sent wrong bytes.
	rejected int
	// server is the endpoint that answered last, and storage is the URL that it redirected to. Later parts use that URL directly.
	server  atomic.Pointer[endpoint]
	storage atomic.Pointer[redirect]
}

type redirect struct {
	by *endpoint
	to *url.URL
}

// Blob returns a layer of the repository. It makes no request yet.
func (r *Repository) Blob(desc ocispec.Descriptor) *Blob {
	return &Blob{desc: desc, from: r}
}

// Reject records that the downloaded parts have the wrong digest, got. It returns an error that names the server,
// and a new Blob for the next try, which avoids that server if there is another. The new Blob is nil if no try is left.
func (b *Blob) Reject(got digest.Digest) (again *Blob, cause error) {
	server := b.server.Load()
	if server == nil {
		return nil, fmt.Errorf("blob %s is %w: it is listed as empty", b.desc.Digest, bundle.ErrCorrupt)
	}
	cause = wrongBytes(server, b.desc.Digest, got)
	others := slices.DeleteFunc(slices.Clone(b.from.endpoints), func(e *endpoint) bool { return e == server })
	switch {
	case len(others) > 0:
		again = &Blob{desc: b.desc, from: &Repository{client: b.from.client, endpoints: others, tag: b.from.tag}}
	case b.rejected+1 < corruptTries:
		again = &Blob{desc: b.desc, from: b.from, rejected: b.rejected + 1}
	default:
		return nil, cause
	}
	b.from.client.logRetry(cause, 0)
	return again, cause
}

// Fetch downloads a part, using buf as its buffer. After a broken connection it resumes where it stopped.
// The caller limits how many calls run at once.
func (b *Blob) Fetch(ctx context.Context, part Part, buf []byte) error {
	err := b.from.pullByDigest(ctx, func(e *endpoint) error {
		before, _ := part.Lacking()
		err := b.fetchFrom(ctx, e, part, buf)
		after, _ := part.Lacking()
		return noteProgress(err, after-before)
	})
	if err != nil && !errors.Is(err, bundle.ErrCorrupt) {
		return fmt.Errorf("layer %s: %w", b.desc.Digest, err)
	}
	return err
}

// noteProgress marks a failed try that received some bytes, so that it does not count against the limit of tries.
// A try that stalled after only a few bytes does count.
func noteProgress(err error, received int64) error {
	var temporary *retry.Temporary
	trickle := errors.Is(err, errStalled) && received <= 4*stallBytes
	if received == 0 || trickle || !errors.As(err, &temporary) {
		return err
	}
	return &retry.Temporary{Err: temporary.Err, Progressed: true}
}

func (b *Blob) fetchFrom(ctx context.Context, e *endpoint, part Part, buf []byte) error {
	start, end := part.Lacking()
	resp, err := b.request(ctx, e, start, end)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	peer := resp.Request.URL.Host
	first, total, ok := answeredRange(resp)
	if !ok || first > start {
		return fmt.Errorf("%s answered with another range than was asked for", peer)
	}
	if total >= 0 && total != b.desc.Size {
		return &retry.Temporary{Tries: corruptTries, Err: fmt.Errorf(
			"blob %s from %s is %w: it has %d bytes, not %d", b.desc.Digest, e.host.name, bundle.ErrWrongSize, total, b.desc.Size)}
	}
	b.server.Store(e)
	part.Answered(resp.StatusCode == http.StatusPartialContent)
	_, err = io.CopyN(io.Discard, resp.Body, start-first)
	if err == nil {
		err = receive(resp.Body, part, buf)
	}
	// Errors from the body are already classified. These two come from package io when the body ends early.
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // only the bare ones are meant
		return networkError(peer, io.ErrUnexpectedEOF)
	}
	return err
}

// answeredRange returns the offset of the body's first byte, and the blob's size, or -1 if that is not stated.
func answeredRange(resp *http.Response) (first, total int64, ok bool) {
	if resp.StatusCode != http.StatusPartialContent {
		return 0, resp.ContentLength, true
	}
	var last int64
	total = -1 // it may be given as "*"
	n, _ := fmt.Sscanf(resp.Header.Get("Content-Range"), "bytes %d-%d/%d", &first, &last, &total)
	return first, total, n >= 2 && first >= 0
}

func (b *Blob) request(ctx context.Context, e *endpoint, start, end int64) (*http.Response, error) {
	req := request{method: http.MethodGet, path: "blobs/" + b.desc.Digest.String()}
	if start > 0 || end < b.desc.Size {
		req.header = http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", start, end-1)}}
	}
	if known := b.storage.Load(); known != nil && known.by == e {
		direct := req
		direct.url = known.to
		resp, err := e.do(ctx, direct, http.StatusOK, http.StatusPartialContent)
		busy := isTemporary(err) && statusOf(err) != 0
		if err == nil || busy {
			return resp, err
		}
		b.storage.CompareAndSwap(known, nil) // A signed URL expires. The registry signs a new one.
	}
	resp, err := e.do(ctx, req, http.StatusOK, http.StatusPartialContent)
	if err == nil && !e.host.owns(resp.Request.URL) {
		b.storage.Store(&redirect{by: e, to: resp.Request.URL})
	}
	return resp, err
}

func receive(body io.Reader, part Part, buf []byte) error {
	for {
		start, end := part.Lacking()
		if start == end {
			return nil
		}
		n, readErr := io.ReadFull(body, buf[:min(end-start, int64(len(buf)))])
		if _, err := part.Write(buf[:n]); err != nil {
			return localError{err}
		}
		if readErr != nil {
			return readErr
		}
	}
}
