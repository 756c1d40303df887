package image

import (
	"fmt"

	"github.com/opencontainers/go-digest"
)

// SigningMethod is a way to sign an image. Its text is kept in bundles and receipts, so it never changes.
type SigningMethod string

// The methods.
const (
	CosignKey SigningMethod = "cosign-key"
	Keyless   SigningMethod = "keyless"
	Notation  SigningMethod = "notation"
)

// Signer says who signed an image, and which rule of a trust policy accepted that.
type Signer struct {
	// Rule is the rule's pattern.
	Rule   string        `json:"rule"`
	Method SigningMethod `json:"method"`
	// Identity is the digest of a public key in DER, or whom a certificate names.
	Identity string `json:"identity"`
	// Issuer vouched for Identity. A key has none.
	Issuer string `json:"issuer,omitempty"`
	// Signature is the manifest that holds the signature.
	Signature digest.Digest `json:"signature"`
}

// String names the signer for people.
func (s Signer) String() string {
	if s.Method == CosignKey {
		return "the key " + s.Identity
	}
	return fmt.Sprintf("%s (%s, issued by %s)", s.Identity, s.Method, s.Issuer)
}
