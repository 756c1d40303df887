package trust

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	envelope "github.com/notaryproject/notation-core-go/signature"
	"github.com/notaryproject/notation-core-go/signature/jws"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func someImage() subject {
	return subject{"example.com/app", ocispec.Descriptor{MediaType: ocispec.MediaTypeImageIndex, Digest: digest.FromString("image"), Size: 5}}
}

// authority is a root, and a certificate for code signing that it has issued.
type authority struct {
	root, leaf       *x509.Certificate
	rootKey, leafKey *ecdsa.PrivateKey
}

// newAuthority names the places of its revocation list in the leaf.
func newAuthority(t *testing.T, lists ...string) authority {
	var a authority
	a.root, a.rootKey = a.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "root"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	})
	a.leaf, a.leafKey = a.issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "release"}, KeyUsage: x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning}, CRLDistributionPoints: lists,
	})
	return a
}

func (a authority) issue(t *testing.T, template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	check(t, err)
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(time.Hour)
	if a.root == nil {
		a = authority{root: template, rootKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.rootKey)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	return certificate, key
}

func (a authority) sign(t *testing.T, scheme envelope.SigningScheme, attributes ...envelope.Attribute) signature {
	signer, err := envelope.NewLocalSigner([]*x509.Certificate{a.leaf, a.root}, a.leafKey)
	check(t, err)
	payload, err := json.Marshal(map[string]ocispec.Descriptor{"targetArtifact": someImage().target})
	check(t, err)
	data, err := jws.NewEnvelope().Sign(&envelope.SignRequest{
		Payload:                  envelope.Payload{ContentType: "application/vnd.cncf.notary.payload.v1+json", Content: payload},
		Signer:                   signer,
		SigningTime:              time.Now(),
		SigningScheme:            scheme,
		ExtendedSignedAttributes: attributes,
	})
	check(t, err)
	return signature{layer: ocispec.Descriptor{MediaType: jws.MediaTypeEnvelope}, data: data}
}

// trusted returns a strict policy, with the root in a store of that type.
func (a authority) trusted(t *testing.T, storeType, identity string) spec.Notation {
	dir := t.TempDir()
	store := filepath.Join(dir, "x509", storeType, "ours")
	check(t, os.MkdirAll(store, 0o755))
	check(t, os.WriteFile(filepath.Join(store, "root.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw}), 0o644))
	policy := filepath.Join(dir, "trustpolicy.json")
	check(t, os.WriteFile(policy, fmt.Appendf(nil, `{"version": "1.0", "trustPolicies": [{"name": "ours", "registryScopes": ["*"],
		"signatureVerification": {"level": "strict"}, "trustStores": ["%s:ours"], "trustedIdentities": [%q]}]}`, storeType, identity), 0o644))
	return spec.Notation{TrustPolicy: policy, TrustStore: dir}
}

func TestARevokedCertificateIsRefusedWhereThereIsANetwork(t *testing.T) {
	var list atomic.Pointer[[]byte]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(*list.Load()) }))
	defer server.Close()
	a := newAuthority(t, server.URL)
	publish := func(revoked ...x509.RevocationListEntry) {
		template := &x509.RevocationList{Number: big.NewInt(1), NextUpdate: time.Now().Add(time.Hour), RevokedCertificateEntries: revoked}
		der, err := x509.CreateRevocationList(rand.Reader, template, a.root, a.rootKey)
		check(t, err)
		list.Store(&der)
	}
	verify := func(revocation *Revocation) error {
		n, err := loadNotation(a.trusted(t, "ca", "*"), Options{Revocation: revocation})
		check(t, err)
		_, err = n.verify(t.Context(), someImage(), a.sign(t, envelope.SigningSchemeX509))
		return err
	}
	online := &Revocation{HTTP: server.Client()}

	publish()
	check(t, verify(online))
	publish(x509.RevocationListEntry{SerialNumber: a.leaf.SerialNumber, RevocationTime: time.Now()})
	wantRefusal(t, verify(online), "is revoked")
	wantWarningIfPermissive(t, a, online, "is revoked")
	server.Close()
	wantRefusal(t, verify(online), "revocation status is unknown")
	check(t, verify(nil))
}

func wantWarningIfPermissive(t *testing.T, a authority, revocation *Revocation, want string) {
	t.Helper()
	stated := a.trusted(t, "ca", "*")
	policy, err := os.ReadFile(stated.TrustPolicy)
	check(t, err)
	check(t, os.WriteFile(stated.TrustPolicy, []byte(strings.Replace(string(policy), "strict", "permissive", 1)), 0o644))
	var log strings.Builder
	n, err := loadNotation(stated, Options{Revocation: revocation, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	check(t, err)
	_, err = n.verify(t.Context(), someImage(), a.sign(t, envelope.SigningSchemeX509))
	check(t, err)
	if !strings.Contains(log.String(), "level=WARN") || !strings.Contains(log.String(), want) {
		t.Errorf("no warning with %q in:\n%s", want, &log)
	}
}
