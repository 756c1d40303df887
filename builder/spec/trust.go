package spec

import "errors"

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
	// Policy numbers the list that the rule belongs to. An image must pass every list.
	// [Load] gives the rules of each file a number of their own.
	Policy int `yaml:"-"`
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

// LoadTrust returns the rules of a trust file or a spec file, or the one rule that cosignKeys stand for: every image
// must be signed by one of them. It returns nil if neither is given. It reads none of the files that rules name.
func LoadTrust(file string, cosignKeys []string) ([]TrustRule, error) {
	s, err := Load(Input{TrustFile: file, CosignKeys: cosignKeys, SettingsOnly: true})
	return s.Trust, err
}

var errSeveralPolicies = errors.New("the trust rules come from several files, and one file cannot hold them: write each of spec.Policies to a file of its own")

// MarshalTrust returns the rules of one policy as a trust file. Relative paths stay as they are.
// To write several [Policies], give each a file, and include them all from a file with no rules.
func MarshalTrust(rules []TrustRule) ([]byte, error) {
	if len(Policies(rules)) > 1 {
		return nil, errSeveralPolicies
	}
	return marshal("", struct {
		Trust []TrustRule `yaml:"trust"`
	}{rules})
}
