package builder

import (
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/request"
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
	_, err := request.Terms{Trust: rules}.Load(nil)
	return err
}
