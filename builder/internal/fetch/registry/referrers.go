package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// errNoReferrersAPI means that the server's answer shows that it does not implement the referrers API.
var errNoReferrersAPI = errors.New("it has no referrers API")

// list returns what is attached to subject in this place.
func (p place) list(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error) {
	e := p.endpoint
	if p.suffix != "" {
		return e.cosignAttachment(ctx, subject, p.suffix)
	}
	read := e.referrersFromTag
	if p.isAPI {
		read = e.referrersFromAPI
	}
	listed, err := read(ctx, subject)
	if err != nil && !errors.Is(err, errNoReferrersAPI) {
		return nil, err
	}
	if len(listed) > bundle.MaxAttachments {
		return nil, bundle.ErrTooManyAttachments
	}
	var found []bundle.Attachment
	for _, entry := range listed {
		if err := bundle.CheckDescriptor(entry); err != nil {
			return nil, fmt.Errorf("%s lists a referrer wrongly: %w", e.host.name, err)
		}
		if manifest, exists := e.checkReferrer(ctx, bundle.Bare(entry)); exists {
			found = append(found, bundle.Attachment{Subject: subject, Manifest: manifest})
		}
	}
	return found, nil
}

// checkReferrer compares an entry of a list of referrers with the manifest itself. Any failure but a 404 is left
// for the reader of the manifest to report.
//
// Nothing updates a fallback tag when a referrer is deleted, and the cache must not keep a withdrawn signature alive.
// Harbor before 2.11 lists a wrong size: https://github.com/goharbor/harbor/pull/20207
func (e *endpoint) checkReferrer(ctx context.Context, listed ocispec.Descriptor) (manifest ocispec.Descriptor, exists bool) {
	head, err := e.headManifest(ctx, listed.Digest)
	if err == nil && head.size != listed.Size {
		if data, err := e.get(ctx, manifestDocument("", listed.Digest)); err == nil {
			listed.Size = int64(len(data))
		}
	}
	return listed, statusOf(err) != http.StatusNotFound
}

// cosignAttachment returns the manifest under one of cosign's tags, if that tag exists.
func (e *endpoint) cosignAttachment(ctx context.Context, subject digest.Digest, suffix string) ([]bundle.Attachment, error) {
	tag := bundle.SubjectTag(subject, suffix)
	data, err := e.getTag(ctx, tag)
	if err != nil || data == nil {
		return nil, err
	}
	manifest := describeManifest(data)
	if err := e.host.client.opts.Cache.Put(manifest.Digest, data); err != nil {
		return nil, err
	}
	return []bundle.Attachment{{Subject: subject, Manifest: manifest, Tag: tag}}, nil
}

// referrersFromTag reads the list that clients keep under a tag where a registry has no referrers API.
// A tag that holds no index means that there are no referrers:
// https://github.com/opencontainers/distribution-spec/blob/v1.1.0/spec.md#listing-referrers
func (e *endpoint) referrersFromTag(ctx context.Context, subject digest.Digest) ([]ocispec.Descriptor, error) {
	data, err := e.getTag(ctx, bundle.SubjectTag(subject, ""))
	if errors.As(err, new(notManifestError)) || isSubjectItself(data, subject) {
		return nil, nil
	}
	index, _ := parseIndex(data)
	return index.Manifests, err
}

// isSubjectItself reports whether a registry has answered the fallback tag "sha256-HEX" with the manifest "sha256:HEX".
// GitLab's does: https://github.com/oras-project/oras-go/issues/1396
func isSubjectItself(data []byte, subject digest.Digest) bool {
	return subject.Algorithm().FromBytes(data) == subject
}

func parseIndex(data []byte) (index ocispec.Index, ok bool) {
	if !bundle.IsIndex(mediaType(data)) || json.Unmarshal(data, &index) != nil {
		return ocispec.Index{}, false
	}
	return index, true
}

// referrersFromAPI reads every page of the referrers API. It returns errNoReferrersAPI if the server has none.
func (e *endpoint) referrersFromAPI(ctx context.Context, subject digest.Digest) ([]ocispec.Descriptor, error) {
	all, next, err := e.firstReferrersPage(ctx, subject)
	for pages := 1; err == nil && next != nil; pages++ {
		if max(pages, len(all)) > bundle.MaxAttachments {
			return nil, bundle.ErrTooManyAttachments
		}
		var page []ocispec.Descriptor
		page, next, err = e.referrersPage(ctx, request{url: next})
		all = append(all, page...)
	}
	return all, err
}

// firstReferrersPage also finds out whether the server has the API. Servers without it do not all answer 404:
//   - Quay answers 400 for some manifests: https://github.com/quay/quay/pull/3071
//   - GHCR redirects to a web page that throttles, and drops the digest: https://github.com/artifacthub/hub/issues/4785
func (e *endpoint) firstReferrersPage(ctx context.Context, subject digest.Digest) (page []ocispec.Descriptor, next *url.URL, err error) {
	page, next, err = e.referrersPage(ctx, request{path: "referrers/" + subject.String(), redirectMustKeep: subject.Encoded()})
	unknownPath := []int{http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusNotImplemented}
	status := statusOf(err)
	if errors.As(err, new(notManifestError)) || status/100 == 3 || slices.Contains(unknownPath, status) && !isDenied(err) {
		return nil, nil, errNoReferrersAPI
	}
	return page, next, err
}

var nextLink = regexp.MustCompile(`<([^>]+)>[^,]*;\s*rel="?next\b`)

func (e *endpoint) referrersPage(ctx context.Context, r request) (page []ocispec.Descriptor, next *url.URL, err error) {
	r.method, r.header = http.MethodGet, http.Header{"Accept": {ocispec.MediaTypeImageIndex}}
	resp, err := e.do(ctx, r, http.StatusOK)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, bundle.MaxManifestSize+1))
	if err != nil {
		return nil, nil, err
	}
	if len(data) > bundle.MaxManifestSize {
		return nil, nil, fmt.Errorf("%s sent a list of referrers over the limit of %d MiB", e.host.name, bundle.MaxManifestSize>>20)
	}
	index, ok := parseIndex(data)
	if !ok {
		return nil, nil, notManifestError{fmt.Errorf("%s sent a list of referrers that is not an index", e.host.name)}
	}
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		return index.Manifests, nil, nil
	}
	// After a redirect, the next page is on the server that answered.
	next, err = resp.Request.URL.Parse(link[1])
	if err != nil || !e.host.owns(next) && next.Host != resp.Request.URL.Host {
		return nil, nil, fmt.Errorf("%s says that more referrers are at an address that is not its own", e.host.name)
	}
	return index.Manifests, next, nil
}
