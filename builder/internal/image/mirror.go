package image

import (
	"fmt"
	"regexp"
	"strings"
)

// DefaultAPIRoot is the path at which a registry serves its API, unless a mirror's URL gives another path.
const DefaultAPIRoot = "/v2/"

// Mirror is a server that holds copies of another registry's images.
type Mirror struct {
	// Host includes the port, if there is one.
	Host string
	// APIRoot is the path of the registry API. It starts and ends with a slash.
	APIRoot string
	// Prefix goes before the path of each repository. It may be empty.
	Prefix string
	// PlainHTTP is set if the mirror was given as an http:// URL.
	PlainHTTP bool
}

// mirrorURL matches a URL that has "v2" in its path. Its groups are the scheme, the host, the path before "/v2", and the prefix.
var mirrorURL = regexp.MustCompile(`^(https?)://([^/]+)((?:/[\w~%+=,.-]+)*?)/v2(/.*)?$`)

// ParseMirror reads "HOST[/PREFIX]", or the URL of a registry API, such as "https://nexus.example.com/repository/hub/v2/".
func ParseMirror(s string) (Mirror, error) {
	s = strings.TrimSpace(s)
	parts := mirrorURL.FindStringSubmatch(s)
	if parts == nil {
		if strings.HasPrefix(s, "http://") && !strings.Contains(s, "@") {
			return Mirror{}, fmt.Errorf("the URL %.300q must end in /v2/, which is the root of the registry's API", s)
		}
		host, prefix, err := ParseRegistry(s)
		return Mirror{Host: host, APIRoot: DefaultAPIRoot, Prefix: prefix}, err
	}
	host, prefix, err := ParseRegistry(parts[2] + parts[4])
	return Mirror{Host: host, APIRoot: parts[3] + DefaultAPIRoot, Prefix: prefix, PlainHTTP: parts[1] == "http"}, err
}

// String returns the mirror in the shortest form that [ParseMirror] reads.
func (m Mirror) String() string {
	switch {
	case m.PlainHTTP:
		return "http://" + m.Host + m.APIRoot + m.Prefix
	case m.APIRoot != DefaultAPIRoot:
		return "https://" + m.Host + m.APIRoot + m.Prefix
	}
	return m.Host + after("/", m.Prefix)
}

// ParseRepository reads the name of a repository, which has no tag and no digest, and returns the name in full.
func ParseRepository(s string) (string, error) {
	s = strings.TrimSpace(s)
	parsed, err := ParseName(s)
	if err != nil {
		return "", err
	}
	if strings.Contains(s, "@") || strings.HasSuffix(s, ":"+parsed.Tag) {
		return "", fmt.Errorf("%q has a tag or a digest: write only the repository, %q", s, parsed.Repository)
	}
	return parsed.Repository, nil
}
