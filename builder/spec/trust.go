package spec

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"

// TrustRule says who must have signed the images of some repositories. Of a list of rules the first
// that matches decides, and an image that matches none is refused.
// A rule has exactly one of CosignKeys, Keyless, Notation and Unsigned.
type TrustRule struct {
	// Match is a repository in full. "*" stands for any text without a slash, and "**" for any text.
	Match string `yaml:"match"`
	// CosignKeys are files with public keys in PEM. A signature by any one of them is enough.
	CosignKeys []string  `yaml:"cosign_keys,omitempty"`
	Keyless    *Keyless  `yaml:"keyless,omitempty"`
	Notation   *Notation `yaml:"notation,omitempty"`
	// SignatureRepository is where the publisher keeps cosign's signatures, if not beside the image.
	// The default is the environment variable COSIGN_REPOSITORY. The image's own repository is always searched too.
	SignatureRepository string `yaml:"signature_repository,omitempty"`
	// Unsigned lets the images pass unchecked.
	Unsigned bool `yaml:"unsigned,omitempty"`
}

// Keyless accepts cosign's signatures by a certificate from Sigstore.
type Keyless struct {
	// Identity is the e-mail address or URL that the certificate must name.
	Identity string `yaml:"identity,omitempty"`
	// IdentityRegexp may stand in for Identity. It must match all of the name.
	IdentityRegexp string `yaml:"identity_regexp,omitempty"`
	// Issuer is the URL of the OIDC provider that vouched for the identity.
	Issuer string `yaml:"issuer"`
	// TrustedRoot is Sigstore's trusted_root.json.
	TrustedRoot string `yaml:"trusted_root"`
}

// Notation accepts the signatures of Notation and AWS Signer.
type Notation struct {
	// TrustPolicy is Notation's trustpolicy.json.
	TrustPolicy string `yaml:"trust_policy"`
	// TrustStore is Notation's truststore folder, which holds x509/TYPE/NAME.
	TrustStore string `yaml:"trust_store"`
}

// LoadTrust returns the rules of a trust file, or the one rule that cosignKeys stand for: every image
// must be signed by one of them. It returns nil if neither is given. It reads none of the files that rules name.
func LoadTrust(file string, cosignKeys []string) ([]TrustRule, error) {
	r := reader{draft: new(draft), problems: new(input.Problems)}
	r.overrideTrust(file, cosignKeys)
	rules := checker{problems: r.problems}.trust(r.draft.trust)
	if err := r.problems.Err(); err != nil {
		return nil, err
	}
	return rules, nil
}

// MarshalTrust returns rules as a trust file. Relative paths stay as they are.
func MarshalTrust(rules []TrustRule) ([]byte, error) {
	return marshal("", struct {
		Trust []TrustRule `yaml:"trust"`
	}{rules})
}
