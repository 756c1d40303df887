package trust

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// VerifyBundle verifies every image of b against the policy, using the signatures that b carries. It returns b with each image's
// Signers set. The signers that b itself records are ignored. The error names every image that is refused.
func (p *Policy) VerifyBundle(ctx context.Context, b *bundle.Bundle) (*bundle.Bundle, error) {
	verified := *b
	verified.Images = slices.Clone(b.Images)
	var errs []error
	for i, entry := range b.Images {
		verdict, err := p.Verify(ctx, carried{b.Blobs, entry.Attachments}, entry)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if errors.Is(err, errUnsigned) {
			err = fmt.Errorf("%w in the bundle: fetch it under this policy, or with --referrers", err)
		}
		errs = append(errs, err)
		verified.Images[i].Signers = verdict.Signers
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	p.Announce(verified.Description)
	return &verified, nil
}

// carried is the [SignatureStore] of one image in a bundle.
type carried struct {
	bundle.Blobs
	attachments []bundle.Attachment
}

func (c carried) Search(_ context.Context, subject digest.Digest, _ string, accept func([]bundle.Attachment) bool) error {
	accept(bundle.AttachedTo(c.attachments, subject))
	return nil
}

// Announce logs who signed the images that have passed, and what was not checked.
func (p *Policy) Announce(d bundle.Description) {
	for _, entry := range d.Images {
		for _, signer := range entry.Signers {
			p.logger.Info(fmt.Sprintf("%s is signed by %s", entry.Source, signer))
		}
		if len(entry.Signers) == 0 {
			p.logger.Info(entry.Source + " passes unchecked, as its trust rule allows")
		}
	}
	if !slices.ContainsFunc(d.Images, func(entry bundle.Image) bool { return entry.Pause }) {
		p.logger.Warn("the node keeps the pause image that it has, whose signature is not checked")
	}
}
