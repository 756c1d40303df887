package spec

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

type draftRegistry struct {
	Registry
	at        place
	mirrorsAt []place
}

var roleARN = regexp.MustCompile(`^arn:aws[a-z-]*:iam::\d{12}:role/\S+$`)

func (d *draft) checkRegistries() []Registry {
	merged := map[string]draftRegistry{}
	for _, r := range d.registries {
		host, prefix, err := image.ParseRegistry(r.Host)
		switch {
		case err != nil:
			d.fail(r.at, err)
			continue
		case prefix != "":
			d.failf(r.at, "registry %q has a path: settings are for a whole host, so write %q", r.Host, host)
			continue
		}
		r.Host, r.Mirrors = host, d.checkMirrors(r)
		if first, again := merged[host]; again {
			if r.at.file != "" {
				d.failf(r.at, "registry %q is listed before%s: keep one entry", host, first.at.aside())
			}
			r = draftRegistry{Registry: overlay(first.Registry, r.Registry), at: first.at}
		}
		merged[host] = r
	}
	var registries []Registry
	for _, host := range slices.Sorted(maps.Keys(merged)) {
		d.checkSettings(merged[host])
		registries = append(registries, merged[host].Registry)
	}
	return registries
}

func (d *draft) checkMirrors(r draftRegistry) []string {
	var mirrors []string
	for i, typed := range r.Mirrors {
		host, prefix, err := image.ParseRegistry(typed)
		if err != nil {
			d.failf(cmp.Or(nth(r.mirrorsAt, i), r.at), "mirror: %w", err)
			continue
		}
		mirrors = append(mirrors, strings.TrimSuffix(host+"/"+prefix, "/"))
	}
	return mirrors
}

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

func (d *draft) checkSettings(r draftRegistry) {
	fail := func(why string) { d.failf(r.at, "registry %q: %s", r.Host, why) }
	if (r.CertFile == "") != (r.KeyFile == "") {
		fail("cert_file and key_file go together")
	}
	if r.PlainHTTP && r.CertFile+r.CAFile != "" {
		fail("plain_http leaves no use for certificates: drop one or the other")
	}
	// The URL may hold a password, so it is not shown.
	if u, err := url.Parse(r.Proxy); r.Proxy != "" && (err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme)) {
		fail("proxy must be a URL such as http://proxy.example.com:3128")
	}
	if _, isECR := image.ParseECRHost(r.Host); !isECR && r.AWSProfile+r.AWSRoleARN != "" {
		fail("aws_profile and aws_role_arn are only for ECR, and this is not an ECR host")
	}
	if r.AWSRoleARN != "" && !roleARN.MatchString(r.AWSRoleARN) {
		fail("aws_role_arn must be of the form arn:aws:iam::ACCOUNT:role/NAME")
	}
	if r.AWSExternalID != "" && r.AWSRoleARN == "" {
		fail("aws_external_id needs aws_role_arn")
	}
}
