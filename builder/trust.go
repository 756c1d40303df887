package builder

import (
	"context"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/trust"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Signer says who signed an image, and which rule of the trust policy accepted that.
type Signer struct {
	// Rule is the rule's match.
	Rule string `json:"rule"`
	// Method is "cosign-key", "keyless" or "notation".
	Method string `json:"method"`
	// Identity is the digest of a public key in DER, whom a certificate names, or the version of an AWS Signer profile.
	Identity string `json:"identity"`
	// Issuer vouched for Identity. A key has none.
	Issuer string `json:"issuer,omitempty"`
	// Signature is the digest of the manifest that holds the signature.
	Signature string `json:"signature"`
}

// String names the signer for people.
func (s Signer) String() string {
	return image.Signer{Method: image.SigningMethod(s.Method), Identity: s.Identity, Issuer: s.Issuer}.String()
}

func publicSigners(signers []image.Signer) []Signer {
	var public []Signer
	for _, s := range signers {
		public = append(public, Signer{Rule: s.Rule, Method: string(s.Method), Identity: s.Identity, Issuer: s.Issuer, Signature: s.Signature.String()})
	}
	return public
}

// ValidateTrust returns every mistake in rules, and in the files that they name. It uses no network.
func ValidateTrust(rules []spec.TrustRule) error {
	_, err := loadBundleCheck(rules, Reporting{})
	return err
}

// bundleCheck returns a bundle with the signers that it has verified, or refuses it.
type bundleCheck func(context.Context, *bundle.Bundle) (*bundle.Bundle, error)

// loadBundleCheck returns a check that uses no network. With no rule it passes every bundle.
func loadBundleCheck(rules []spec.TrustRule, r Reporting) (bundleCheck, error) {
	if len(rules) == 0 {
		return func(_ context.Context, b *bundle.Bundle) (*bundle.Bundle, error) { return b, nil }, nil
	}
	normal, err := spec.Spec{Trust: rules}.Normalize()
	if err != nil {
		return nil, err
	}
	policy, err := trust.Load(normal.Trust, trust.Options{Logger: r.logger()})
	if err != nil {
		return nil, err
	}
	return policy.VerifyBundle, nil
}
