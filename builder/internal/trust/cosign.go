package trust

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"
	sigstorebundle "github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"
)

// cosign has two formats. Under a .sig tag, each layer is a payload, and its annotations hold the signature.
// From cosign 3 on, a referrer's one layer is a Sigstore bundle, which holds both.
const (
	payloadMediaType = "application/vnd.dev.cosign.simplesigning.v1+json"
	payloadType      = "cosign container image signature"
	signatureKey     = "dev.cosignproject.cosign/signature"

	bundleMediaTypePrefix = "application/vnd.dev.sigstore.bundle"
	signaturePredicate    = "https://sigstore.dev/cosign/sign/v1"
	// predicateKey is an annotation in which a referrer states what it holds. The annotation is not signed, so it never decides
	// whether an image passes.
	predicateKey = "dev.sigstore.bundle.predicateType"
)

// cosignFormats implements the part of [verifier] that is the same for keys and for keyless signatures.
type cosignFormats struct{}

func (cosignFormats) reads(mediaType string) bool {
	return mediaType == payloadMediaType || strings.HasPrefix(mediaType, bundleMediaTypePrefix)
}

func (s signature) underTag() bool { return s.layer.MediaType == payloadMediaType }

// annotated returns the raw signature from the annotations of a payload's layer.
func (s signature) annotated() ([]byte, error) {
	raw, err := base64.StdEncoding.DecodeString(s.layer.Annotations[signatureKey])
	if err != nil || len(raw) == 0 {
		return nil, errors.New("its payload comes with no readable signature")
	}
	return raw, nil
}

func (s signature) sigstoreBundle() (*sigstorebundle.Bundle, error) {
	parsed := &sigstorebundle.Bundle{}
	if err := parsed.UnmarshalJSON(s.data); err != nil {
		return nil, fmt.Errorf("it is not a Sigstore bundle: %w", err)
	}
	return parsed, nil
}

// checkPayload checks that a payload names this image, and that its type is a signature. The caller must already have verified the
// payload's signature.
func checkPayload(data []byte, target digest.Digest) error {
	var payload struct {
		Critical struct {
			Type  string `json:"type"`
			Image struct {
				Digest digest.Digest `json:"docker-manifest-digest"`
			} `json:"image"`
		} `json:"critical"`
	}
	if err := json.Unmarshal(data, &payload); err != nil {
		return fmt.Errorf("what it signs is not cosign's payload: %w", err)
	}
	if payload.Critical.Type != payloadType {
		return fmt.Errorf("it signs a statement of type %.200q, not an image", payload.Critical.Type)
	}
	if payload.Critical.Image.Digest != target {
		return fmt.Errorf("it signs another image, %.150q", payload.Critical.Image.Digest)
	}
	return nil
}

// checkStatement is like [checkPayload], for a Sigstore bundle. An attestation has the same form and may have the same signer, but
// it makes another statement, such as that a scan failed. So it must not pass as a signature.
func checkStatement(result *verify.VerificationResult, target digest.Digest) error {
	statement := result.Statement
	if statement == nil {
		return errors.New("it signs a file, not an image")
	}
	if statement.GetPredicateType() != signaturePredicate {
		return fmt.Errorf("it is an attestation of type %.200q, not a signature", statement.GetPredicateType())
	}
	var other string
	for _, signed := range statement.GetSubject() {
		other = signed.GetDigest()[target.Algorithm().String()]
		if other == target.Encoded() {
			return nil
		}
	}
	return fmt.Errorf("it signs another image, %.150q", target.Algorithm().String()+":"+other)
}

// verifyEnvelope checks the signature on a Sigstore bundle's statement, and leaves its subject to [checkStatement].
func verifyEnvelope(v *verify.Verifier, entity *sigstorebundle.Bundle, signer verify.PolicyOption) (*verify.VerificationResult, error) {
	return v.Verify(entity, verify.NewPolicy(verify.WithoutArtifactUnsafe(), signer))
}
