package trust

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssigner "github.com/aws/aws-signer-notation-plugin/plugin"
	envelope "github.com/notaryproject/notation-core-go/signature"
	"github.com/notaryproject/notation-core-go/signature/jws"
	"github.com/notaryproject/notation-core-go/testhelper"
	notationverifier "github.com/notaryproject/notation-go/verifier"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const profiles = "arn:aws:signer:eu-west-1:111122223333:/signing-profiles/"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// signAsAWS makes the envelope that AWS Signer's service would: the plugin only passes that on.
func signAsAWS(t *testing.T, target ocispec.Descriptor, pluginName, profile string) signature {
	leaf := testhelper.GetECLeafCertificate()
	signer, err := envelope.NewLocalSigner([]*x509.Certificate{leaf.Cert, testhelper.GetECRootCertificate().Cert}, leaf.PrivateKey)
	check(t, err)
	payload, err := json.Marshal(map[string]ocispec.Descriptor{"targetArtifact": target})
	check(t, err)
	data, err := jws.NewEnvelope().Sign(&envelope.SignRequest{
		Payload:       envelope.Payload{ContentType: "application/vnd.cncf.notary.payload.v1+json", Content: payload},
		Signer:        signer,
		SigningTime:   time.Now(),
		SigningScheme: envelope.SigningSchemeX509SigningAuthority,
		ExtendedSignedAttributes: []envelope.Attribute{
			{Key: notationverifier.HeaderVerificationPlugin, Critical: true, Value: pluginName},
			{Key: awsSignerProfile, Critical: true, Value: profiles + profile + "/VERSION1"},
			{Key: "com.amazonaws.signer.signingJob", Critical: true, Value: "arn:aws:signer:eu-west-1:111122223333:/signing-jobs/1"},
		},
	})
	check(t, err)
	return signature{layer: ocispec.Descriptor{MediaType: jws.MediaTypeEnvelope}, data: data}
}

func trustInAWS(t *testing.T, profile string) spec.Notation {
	dir := t.TempDir()
	store := filepath.Join(dir, "x509", "signingAuthority", "aws-signer-ts")
	check(t, os.MkdirAll(store, 0o755))
	root := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: testhelper.GetECRootCertificate().Cert.Raw})
	check(t, os.WriteFile(filepath.Join(store, "root.crt"), root, 0o644))
	policy := filepath.Join(dir, "trustpolicy.json")
	check(t, os.WriteFile(policy, fmt.Appendf(nil, `{"version": "1.0", "trustPolicies": [{"name": "aws", "registryScopes": ["*"],
		"signatureVerification": {"level": "strict"}, "trustStores": ["signingAuthority:aws-signer-ts"], "trustedIdentities": [%q]}]}`, profiles+profile), 0o644))
	return spec.Notation{TrustPolicy: policy, TrustStore: dir}
}

// signerMock answers for AWS Signer, with no socket.
type signerMock struct {
	status int
	body   string
	hosts  []string
}

func (m *signerMock) RoundTrip(req *http.Request) (*http.Response, error) {
	m.hosts = append(m.hosts, req.URL.Host)
	return &http.Response{StatusCode: m.status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(m.body)), Request: req}, nil
}

func (m *signerMock) revocation() *Revocation {
	if m == nil {
		return nil
	}
	return &Revocation{HTTP: &http.Client{Transport: m}, AWS: func(_ context.Context, region string) (aws.Config, error) {
		return aws.Config{Region: region}, nil
	}}
}

func TestAWSSigner(t *testing.T) {
	target := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageIndex, Digest: digest.FromString("image"), Size: 5}
	answer := func(revoked string) *signerMock {
		return &signerMock{status: http.StatusOK, body: `{"revokedEntities": [` + revoked + `]}`}
	}
	for name, c := range map[string]struct {
		plugin, profile string
		service         *signerMock
		refusal         string
	}{
		"not revoked":              {awssigner.Name, "release", answer(""), ""},
		"offline":                  {awssigner.Name, "release", nil, ""},
		"revoked":                  {awssigner.Name, "release", answer(`"` + profiles + `release"`), "have been revoked"},
		"the service refuses":      {awssigner.Name, "release", &signerMock{status: http.StatusForbidden, body: "{}"}, "GetRevocationStatus"},
		"another profile, offline": {awssigner.Name, "intern", nil, "doesn't match any trusted identities"},
		"another plugin":           {"com.example.plugin", "release", nil, "runs no other"},
	} {
		t.Run(name, func(t *testing.T) {
			n, err := loadNotation(trustInAWS(t, "release"), c.service.revocation())
			check(t, err)
			signer, err := n.verify(t.Context(), subject{"example.com/app", target}, signAsAWS(t, target, c.plugin, c.profile))
			if c.service != nil && (len(c.service.hosts) != 1 || !strings.Contains(c.service.hosts[0], "eu-west-1")) {
				t.Errorf("asked %q, want one question in the profile's region", c.service.hosts)
			}
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %v, want %q", err, c.refusal)
				}
				return
			}
			check(t, err)
			if signer.Identity != profiles+"release/VERSION1" {
				t.Errorf("the signer is %+v", signer)
			}
		})
	}
}
