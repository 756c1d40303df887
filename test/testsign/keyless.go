//go:build linux

package testsign

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protodsse "github.com/sigstore/protobuf-specs/gen/pb-go/dsse"
	sigstorebundle "github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const (
	payloadMediaType   = "application/vnd.dev.cosign.simplesigning.v1+json"
	bundleMediaType    = "application/vnd.dev.sigstore.bundle.v0.3+json"
	statementType      = "application/vnd.in-toto+json"
	signaturePredicate = "https://sigstore.dev/cosign/sign/v1"
)

// Keyless signs with certificates from a Sigstore of its own, which has an authority, a transparency log and
// a timestamp service, but no certificate log. cosign would need those as servers, so its formats are written here.
type Keyless struct {
	Format        Format
	Email, Issuer string

	sigstore    *ca.VirtualSigstore
	trustedRoot string
}

// NewKeyless makes a Sigstore with new keys.
func NewKeyless(t testing.TB, format Format) Keyless {
	t.Helper()
	sigstore, err := ca.NewVirtualSigstore()
	check(t, err)
	trusted, err := root.NewTrustedRoot(root.TrustedRootMediaType01, sigstore.FulcioCertificateAuthorities(),
		nil, sigstore.TimestampingAuthorities(), withRawIDs(t, sigstore.RekorLogs()))
	check(t, err)
	data, err := trusted.MarshalJSON()
	check(t, err)
	return Keyless{
		Format:      format,
		Email:       "release@example.com",
		Issuer:      "https://login.example.com",
		sigstore:    sigstore,
		trustedRoot: writeFile(t, filepath.Join(t.TempDir(), "trusted_root.json"), data),
	}
}

// withRawIDs mends the test authority's logs, whose IDs are in hex where a trusted root has bytes.
func withRawIDs(t testing.TB, logs map[string]*root.TransparencyLog) map[string]*root.TransparencyLog {
	for id, log := range logs {
		raw, err := hex.DecodeString(id)
		check(t, err)
		log.ID = raw
	}
	return logs
}

// Rule implements [Signer].
func (k Keyless) Rule() spec.TrustRule {
	return spec.TrustRule{Match: "**", Keyless: &spec.Keyless{Identity: k.Email, Issuer: k.Issuer, TrustedRoot: k.trustedRoot}}
}

// Identity implements [Signer].
func (k Keyless) Identity() string { return k.Email }

// Sign implements [Signer].
func (k Keyless) Sign(t testing.TB, reference string) {
	t.Helper()
	if k.Format == Tag {
		Attach(t, reference, ".sig", k.signPayload(t, reference, "cosign container image signature"))
		return
	}
	Attach(t, reference, "", k.signStatement(t, statement(t, reference, signaturePredicate)))
}

// Attest implements [Signer].
func (k Keyless) Attest(t testing.TB, reference string) {
	t.Helper()
	if k.Format == Tag {
		Attach(t, reference, ".att", k.signPayload(t, reference, scanPredicate))
		return
	}
	Attach(t, reference, "", k.signStatement(t, statement(t, reference, scanPredicate)))
}

func statement(t testing.TB, reference, predicateType string) []byte {
	return fmt.Appendf(nil, `{"_type":"https://in-toto.io/Statement/v1","subject":[{"digest":{"sha256":%q}}],"predicateType":%q,"predicate":{}}`,
		strings.TrimPrefix(parse(t, reference).DigestStr(), "sha256:"), predicateType)
}

// evidence is what the test authority gives beside a signature.
func evidence(t testing.TB, entity *ca.TestEntity) (certificate []byte, entry *tlog.Entry) {
	t.Helper()
	content, err := entity.VerificationContent()
	check(t, err)
	entries, err := entity.TlogEntries()
	check(t, err)
	return content.Certificate().Raw, entries[0]
}

// signPayload signs as registry.k8s.io does: with the log's signed promise, and no timestamp.
func (k Keyless) signPayload(t testing.TB, reference, kind string) Layer {
	t.Helper()
	ref := parse(t, reference)
	payload := fmt.Appendf(nil, `{"critical":{"identity":{"docker-reference":%q},"image":{"docker-manifest-digest":%q},"type":%q},"optional":null}`,
		ref.Context().Name(), ref.DigestStr(), kind)
	entity, err := k.sigstore.Sign(k.Email, k.Issuer, payload)
	check(t, err)
	content, err := entity.SignatureContent()
	check(t, err)
	certificate, entry := evidence(t, entity)

	logID, err := k.sigstore.RekorLogID()
	check(t, err)
	logged := tlog.RekorPayload{Body: entry.Body(), IntegratedTime: entry.IntegratedTime().Unix(), LogIndex: entry.LogIndex(), LogID: logID}
	promise, err := k.sigstore.RekorSignPayload(logged)
	check(t, err)
	logEntry, err := json.Marshal(struct {
		SignedEntryTimestamp []byte
		Payload              tlog.RekorPayload
	}{promise, logged})
	check(t, err)
	return Layer{MediaType: payloadMediaType, Data: payload, Annotations: map[string]string{
		"dev.cosignproject.cosign/signature": base64.StdEncoding.EncodeToString(content.Signature()),
		"dev.sigstore.cosign/certificate":    string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		"dev.sigstore.cosign/bundle":         string(logEntry),
	}}
}

// signStatement signs as cosign 3 does: with a proof of inclusion in the log, and a timestamp.
func (k Keyless) signStatement(t testing.TB, statement []byte) Layer {
	t.Helper()
	entity, err := k.sigstore.AttestHashedRekordV2(k.Email, k.Issuer, statement)
	check(t, err)
	content, err := entity.SignatureContent()
	check(t, err)
	timestamps, err := entity.Timestamps()
	check(t, err)
	certificate, entry := evidence(t, entity)

	material := new(protobundle.VerificationMaterial)
	material.TlogEntries = append(material.TlogEntries, entry.TransparencyLogEntry())
	return bundleLayer(t, material, certificate, timestamps[0], statement, content.Signature())
}

// bundleLayer adds a certificate and a timestamp to material, and returns the Sigstore bundle of a signed statement.
func bundleLayer(t testing.TB, material *protobundle.VerificationMaterial, certificate, timestamp, statement, signature []byte) Layer {
	t.Helper()
	material.Content = &protobundle.VerificationMaterial_Certificate{Certificate: &protocommon.X509Certificate{RawBytes: certificate}}
	material.TimestampVerificationData = &protobundle.TimestampVerificationData{
		Rfc3161Timestamps: []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: timestamp}},
	}
	signed, err := sigstorebundle.NewBundle(&protobundle.Bundle{
		MediaType:            bundleMediaType,
		VerificationMaterial: material,
		Content: &protobundle.Bundle_DsseEnvelope{DsseEnvelope: &protodsse.Envelope{
			Payload:     statement,
			PayloadType: statementType,
			Signatures:  []*protodsse.Signature{{Sig: signature}},
		}},
	})
	check(t, err)
	data, err := signed.MarshalJSON()
	check(t, err)
	return Layer{MediaType: bundleMediaType, Data: data}
}
