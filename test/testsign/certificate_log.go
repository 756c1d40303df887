//go:build linux

package testsign

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"fmt"
	"math/big"
	"path/filepath"
	"testing"
	"time"

	ct "github.com/google/certificate-transparency-go"
	"github.com/google/certificate-transparency-go/tls"
	"github.com/google/certificate-transparency-go/x509util"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Receipt says what a certificate carries from the certificate log.
type Receipt int

// The receipts.
const (
	NoReceipt Receipt = iota
	ForgedReceipt
	ValidReceipt
)

// LoggedAuthority is a Sigstore whose trusted root lists a certificate log. sigstore-go's test authority
// puts no receipt in its certificates, so they are issued here. It has a timestamp service and no transparency log.
type LoggedAuthority struct {
	keyless   Keyless
	issuer    *x509.Certificate
	issuerKey *ecdsa.PrivateKey
	logKey    *ecdsa.PrivateKey
	logID     [sha256.Size]byte
}

// NewLoggedAuthority makes a Sigstore with new keys.
func NewLoggedAuthority(t testing.TB) LoggedAuthority {
	t.Helper()
	a := LoggedAuthority{keyless: NewKeyless(t, Bundle), logKey: newKey(t)}
	rootCertificate, rootKey, err := ca.GenerateRootCa()
	check(t, err)
	a.issuer, a.issuerKey, err = ca.GenerateFulcioIntermediate(rootCertificate, rootKey)
	check(t, err)
	logKey, err := x509.MarshalPKIXPublicKey(a.logKey.Public())
	check(t, err)
	a.logID = sha256.Sum256(logKey)

	since := time.Now().Add(-time.Hour)
	authority := &root.FulcioCertificateAuthority{Root: rootCertificate, Intermediates: []*x509.Certificate{a.issuer}, ValidityPeriodStart: since}
	log := &root.TransparencyLog{ID: a.logID[:], PublicKey: a.logKey.Public(), HashFunc: crypto.SHA256, ValidityPeriodStart: since}
	trusted, err := root.NewTrustedRoot(root.TrustedRootMediaType01, []root.CertificateAuthority{authority},
		map[string]*root.TransparencyLog{hex.EncodeToString(a.logID[:]): log}, a.keyless.sigstore.TimestampingAuthorities(), nil)
	check(t, err)
	data, err := trusted.MarshalJSON()
	check(t, err)
	a.keyless.trustedRoot = writeFile(t, filepath.Join(t.TempDir(), "trusted_root.json"), data)
	return a
}

// Rule accepts the authority's one identity for every image.
func (a LoggedAuthority) Rule() spec.TrustRule { return a.keyless.Rule() }

// Sign attaches a signature in cosign 3's format, whose certificate has the given receipt.
func (a LoggedAuthority) Sign(t testing.TB, reference string, receipt Receipt) {
	t.Helper()
	key := newKey(t)
	payload := statement(t, reference, signaturePredicate)
	signed := sha256.Sum256(fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(statementType), statementType, len(payload), payload))
	signature, err := ecdsa.SignASN1(rand.Reader, key, signed[:])
	check(t, err)
	timestamp, err := a.keyless.sigstore.TimestampResponse(signature)
	check(t, err)
	material := new(protobundle.VerificationMaterial)
	Attach(t, reference, "", bundleLayer(t, material, a.issue(t, key, receipt), timestamp, payload, signature))
}

// issue returns a certificate in DER. The log signs the certificate as it is without the receipt (RFC 6962, 3.2).
func (a LoggedAuthority) issue(t testing.TB, key *ecdsa.PrivateKey, receipt Receipt) []byte {
	template := &x509.Certificate{
		SerialNumber:    big.NewInt(1),
		EmailAddresses:  []string{a.keyless.Email},
		NotBefore:       time.Now().Add(-time.Minute),
		NotAfter:        time.Now().Add(10 * time.Minute),
		KeyUsage:        x509.KeyUsageDigitalSignature,
		ExtKeyUsage:     []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(a.keyless.Issuer)}},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.issuer, key.Public(), a.issuerKey)
	check(t, err)
	if receipt == NoReceipt {
		return der
	}
	bare, err := x509.ParseCertificate(der)
	check(t, err)

	stamp := ct.SignedCertificateTimestamp{LogID: ct.LogID{KeyID: a.logID}, Timestamp: uint64(time.Now().UnixMilli())}
	logged, err := ct.SerializeSCTSignatureInput(stamp, ct.LogEntry{Leaf: ct.MerkleTreeLeaf{TimestampedEntry: &ct.TimestampedEntry{
		EntryType:    ct.PrecertLogEntryType,
		PrecertEntry: &ct.PreCert{IssuerKeyHash: sha256.Sum256(a.issuer.RawSubjectPublicKeyInfo), TBSCertificate: bare.RawTBSCertificate},
	}}})
	check(t, err)
	logKey := a.logKey
	if receipt == ForgedReceipt {
		logKey = newKey(t)
	}
	signature, err := tls.CreateSignature(*logKey, tls.SHA256, logged)
	check(t, err)
	stamp.Signature = ct.DigitallySigned(signature)
	list, err := x509util.MarshalSCTsIntoSCTList([]*ct.SignedCertificateTimestamp{&stamp})
	check(t, err)
	encoded, err := tls.Marshal(*list)
	check(t, err)
	value, err := asn1.Marshal(encoded)
	check(t, err)

	template.ExtraExtensions = append(template.ExtraExtensions, pkix.Extension{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11129, 2, 4, 2}, Value: value})
	der, err = x509.CreateCertificate(rand.Reader, template, a.issuer, key.Public(), a.issuerKey)
	check(t, err)
	return der
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return key
}
