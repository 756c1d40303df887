package trust

import (
	"bytes"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	sigstorebundle "github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
	sigstore "github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// keyring accepts cosign's signatures that were made with any of its keys. It does not require an entry in the transparency log.
type keyring struct {
	cosignFormats
	keys []key
}

// key is a public key together with one signature algorithm.
type key struct {
	fingerprint digest.Digest
	verifier    sigstore.Verifier
}

func loadKeys(files []string) (*keyring, error) {
	ring := &keyring{}
	for _, file := range files {
		keys, err := readKeys(file)
		if err != nil {
			return nil, fmt.Errorf("reading the key %q: %w", file, err)
		}
		ring.keys = append(ring.keys, keys...)
	}
	return ring, nil
}

func readKeys(file string) ([]key, error) {
	data, err := readText(file)
	if err != nil {
		return nil, err
	}
	var keys []key
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		parsed, err := parseKey(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, parsed...)
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no public key in PEM: give cosign.pub, or what `cosign public-key` prints")
	}
	return keys, nil
}

// parseKey returns the key once for each hash that cosign may have used with it. cosign 2 always uses SHA-256, and cosign 3
// chooses the hash by the type of the key.
func parseKey(block *pem.Block) ([]key, error) {
	if strings.Contains(block.Type, "PRIVATE") {
		return nil, errors.New("it is a private key: give the public one, cosign.pub")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("its %.50q is not a public key as `cosign public-key` prints it: %w", block.Type, err)
	}
	older, err := sigstore.LoadVerifier(public, crypto.SHA256)
	if err != nil {
		return nil, err
	}
	newer, err := sigstore.LoadDefaultVerifier(public, options.WithED25519ph())
	if err != nil {
		return nil, err
	}
	fingerprint := digest.FromBytes(block.Bytes)
	return []key{{fingerprint, older}, {fingerprint, newer}}, nil
}

func (r *keyring) verify(_ context.Context, s subject, candidate signature) (image.Signer, error) {
	if candidate.underTag() {
		return r.verifyPayload(s, candidate)
	}
	entity, err := candidate.sigstoreBundle()
	if err != nil {
		return image.Signer{}, err
	}
	for _, k := range r.keys {
		result, err := k.verifyEnvelope(entity)
		if err == nil {
			return k.signer(), checkStatement(result, s.target.Digest)
		}
	}
	return image.Signer{}, errNotThisKey
}

func (r *keyring) verifyPayload(s subject, candidate signature) (image.Signer, error) {
	raw, err := candidate.annotated()
	if err != nil {
		return image.Signer{}, err
	}
	for _, k := range r.keys {
		if k.verifier.VerifySignature(bytes.NewReader(raw), bytes.NewReader(candidate.data)) == nil {
			return k.signer(), checkPayload(candidate.data, s.target.Digest)
		}
	}
	return image.Signer{}, errNotThisKey
}

func (k key) verifyEnvelope(entity *sigstorebundle.Bundle) (*verify.VerificationResult, error) {
	material := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
		return root.NewExpiringKey(k.verifier, time.Time{}, time.Time{}), nil
	})
	v, err := verify.NewVerifier(material, verify.WithNoObserverTimestamps())
	if err != nil {
		return nil, err
	}
	return verifyEnvelope(v, entity, verify.WithKey())
}

func (k key) signer() image.Signer {
	return image.Signer{Method: image.CosignKey, Identity: k.fingerprint.String()}
}
