package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// place is one place where something may be attached to an image: a tag, or the referrers API, of one endpoint.
type place struct {
	endpoint *endpoint
	// suffix is that of one of cosign's tags. It is empty for the fallback tag, which lists referrers.
	suffix string
	isAPI  bool
}

// failedPlace is a place that could not be searched.
type failedPlace struct {
	place
	err error
}

// placesOf puts the referrers API of each endpoint last, because proxies and registries mishandle it most often.
//
// The fallback tag is read even where the API works, because Harbor's proxy cache does not pass the API on to its upstream:
// https://github.com/goharbor/harbor/issues/20808
func placesOf(endpoints []*endpoint, suffixes ...string) []place {
	var places []place
	for _, e := range healthyFirst(endpoints) {
		for _, suffix := range suffixes {
			places = append(places, place{endpoint: e, suffix: suffix})
		}
		places = append(places, place{endpoint: e}, place{endpoint: e, isAPI: true})
	}
	return places
}

// SearchSignatures calls accept with the attachments in each place that may hold a signature of subject,
// until accept returns true. If it never does, the error names the places that could not be searched.
// The lists are never cached, because a signature may be withdrawn.
func (r *Repository) SearchSignatures(ctx context.Context, subject digest.Digest, accept func([]bundle.Attachment) bool) error {
	return describeFailures(r.client.search(ctx, placesOf(r.endpoints, bundle.SignatureSuffix), subject, accept))
}

// Attachments returns everything that is attached to subject, in the registry and in each mirror.
// A server that is out of reach, or that denies access to the whole repository, is skipped with a warning,
// as the registry behind an air-gapped mirror must be. Any other failure is an error.
func (r *Repository) Attachments(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error) {
	endpoints := r.endpoints
	if available := r.available.Load(); available != nil {
		endpoints = *available
	}
	var all []bundle.Attachment
	places := placesOf(endpoints, bundle.SignatureSuffix, bundle.AttestationSuffix, bundle.SBOMSuffix)
	failed := r.client.search(ctx, places, subject, func(found []bundle.Attachment) bool {
		all = append(all, found...)
		return false
	})

	var skipped, fatal []failedPlace
	available := slices.Clone(endpoints)
	for _, f := range failed {
		switch {
		case isUnreachable(f.err), isDenied(f.err) && !f.endpoint.isReadable(ctx, subject):
			skipped = append(skipped, f)
			available = slices.DeleteFunc(available, func(e *endpoint) bool { return e == f.endpoint })
		case !f.isForbiddenTag():
			fatal = append(fatal, f)
		}
	}
	switch {
	case len(fatal) > 0:
		return nil, describeFailures(fatal)
	case len(available) == 0:
		return nil, describeFailures(skipped)
	case len(skipped) > 0:
		r.available.Store(&available)
		r.client.opts.Logger.Warn(fmt.Sprintf("assuming that nothing else is attached to %s or the rest of its image, though not every registry answered: %v",
			subject, describeFailures(skipped)))
	}
	return all, nil
}

// isForbiddenTag reports whether a tag got a 403. Artifactory gives that answer for a tag that does not exist:
// https://github.com/sigstore/cosign/issues/2973
func (f failedPlace) isForbiddenTag() bool {
	return !f.isAPI && statusOf(f.err) == http.StatusForbidden
}

// isReadable reports whether the endpoint has served any manifest, or serves the one with this digest now.
func (e *endpoint) isReadable(ctx context.Context, known digest.Digest) bool {
	if !e.servedManifest.Load() {
		_, _ = e.headManifest(ctx, known) // A success is recorded in servedManifest.
	}
	return e.servedManifest.Load()
}

// search visits each place once, and then retries the places whose failure is temporary. So a place that is slow or down
// does not delay a signature in another place. It returns nil as soon as accept returns true.
func (c *Client) search(ctx context.Context, places []place, subject digest.Digest, accept func([]bundle.Attachment) bool) []failedPlace {
	var permanent, temporary []failedPlace
	accepted := false
	// The errors are kept for each place, so the one that Do returns adds nothing.
	_ = c.retry.Do(ctx, func() error {
		temporary = nil
		silent := map[*endpoint]error{}
		for _, p := range places {
			var found []bundle.Attachment
			err := silent[p.endpoint]
			if err == nil {
				err = c.withConnection(ctx, func() (err error) {
					found, err = p.list(ctx, subject)
					return err
				})
			}
			if isUnreachable(err) || errors.Is(err, errStalled) {
				silent[p.endpoint] = err
				p.endpoint.host.failing.Store(true)
			}
			switch {
			case isTemporary(err):
				temporary = append(temporary, failedPlace{p, err})
			case err != nil:
				permanent = append(permanent, failedPlace{p, err})
			case accept(found):
				accepted = true
				return nil
			}
		}
		places = nil
		var errs []error
		for _, f := range temporary {
			places, errs = append(places, f.place), append(errs, f.err)
		}
		if len(errs) == 0 {
			return nil
		}
		return joinFailures(errs[:1])
	})
	if accepted {
		return nil
	}
	return slices.Concat(permanent, temporary)
}

// describeFailures returns one error for the places, with each cause once. It returns nil if there are none.
func describeFailures(failed []failedPlace) error {
	var errs allFailed
	for _, f := range failed {
		err := withoutRetry(f.err)
		if status, ok := errors.AsType[*statusError](err); ok && status.code == http.StatusForbidden && f.endpoint.servedManifest.Load() {
			// The image was readable, so advice to log in would mislead.
			status.remedy = "that was for the referrers API: allow /v2/NAME/referrers/ in the registry and in any proxy before it"
			if f.isForbiddenTag() {
				status.remedy = "that was for a tag sha256-*. Artifactory answers so when the tag does not exist. If it does, let this account read it"
			}
		}
		if !slices.ContainsFunc(errs, func(known error) bool { return known.Error() == err.Error() }) {
			errs = append(errs, err)
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return withKind(errs)
}
