package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/download"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/trust"
)

// extra is an attachment or a whole index, and the source that has it.
type extra struct {
	bundle.Tree
	source *Source
}

// revocationTimeout bounds one question about a certificate.
const revocationTimeout = 30 * time.Second

// loadPolicy returns nil if the spec has no trust rules.
func loadPolicy(opts Options) (*trust.Policy, error) {
	if len(opts.Spec.Trust) == 0 {
		return nil, nil
	}
	revocation := &trust.Revocation{HTTP: &http.Client{Timeout: revocationTimeout}, AWS: opts.AWS.Config}
	return trust.Load(opts.Spec.Trust, trust.Options{Revocation: revocation, Logger: opts.Logger})
}

// attach holds each image to the policy, if there is one, and gives it the attachments that the bundle is to carry.
// The error names every image that failed.
func (p *Plan) attach(ctx context.Context, policy *trust.Policy) error {
	if policy == nil && !p.session.Referrers {
		return nil
	}
	finders, err := p.finders()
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
	_ = group.Wait() // failures are in errs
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

func (p *Plan) withAttachments(ctx context.Context, policy *trust.Policy, f *finder, image bundle.Image) (bundle.Image, error) {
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
		return image, fmt.Errorf("fetching what is attached to %q: %w", image.Source, err)
	}
	image.Attachments = all
	return image, nil
}

func (f *finder) readExtras(ctx context.Context, image bundle.Image) ([]extra, error) {
	var extras []extra
	for _, attachment := range image.Attachments {
		source := f.home[attachment.Manifest.Digest]
		tree, err := bundle.ReadTree(ctx, source.origin.blobs(), attachment.Manifest)
		if err != nil {
			return nil, fmt.Errorf("fetching what is attached to %q: %w", image.Source, err)
		}
		extras = append(extras, extra{tree, source})
	}
	return extras, nil
}

func (r routes) addExtras(extras []extra) {
	for _, e := range extras {
		for _, desc := range e.Metadata {
			r[desc.Digest] = e.source.origin.blobs()
		}
	}
}

func (o layerOrigins) addExtras(ctx context.Context, extras []extra, description bundle.Description) error {
	for _, e := range extras {
		for _, layer := range description.Carried(e.Layers) {
			if e.source.Local() {
				if err := bundle.Probe(ctx, e.source.origin.blobs(), layer); err != nil {
					return fmt.Errorf("fetching %q: it lacks a layer of %s: %w", e.source.entry.Source, e.Metadata[0].Digest, err)
				}
				o.local[layer.Digest] = e.source.origin.blobs()
			} else if _, known := o.remote[layer.Digest]; !known {
				o.remote[layer.Digest] = download.Layer{Descriptor: layer, From: e.source.origin.repository, Image: e.source.entry.Source}
			}
		}
	}
	return nil
}
