package image

import (
	"net"
	"regexp"
	"strings"
)

// ECRHost is an ECR registry.
type ECRHost struct {
	// Account is empty for ECR Public.
	Account string
	// Region is where to ask for a token.
	Region                  string
	Public, FIPS, DualStack bool
}

// No region has a digit before its last part. That keeps out "ACCOUNT.dkr.ecr.s3-us-west-2.amazonaws.com",
// which is an S3 bucket that anyone may own.
var privateHost = regexp.MustCompile(`^(\d{12})\.dkr([.-])ecr(-fips)?\.([a-z]{2,4}(?:-[a-z]+){1,2}-\d{1,2})\.([a-z0-9.-]+)$`)

// ParseECRHost reports whether host, with or without a port, belongs to ECR. Only such a host may be sent a token.
func ParseECRHost(host string) (ECRHost, bool) {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.ToLower(host)
	switch host {
	case "public.ecr.aws":
		return ECRHost{Region: "us-east-1", Public: true}, true
	case "ecr-public.aws.com":
		return ECRHost{Region: "us-east-1", Public: true, DualStack: true}, true
	}
	m := privateHost.FindStringSubmatch(host)
	if m == nil {
		return ECRHost{}, false
	}
	h := ECRHost{Account: m[1], DualStack: m[2] == "-", FIPS: m[3] != "", Region: m[4]}
	suffix, dualStackSuffix := suffixes(h.Region)
	if h.DualStack {
		suffix = dualStackSuffix
	}
	if m[5] != suffix {
		return ECRHost{}, false
	}
	return h, true
}

// suffixes returns the DNS suffixes of a region's partition. dualStack is empty where none is known.
func suffixes(region string) (plain, dualStack string) {
	for prefix, suffix := range map[string]string{
		"us-iso-":  "c2s.ic.gov",
		"us-isob-": "sc2s.sgov.gov",
		"eu-isoe-": "cloud.adc-e.uk",
		"us-isof-": "csp.hci.ic.gov",
		"eusc-":    "amazonaws.eu",
	} {
		if strings.HasPrefix(region, prefix) {
			return suffix, ""
		}
	}
	if strings.HasPrefix(region, "cn-") {
		return "amazonaws.com.cn", "on.amazonwebservices.com.cn"
	}
	return "amazonaws.com", "on.aws"
}
