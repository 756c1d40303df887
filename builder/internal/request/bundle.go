// Package request settles what a command may take and what it may replace, in the same way for every command.
// Package spec settles the rest of a request: the spec, the lock and the trust rules.
package request

import (
	"context"
	"errors"
	"log/slog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/trust"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// Terms are the conditions on which a command takes a bundle.
type Terms struct {
	Trust []spec.TrustRule
	// SHA256 is the checksum that the bundle is opened with, if any.
	SHA256 string
	// NoTrust takes a bundle that records signers without a policy or a checksum.
	NoTrust bool
}

// Check returns a bundle with the signers that it has verified, or refuses the bundle. It uses no network.
type Check func(context.Context, *bundle.Bundle) (*bundle.Bundle, error)

var errUnchecked = failure.Untrusted.Mark(errors.New("the bundle records who signed its images, but nothing would check that: " +
	"pass --cosign-key or --trust, or its checksum in --sha256, or --no-trust to take it unchecked"))

// Load reads the keys that the rules name, and returns the check.
func (t Terms) Load(logger *slog.Logger) (Check, error) {
	if len(t.Trust) == 0 {
		return t.checkWithoutPolicy, nil
	}
	if t.NoTrust {
		return nil, errors.New("NoTrust contradicts the trust rules: drop one or the other")
	}
	normal, err := spec.Spec{Trust: t.Trust}.Normalize()
	if err != nil {
		return nil, err
	}
	policy, err := trust.Load(normal.Trust, trust.Options{Logger: logger})
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, b *bundle.Bundle) (*bundle.Bundle, error) {
		verified, err := policy.VerifyBundle(ctx, b)
		if err != nil {
			return nil, err
		}
		verified.Blobs = bundle.VerifiedFirst(verified.Blobs)
		return verified, nil
	}, nil
}

// checkWithoutPolicy refuses a bundle that was fetched under a policy, because the user has evidently forgotten that policy.
func (t Terms) checkWithoutPolicy(_ context.Context, b *bundle.Bundle) (*bundle.Bundle, error) {
	if b.RecordsSigners() && t.SHA256 == "" && !t.NoTrust {
		return nil, errUnchecked
	}
	return b, nil
}
