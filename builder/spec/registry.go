package spec

import (
	"cmp"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// registryKeys is one of "registries" in a spec file.
type registryKeys struct {
	Host          input.Scalar             `yaml:"host"`
	Mirrors       input.List[input.Scalar] `yaml:"mirrors"`
	PlainHTTP     input.Bool               `yaml:"plain_http"`
	CAFile        input.Scalar             `yaml:"ca_file"`
	CertFile      input.Scalar             `yaml:"cert_file"`
	KeyFile       input.Scalar             `yaml:"key_file"`
	Proxy         input.Scalar             `yaml:"proxy"`
	AWSProfile    input.Scalar             `yaml:"aws_profile"`
	AWSRoleARN    input.Scalar             `yaml:"aws_role_arn"`
	AWSExternalID input.Scalar             `yaml:"aws_external_id"`
}

// draftRegistry is a registry as it was written.
type draftRegistry struct {
	Registry
	at      input.Place
	mirrors []input.Text
}

func readRegistry(file input.File, written input.Mapping[registryKeys], problems *input.Problems) (draftRegistry, bool) {
	keys, clean := written.Open(file, "a registry", problems)
	if !clean && keys.Host.String() == "" {
		return draftRegistry{}, false
	}
	dir := filepath.Dir(file.Name)
	registry := Registry{
		Host:          keys.Host.String(),
		PlainHTTP:     keys.PlainHTTP.IsTrue(),
		CAFile:        pathFrom(dir, keys.CAFile.String()),
		CertFile:      pathFrom(dir, keys.CertFile.String()),
		KeyFile:       pathFrom(dir, keys.KeyFile.String()),
		Proxy:         keys.Proxy.String(),
		AWSProfile:    keys.AWSProfile.String(),
		AWSRoleARN:    keys.AWSRoleARN.String(),
		AWSExternalID: keys.AWSExternalID.String(),
	}
	return draftRegistry{Registry: registry, at: file.At(written.Line()), mirrors: input.TextsIn(file, keys.Mirrors)}, true
}

// registries merges the entries of each host. Files must agree, and a flag or a setting replaces what they say.
func (c checker) registries(drafts []draftRegistry) []Registry {
	entries := map[string][]draftRegistry{}
	for _, d := range drafts {
		host, prefix, err := image.ParseRegistry(d.Host)
		if err != nil {
			c.problems.Add(d.at, err)
			continue
		}
		if prefix != "" {
			c.problems.Addf(d.at, "registry %q has a path: settings are for a whole host, so write %q", d.Host, host)
			continue
		}
		d.Host = host
		d.Mirrors = c.mirrors(d.mirrors)
		if c.fitsEarlier(d, entries[host]) {
			entries[host] = append(entries[host], d)
		}
	}
	var registries []Registry
	for _, host := range slices.Sorted(maps.Keys(entries)) {
		var merged Registry
		for _, entry := range entries[host] {
			merged = overlay(merged, entry.Registry)
		}
		for _, mistake := range registryMistakes(merged) {
			c.problems.Addf(entries[host][0].at, "registry %q: %s", host, mistake)
		}
		registries = append(registries, merged)
	}
	return registries
}

func (c checker) fitsEarlier(d draftRegistry, earlier []draftRegistry) bool {
	if d.at.File == "" {
		return true
	}
	for _, other := range earlier {
		if other.at.File == d.at.File {
			c.problems.Addf(d.at, "registry %q is listed before%s: keep one entry", d.Host, other.at.Aside())
			return false
		}
		if !reflect.DeepEqual(overlay(other.Registry, d.Registry), overlay(d.Registry, other.Registry)) {
			c.problems.Addf(d.at, "registry %q is listed before%s with other settings: keep one entry", d.Host, other.at.Aside())
			return false
		}
	}
	return true
}

func (c checker) mirrors(list []input.Text) []string {
	var mirrors []string
	for _, typed := range list {
		mirror, err := image.ParseMirror(typed.Value)
		if err != nil {
			c.problems.Addf(typed.At, "mirror: %w", err)
			continue
		}
		mirrors = append(mirrors, mirror.String())
	}
	return mirrors
}

// overlay returns top, with the settings of base that it does not state.
func overlay(base, top Registry) Registry {
	if len(top.Mirrors) == 0 {
		top.Mirrors = base.Mirrors
	}
	top.PlainHTTP = top.PlainHTTP || base.PlainHTTP
	top.CAFile = cmp.Or(top.CAFile, base.CAFile)
	top.CertFile = cmp.Or(top.CertFile, base.CertFile)
	top.KeyFile = cmp.Or(top.KeyFile, base.KeyFile)
	top.Proxy = cmp.Or(top.Proxy, base.Proxy)
	top.AWSProfile = cmp.Or(top.AWSProfile, base.AWSProfile)
	top.AWSRoleARN = cmp.Or(top.AWSRoleARN, base.AWSRoleARN)
	top.AWSExternalID = cmp.Or(top.AWSExternalID, base.AWSExternalID)
	return top
}

var roleARN = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role/\S+$`)

// registryMistakes says which of a registry's settings do not go together.
func registryMistakes(r Registry) []string {
	mistakes := contentMistakes(r.CAFile, r.CertFile, r.KeyFile)
	if (r.CertFile == "") != (r.KeyFile == "") {
		mistakes = append(mistakes, "cert_file and key_file go together")
	}
	hasCertificates := r.CertFile != "" || r.CAFile != ""
	if r.PlainHTTP && hasCertificates {
		mistakes = append(mistakes, "plain_http leaves no use for certificates: drop one or the other")
	}
	if r.Proxy != "" && !isProxyURL(r.Proxy) {
		// The URL may hold a password, so it is not shown.
		mistakes = append(mistakes, "proxy must be a URL such as http://proxy.example.com:3128")
	}
	_, isECR := image.ParseECRHost(r.Host)
	hasAWSIdentity := r.AWSProfile != "" || r.AWSRoleARN != ""
	if hasAWSIdentity && !isECR {
		mistakes = append(mistakes, "aws_profile and aws_role_arn are only for ECR, and this is not an ECR host")
	}
	if r.AWSRoleARN != "" && !roleARN.MatchString(r.AWSRoleARN) {
		mistakes = append(mistakes, "aws_role_arn must be of the form arn:aws:iam::ACCOUNT:role/NAME")
	}
	if r.AWSExternalID != "" && r.AWSRoleARN == "" {
		mistakes = append(mistakes, "aws_external_id needs aws_role_arn")
	}
	return mistakes
}

func isProxyURL(s string) bool {
	u, err := url.Parse(s)
	if err != nil || u.Host == "" {
		return false
	}
	return slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme)
}
