//go:build linux

package testsign

import (
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Format is one of cosign's two.
type Format string

const (
	// Tag is that of cosign 2: a payload under a .sig tag.
	Tag Format = "--new-bundle-format=false"
	// Bundle is that of cosign 3: a Sigstore bundle as a referrer.
	Bundle Format = "--new-bundle-format=true"
)

// Cosign signs with a key, and writes to no log.
type Cosign struct {
	Format Format
	// PublicKey is its cosign.pub.
	PublicKey string

	program  Program
	dir      string
	identity string
}

// NewCosign makes a new key.
func NewCosign(t testing.TB, format Format) Cosign {
	t.Helper()
	c := Cosign{Format: format, program: NewProgram(t, "cosign"), dir: t.TempDir()}
	c.program.Run(t, c.dir, "generate-key-pair")
	c.PublicKey = filepath.Join(c.dir, "cosign.pub")
	data, err := os.ReadFile(c.PublicKey)
	check(t, err)
	block, _ := pem.Decode(data)
	c.identity = digest.FromBytes(block.Bytes).String()
	return c
}

func (c Cosign) run(t testing.TB, args ...string) {
	t.Helper()
	c.program.Run(t, c.dir, append(args, "--key=cosign.key", "--yes", "--use-signing-config=false", "--tlog-upload=false", string(c.Format))...)
}

// In returns the same signer with COSIGN_REPOSITORY set, so that it writes and reads signatures in that repository.
func (c Cosign) In(repository string) Cosign {
	c.program.env = append(slices.Clone(c.program.env), "COSIGN_REPOSITORY="+repository)
	return c
}

// Sign implements [Signer].
func (c Cosign) Sign(t testing.TB, reference string) {
	t.Helper()
	c.run(t, "sign", reference)
}

// Attest implements [Signer].
func (c Cosign) Attest(t testing.TB, reference string) {
	t.Helper()
	c.AttestScan(t, reference, "failed")
}

// AttestScan attaches an attestation that holds this report.
func (c Cosign) AttestScan(t testing.TB, reference, report string) {
	t.Helper()
	predicate := writeFile(t, filepath.Join(c.dir, "predicate.json"), fmt.Appendf(nil, `{"scan":%q}`, report))
	c.run(t, "attest", "--type="+scanPredicate, "--predicate="+predicate, reference)
}

const scanPredicate = "https://example.com/scan/v1"

// Verify returns what cosign itself makes of an image's signature. command is "verify" or "verify-attestation".
func (c Cosign) Verify(t testing.TB, command, reference string) error {
	args := []string{command, "--key=cosign.pub", "--insecure-ignore-tlog", string(c.Format), reference}
	if command == "verify-attestation" {
		args = append(args, "--type="+scanPredicate)
	}
	_, err := c.program.Try(t, c.dir, args...)
	return err
}

// Rule implements [Signer].
func (c Cosign) Rule() spec.TrustRule {
	return spec.TrustRule{Match: "**", CosignKeys: []string{c.PublicKey}}
}

// Identity implements [Signer].
func (c Cosign) Identity() string { return c.identity }
