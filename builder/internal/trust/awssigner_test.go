package trust

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssigner "github.com/aws/aws-signer-notation-plugin/plugin"
	envelope "github.com/notaryproject/notation-core-go/signature"
	notationverifier "github.com/notaryproject/notation-go/verifier"
)

const profiles = "arn:aws:signer:eu-west-1:111122223333:/signing-profiles/"

// signAsAWS makes the envelope that AWS Signer's service would: the plugin only passes that on.
func (a authority) signAsAWS(t *testing.T, pluginName, profile string) signature {
	return a.sign(t, envelope.SigningSchemeX509SigningAuthority,
		envelope.Attribute{Key: notationverifier.HeaderVerificationPlugin, Critical: true, Value: pluginName},
		envelope.Attribute{Key: awsSignerProfile, Critical: true, Value: profiles + profile + "/VERSION1"},
		envelope.Attribute{Key: "com.amazonaws.signer.signingJob", Critical: true, Value: "arn:aws:signer:eu-west-1:111122223333:/signing-jobs/1"})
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
	a := newAuthority(t)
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
			n, err := loadNotation(a.trusted(t, "signingAuthority", profiles+"release"), Options{Revocation: c.service.revocation()})
			check(t, err)
			signer, err := n.verify(t.Context(), someImage(), a.signAsAWS(t, c.plugin, c.profile))
			if c.service != nil && (len(c.service.hosts) != 1 || !strings.Contains(c.service.hosts[0], "eu-west-1")) {
				t.Errorf("asked %q, want one question in the profile's region", c.service.hosts)
			}
			if c.refusal != "" {
				wantRefusal(t, err, c.refusal)
				return
			}
			check(t, err)
			if signer.Identity != profiles+"release/VERSION1" {
				t.Errorf("the signer is %+v", signer)
			}
		})
	}
}
