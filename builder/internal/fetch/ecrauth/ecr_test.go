package ecrauth

import (
	"errors"
	"net/http"
	"regexp"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/retry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// recorder notes where a call would have gone, and sends nothing.
type recorder struct{ hosts []string }

func (r *recorder) Do(req *http.Request) (*http.Response, error) {
	r.hosts = append(r.hosts, req.URL.Host)
	return nil, errors.New("not sent")
}

func TestEachHostAsksItsOwnEndpoint(t *testing.T) {
	testregistry.Isolate(t)
	t.Setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
	const a = "123456789012."
	for host, want := range map[string]string{
		a + "dkr.ecr.us-west-2.amazonaws.com":                `api.ecr.us-west-2.amazonaws.com`,
		a + "DKR.ecr.us-gov-west-1.amazonaws.com:443":        `api.ecr.us-gov-west-1.amazonaws.com`,
		a + "dkr.ecr-fips.us-east-2.amazonaws.com":           `(api.)?ecr-fips.us-east-2.amazonaws.com`,
		a + "dkr-ecr.eu-west-1.on.aws":                       `ecr.eu-west-1.api.aws`,
		a + "dkr-ecr-fips.us-gov-east-1.on.aws":              `ecr-fips.us-gov-east-1.api.aws`,
		a + "dkr.ecr.cn-north-1.amazonaws.com.cn":            `api.ecr.cn-north-1.amazonaws.com.cn`,
		a + "dkr-ecr.cn-north-1.on.amazonwebservices.com.cn": `ecr.cn-north-1.api.amazonwebservices.com.cn`,
		a + "dkr.ecr.us-iso-east-1.c2s.ic.gov":               `api.ecr.us-iso-east-1.c2s.ic.gov`,
		a + "dkr.ecr.us-isob-east-1.sc2s.sgov.gov":           `api.ecr.us-isob-east-1.sc2s.sgov.gov`,
		a + "dkr.ecr.eu-isoe-west-1.cloud.adc-e.uk":          `api.ecr.eu-isoe-west-1.cloud.adc-e.uk`,
		a + "dkr.ecr.us-isof-south-1.csp.hci.ic.gov":         `api.ecr.us-isof-south-1.csp.hci.ic.gov`,
		a + "dkr.ecr.eusc-de-east-1.amazonaws.eu":            `api.ecr.eusc-de-east-1.amazonaws.eu`,
		"public.ecr.aws":     `api.ecr-public.us-east-1.amazonaws.com`,
		"ecr-public.aws.com": `ecr-public.us-east-1.api.aws`,
	} {
		parsed, ok := image.ParseECRHost(host)
		sent := &recorder{}
		tokens := Tokens{Host: parsed, Identity: Identity{AccessKeyID: "a", SecretAccessKey: "b"}, Retry: retry.Policy{Delay: 1}, httpClient: sent}
		_, err := tokens.Password(t.Context(), "")
		if !ok || len(sent.hosts) == 0 || !regexp.MustCompile("^"+want+"$").MatchString(sent.hosts[0]) {
			t.Errorf("%s: asked %v, want %s (%v)", host, sent.hosts, want, err)
		}
	}
}

func TestLookAlikes(t *testing.T) {
	for _, host := range []string{
		"123456789012.dkr.ecr.us-west-2.amazonaws.com.example.com",
		"123456789012.dkr.ecr.us-west-2.amazonaws.com.cn",
		"123456789012.dkr.ecr.us-west-2.amazonawsxcom",
		"123456789012.dkr.ecr.us-west-2.example.com",
		"123456789012.dkr.ecr.s3.amazonaws.com",
		"123456789012.dkr.ecr.s3-us-west-2.amazonaws.com",
		"123456789012.dkr.ecr.us-west-2.elb.amazonaws.com",
		"123456789012.dkr-ecr.us-iso-east-1.",
		"x123456789012.dkr.ecr.us-west-2.amazonaws.com",
		"example.com.123456789012.dkr.ecr.us-west-2.amazonaws.com",
		"123456789012.dkr.ecr.us-west-2.amazonaws.com\n",
		"public.ecr.aws.example.com",
		"notpublic.ecr.aws",
	} {
		if parsed, ok := image.ParseECRHost(host); ok {
			t.Errorf("%q passed for %+v", host, parsed)
		}
	}
}

func TestEKSHosts(t *testing.T) {
	count := 0
	for _, region := range image.EKSRegions() {
		for _, host := range image.EKSHosts(region) {
			count++
			if parsed, _ := image.ParseECRHost(host); !image.IsEKS(host) || parsed.Region != region {
				t.Errorf("%s parses as %+v", host, parsed)
			}
		}
	}
	if got := image.EKSHosts("il-central-1"); count != 46+6 || got[0] != "066635153087.dkr.ecr.il-central-1.amazonaws.com" {
		t.Errorf("got %d hosts, among them %v", count, got)
	}
	if image.IsEKS("123456789012.dkr.ecr.us-west-2.amazonaws.com") {
		t.Error("any account passes for that of EKS")
	}
}
