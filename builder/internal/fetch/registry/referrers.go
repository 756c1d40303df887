package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// errAskNext sends a look-up on from a mirror, which may hold an image without all that is attached to it.
var errAskNext = errors.New("nothing more is attached")

// Search says which attachments to look for, beside referrers.
type Search struct {
	// Suffixes are those of cosign's tags.
	Suffixes []string
	// Everywhere asks every mirror and the registry, and not just up to the first that has any.
	Everywhere bool
}

// Attachments returns what is attached to subject.
// It always asks, since a signature may be withdrawn. An answer other than "not found" is an error.
func (r *Repository) Attachments(ctx context.Context, subject digest.Digest, search Search) ([]bundle.Attachment, error) {
	var found []bundle.Attachment
	var answered []*endpoint
	asked := r
	if reached := r.reached.Load(); reached != nil {
		asked = &Repository{client: r.client, endpoints: *reached}
	}
	err := r.client.bounded(ctx, func() error {
		return asked.try(ctx, func(e *endpoint) error {
			more, err := e.attachments(ctx, subject, search.Suffixes)
			found = withNew(found, more)
			if err == nil && !slices.Contains(answered, e) {
				answered = append(answered, e)
			}
			if err == nil && (len(found) == 0 || search.Everywhere) {
				return fmt.Errorf("%s: %w", e.host.name, errAskNext)
			}
			return err
		})
	})
	if !errors.Is(err, errAskNext) {
		return found, err
	}
	failed := slices.DeleteFunc(slices.Clone(failures(err)), func(err error) bool { return errors.Is(err, errAskNext) })
	if slices.ContainsFunc(failed, func(err error) bool { return !errors.As(err, new(*net.OpError)) && !errors.Is(err, errNoHost) }) {
		return nil, err
	}
	// The others are out of reach, as the registry behind an air-gapped mirror is.
	if len(failed) > 0 {
		r.reached.Store(&answered)
		r.client.opts.Logger.Warn(fmt.Sprintf("taking it that nothing else is attached to %s or the rest of its image, though not every registry answered: %v", subject, err))
	}
	return found, nil
}

// withNew adds those of more that found lacks. Of two manifests under one tag, the first counts.
func withNew(found, more []bundle.Attachment) []bundle.Attachment {
	key := func(a bundle.Attachment) string { return cmp.Or(a.Tag, a.Manifest.Digest.String()) }
	known := map[string]bool{}
	for _, attachment := range found {
		known[key(attachment)] = true
	}
	return append(found, slices.DeleteFunc(more, func(a bundle.Attachment) bool { return known[key(a)] })...)
}

func (e *endpoint) attachments(ctx context.Context, subject digest.Digest, suffixes []string) ([]bundle.Attachment, error) {
	referrers, err := e.referrers(ctx, subject)
	if lacksReferrersAPI(err) {
		referrers, err = e.taggedReferrers(ctx, subject)
	}
	if err != nil {
		return nil, err
	}
	var found []bundle.Attachment
	for _, referrer := range referrers {
		if err := bundle.CheckDescriptor(referrer); err != nil {
			return nil, fmt.Errorf("%s lists a referrer wrongly: %w", e.host.name, err)
		}
		found = append(found, bundle.Attachment{Subject: subject, Manifest: bundle.Bare(referrer)})
	}
	for _, suffix := range suffixes {
		tag := bundle.SubjectTag(subject, suffix)
		data, err := e.tagged(ctx, tag)
		if err != nil {
			return nil, err
		}
		if data == nil {
			continue
		}
		manifest := describeManifest(data)
		if err := e.host.client.opts.Cache.Put(manifest.Digest, data); err != nil {
			return nil, localError{err}
		}
		found = append(found, bundle.Attachment{Subject: subject, Manifest: manifest, Tag: tag})
	}
	return found, nil
}

func describeManifest(data []byte) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: mediaType(data), Digest: digest.FromBytes(data), Size: int64(len(data))}
}

// tagged returns the manifest under a tag, or nil if there is none.
func (e *endpoint) tagged(ctx context.Context, tag string) ([]byte, error) {
	data, err := e.get(ctx, manifestDocument(tag, ""))
	if statusOf(err) == http.StatusNotFound {
		return nil, nil
	}
	return data, err
}

// lacksReferrersAPI allows for registries from before the API, which do not all answer 404.
func lacksReferrersAPI(err error) bool {
	status, ok := errors.AsType[*statusError](err)
	unknownPath := []int{http.StatusNotFound, http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusNotAcceptable}
	return ok && !status.badToken() && slices.Contains(unknownPath, status.code)
}

// referrers asks the referrers API, page by page.
func (e *endpoint) referrers(ctx context.Context, subject digest.Digest) ([]ocispec.Descriptor, error) {
	var all []ocispec.Descriptor
	r := request{method: http.MethodGet, path: "referrers/" + subject.String(), header: http.Header{"Accept": {ocispec.MediaTypeImageIndex}}}
	for range bundle.MaxAttachments {
		page, next, err := e.referrersPage(ctx, r)
		if err != nil {
			return nil, err
		}
		all = append(all, page...)
		if len(all) > bundle.MaxAttachments {
			break
		}
		if next == nil {
			return all, nil
		}
		r.url = next
	}
	return nil, bundle.ErrTooManyAttachments
}

var nextLink = regexp.MustCompile(`<([^>]+)>[^,]*;\s*rel="?next\b`)

func (e *endpoint) referrersPage(ctx context.Context, r request) (page []ocispec.Descriptor, next *url.URL, err error) {
	resp, err := e.do(ctx, r, http.StatusOK)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, bundle.MaxManifestSize))
	if err != nil {
		return nil, nil, err
	}
	page, err = e.parseReferrers(data)
	if err != nil {
		return nil, nil, err
	}
	link := nextLink.FindStringSubmatch(strings.Join(resp.Header.Values("Link"), ","))
	if link == nil {
		return page, nil, nil
	}
	next, err = resp.Request.URL.Parse(link[1])
	if err != nil || !e.host.owns(next) {
		return nil, nil, fmt.Errorf("%s says that more referrers are at an address that is not its own", e.host.name)
	}
	return page, next, nil
}

// taggedReferrers reads the list that clients keep under a tag where there is no API.
func (e *endpoint) taggedReferrers(ctx context.Context, subject digest.Digest) ([]ocispec.Descriptor, error) {
	data, err := e.tagged(ctx, bundle.SubjectTag(subject, ""))
	if err != nil || data == nil {
		return nil, err
	}
	return e.parseReferrers(data)
}

func (e *endpoint) parseReferrers(data []byte) ([]ocispec.Descriptor, error) {
	var index ocispec.Index
	if !bundle.IsIndex(mediaType(data)) || json.Unmarshal(data, &index) != nil {
		return nil, fmt.Errorf("%s sent a list of referrers that is not an index of at most %d MiB", e.host.name, bundle.MaxManifestSize>>20)
	}
	if len(index.Manifests) > bundle.MaxAttachments {
		return nil, bundle.ErrTooManyAttachments
	}
	return index.Manifests, nil
}
