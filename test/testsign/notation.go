//go:build linux

package testsign

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/notaryproject/notation-go/verifier/trustpolicy"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Notation signs with a certificate of its own making.
type Notation struct {
	// Envelope is "jws" or "cose".
	Envelope string

	program Program
	name    string
	rule    spec.Notation
}

// NewNotation makes a new key, and a strict trust policy that accepts only that.
func NewNotation(t testing.TB, name, envelope string) Notation {
	t.Helper()
	n := Notation{Envelope: envelope, program: NewProgram(t, "notation"), name: name}
	n.program.Run(t, "", "cert", "generate-test", "--default", name)
	n.rule = spec.Notation{
		TrustStore:  filepath.Join(n.program.home, "notation", "truststore"),
		TrustPolicy: TrustPolicy(t, n.Statement("strict", "*")),
	}
	return n
}

// Statement returns a part of a trust policy that accepts the signer for these repositories.
func (n Notation) Statement(level string, scopes ...string) trustpolicy.TrustPolicy {
	return trustpolicy.TrustPolicy{
		Name:                  n.name,
		RegistryScopes:        scopes,
		SignatureVerification: trustpolicy.SignatureVerification{VerificationLevel: level},
		TrustStores:           []string{"ca:" + n.name},
		TrustedIdentities:     []string{"x509.subject: " + n.Identity()},
	}
}

// TrustPolicy writes a trustpolicy.json.
func TrustPolicy(t testing.TB, statements ...trustpolicy.TrustPolicy) string {
	t.Helper()
	data, err := json.Marshal(trustpolicy.Document{Version: "1.0", TrustPolicies: statements})
	check(t, err)
	return writeFile(t, filepath.Join(t.TempDir(), "trustpolicy.json"), data)
}

// Sign implements [Signer].
func (n Notation) Sign(t testing.TB, reference string) {
	t.Helper()
	n.program.Run(t, "", "sign", "--insecure-registry", "--force-referrers-tag=false", "--signature-format="+n.Envelope, reference)
}

// Attest implements [Signer]. Notation makes no attestations, so this one is unsigned.
func (n Notation) Attest(t testing.TB, reference string) {
	t.Helper()
	Attach(t, reference, "", Layer{MediaType: "application/vnd.in-toto+json", Data: statement(t, reference, scanPredicate)})
}

// Rule implements [Signer].
func (n Notation) Rule() spec.TrustRule { return spec.TrustRule{Match: "**", Notation: &n.rule} }

// Identity implements [Signer].
func (n Notation) Identity() string { return "CN=" + n.name + ",O=Notary,L=Seattle,ST=WA,C=US" }
