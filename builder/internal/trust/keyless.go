package trust

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	sigstorebundle "github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// keyless accepts cosign's signatures that were made with a short-lived certificate. The certificate and the log's receipt are
// stored with the signature, so verifying needs only the trusted root, and no network.
type keyless struct {
	cosignFormats
	root     *root.TrustedRoot
	identity verify.PolicyOption
}

func loadKeyless(stated spec.Keyless) (*keyless, error) {
	trusted, err := readTrustedRoot(stated.TrustedRoot)
	if err != nil {
		return nil, fmt.Errorf("reading the trusted root %q: %w", stated.TrustedRoot, err)
	}
	var expression string
	if stated.IdentityRegexp != "" {
		expression = "^(?:" + stated.IdentityRegexp + ")$"
	}
	identity, err := verify.NewShortCertificateIdentity(stated.Issuer, "", stated.Identity, expression)
	if err != nil {
		return nil, err
	}
	return &keyless{root: trusted, identity: verify.WithCertificateIdentity(identity)}, nil
}

func readTrustedRoot(file string) (*root.TrustedRoot, error) {
	data, err := readText(file)
	if err != nil {
		return nil, err
	}
	return root.NewTrustedRootFromJSON(data)
}

func (k *keyless) verify(_ context.Context, s subject, candidate signature) (image.Signer, error) {
	if candidate.underTag() {
		return k.verifyPayload(s, candidate)
	}
	entity, err := candidate.sigstoreBundle()
	if err != nil {
		return image.Signer{}, err
	}
	v, err := k.verifierFor(entity)
	if err != nil {
		return image.Signer{}, err
	}
	result, err := verifyEnvelope(v, entity, k.identity)
	if err != nil {
		return image.Signer{}, err
	}
	return certified(result), checkStatement(result, s.target.Digest)
}

func (k *keyless) verifyPayload(s subject, candidate signature) (image.Signer, error) {
	entity, err := bundleFromAnnotations(candidate)
	if err != nil {
		return image.Signer{}, err
	}
	v, err := k.verifierFor(entity)
	if err != nil {
		return image.Signer{}, err
	}
	result, err := v.Verify(entity, verify.NewPolicy(verify.WithArtifact(bytes.NewReader(candidate.data)), k.identity))
	if err != nil {
		return image.Signer{}, err
	}
	return certified(result), checkPayload(candidate.data, s.target.Digest)
}

var errNoCertificate = errors.New("it was made with a key, and the rule asks for a certificate")

// verifierFor demands a signed time at which the certificate was valid. If the root lists a transparency log, it demands
// an entry in it, and if the root lists a certificate log, that log's receipt. A private Sigstore may run neither log.
func (k *keyless) verifierFor(entity *sigstorebundle.Bundle) (*verify.Verifier, error) {
	content, err := entity.VerificationContent()
	if err != nil {
		return nil, err
	}
	if content.Certificate() == nil {
		return nil, errNoCertificate
	}
	checks := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(k.root.RekorLogs()) > 0 {
		checks = append(checks, verify.WithTransparencyLog(1))
	}
	if len(k.root.CTLogs()) > 0 {
		checks = append(checks, verify.WithSignedCertificateTimestamps(1))
	}
	return verify.NewVerifier(k.root, checks...)
}

func certified(result *verify.VerificationResult) image.Signer {
	certificate := result.Signature.Certificate
	return image.Signer{Method: image.Keyless, Identity: certificate.SubjectAlternativeName, Issuer: certificate.Issuer}
}
