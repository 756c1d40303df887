package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/download"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/trust"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// extra is content that no node needs: an attachment, or a whole index with all of its platforms.
type extra struct {
	bundle.Tree
	origin origin
}

// revocationTimeout limits one request that checks whether a certificate was revoked.
const revocationTimeout = 30 * time.Second

// loadPolicy returns nil if the spec has no trust rules.
func loadPolicy(opts Options) (*trust.Policy, error) {
	if len(opts.Spec.Trust) == 0 {
		return nil, nil
	}
	revocation := &trust.Revocation{HTTP: &http.Client{Timeout: revocationTimeout}, AWS: opts.AWS.Config}
	rules, err := withCosignRepository(opts.Spec.Trust, os.Getenv("COSIGN_REPOSITORY"))
	if err != nil {
		return nil, err
	}
	return trust.Load(rules, trust.Options{Revocation: revocation, Logger: opts.Logger})
}

// withCosignRepository makes repository the signature repository of each of cosign's rules that names none.
func withCosignRepository(rules []spec.TrustRule, repository string) ([]spec.TrustRule, error) {
	rules = slices.Clone(rules)
	for i, rule := range rules {
		usesCosign := len(rule.CosignKeys) > 0 || rule.Keyless != nil
		if repository == "" || !usesCosign || rule.SignatureRepository != "" {
			continue
		}
		if _, err := image.ParseRepository(repository); err != nil {
			return nil, fmt.Errorf("COSIGN_REPOSITORY: %w", err)
		}
		rules[i].SignatureRepository = repository
	}
	return rules, nil
}

// attach verifies each image against the policy, if there is one, and records the attachments that the bundle will carry.
// The error names every image that failed.
func (p *Plan) attach(ctx context.Context, policy *trust.Policy) error {
	if policy == nil && !p.session.Referrers {
		return nil
	}
	finders, err := p.attachmentFinders()
	if err != nil {
		return err
	}
	images := p.Description.Images
	extras := make([][]extra, len(images))
	errs := make([]error, len(images))
	var group errgroup.Group
	group.SetLimit(sourcesAtOnce)
	for i, f := range finders {
		group.Go(func() error {
			images[i], errs[i] = p.withAttachments(ctx, policy, f, images[i])
			if errs[i] == nil {
				extras[i], errs[i] = f.readExtras(ctx, images[i])
			}
			return nil
		})
	}
	_ = group.Wait() // The failures are in errs.
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	p.extras = append(p.extras, slices.Concat(extras...)...)
	if policy != nil {
		policy.Announce(p.Description)
	}
	return nil
}

func (p *Plan) withAttachments(ctx context.Context, policy *trust.Policy, f *attachmentFinder, image bundle.Image) (bundle.Image, error) {
	if policy != nil {
		verdict, err := policy.Verify(ctx, f, image)
		if err != nil {
			return image, err
		}
		image.Signers = verdict.Signers
		image.RecordedSigners = verdict.Signers
		image.Attachments = bundle.SortAttachments(verdict.Used)
	}
	if !p.session.Referrers {
		return image, nil
	}
	all, err := p.allAttachments(ctx, f, image)
	if err != nil {
		return image, fmt.Errorf("fetching what is attached to %q: %w; without --referrers, only a signature that a trust rule needs is fetched", image.Source, err)
	}
	image.Attachments = bundle.SortAttachments(append(all, image.Attachments...))
	return image, nil
}

func (f *attachmentFinder) readExtras(ctx context.Context, image bundle.Image) ([]extra, error) {
	var extras []extra
	for _, attachment := range image.Attachments {
		from := f.listedBy[attachment.Manifest.Digest]
		tree, err := bundle.ReadTree(ctx, from.blobs(), attachment.Manifest)
		if err != nil {
			return nil, fmt.Errorf("fetching what is attached to %q: %w", image.Source, err)
		}
		extras = append(extras, extra{tree, from})
	}
	return extras, nil
}

func (r routes) addExtras(extras []extra) {
	for _, e := range extras {
		for _, desc := range e.Metadata {
			r[desc.Digest] = e.origin.blobs()
		}
	}
}

func (o layerOrigins) addExtras(ctx context.Context, extras []extra, description bundle.Description) error {
	for _, e := range extras {
		for _, layer := range description.Carried(e.Layers) {
			if e.origin.archive != nil {
				if err := bundle.Probe(ctx, e.origin.blobs(), layer); err != nil {
					return fmt.Errorf("fetching %q: it lacks a layer of %s: %w", e.origin.name, e.Metadata[0].Digest, err)
				}
				o.local[layer.Digest] = e.origin.blobs()
			} else if _, known := o.remote[layer.Digest]; !known {
				o.remote[layer.Digest] = download.Layer{Descriptor: layer, From: e.origin.repository, Image: e.origin.name}
			}
		}
	}
	return nil
}
