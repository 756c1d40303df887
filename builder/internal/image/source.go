package image

import (
	_ "crypto/sha256" // go-digest knows only the algorithms that are linked in
	_ "crypto/sha512"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// Source is an image in a registry, or a local file or folder with images.
type Source struct {
	// Repository is the full name without tag and digest. It is empty for a local source.
	Repository string
	// A registry source has a Tag, a Digest or both.
	Tag    string
	Digest digest.Digest

	// Transport is "oci", "oci-archive" or "docker-archive", or empty for a plain path. Reading goes by content.
	Transport string
	Path      string
	// Select is the name, tag or digest of one image at Path. Empty means all.
	Select string
}

var (
	transported = regexp.MustCompile(`^(oci|oci-archive|docker-archive):((?:[A-Za-z]:[\\/])?[^:]*)(?::(.*))?$`)
	plainPath   = regexp.MustCompile(`^(\.{1,2}[\\/]|/|[A-Za-z]:[\\/]|[^:@]+\.(tar|tgz|tar\.gz|tar\.zst|tar\.xz|tar\.bz2)$)`)
	// userinfo matches an "@" before a path, or after "USER:PASSWORD". A name has one only before its digest.
	userinfo = regexp.MustCompile(`@.*/|^(\w+://)?[^/]*:[^@]*@`)
	// lastDigest matches a digest at the end of a name, however wrong it is, and noDigest a name with a port that ends in "@".
	lastDigest = regexp.MustCompile(`@(sha\d[^@/]*|[0-9a-fA-F]{32,})$`)
	noDigest   = regexp.MustCompile(`^[^/@:]+:\d+/[^@]+@$`)
)

// ParseSource reads a source. It touches neither the network nor the disk.
func ParseSource(s string) (Source, error) {
	s = strings.TrimSpace(s)
	if !IsLocal(s) {
		return ParseName(strings.TrimPrefix(s, "docker://"))
	}
	match := transported.FindStringSubmatch(s)
	if match == nil {
		return Source{Path: s}, nil
	}
	source := Source{Transport: match[1], Path: match[2], Select: match[3]}
	if source.Path == "" {
		return Source{}, fmt.Errorf("image %q names no file", s)
	}
	return source, nil
}

// IsLocal reports whether s has the form of a file or folder.
func IsLocal(s string) bool {
	if strings.HasPrefix(s, "oci://") {
		return false // a Helm chart's URL
	}
	return transported.MatchString(s) || plainPath.MatchString(s)
}

// MaxNameLength is above the longest name: a host, a path, a tag and a SHA-512 digest.
const MaxNameLength = 1024

// ParseName reads the name of an image, and completes it as containerd does.
func ParseName(s string) (Source, error) {
	if len(s) > MaxNameLength {
		return Source{}, fmt.Errorf("an image name of %d bytes is over the limit of %d", len(s), MaxNameLength)
	}
	named, err := reference.ParseNormalizedNamed(s)
	if err != nil {
		return Source{}, badName(s, err)
	}
	if digest.Digest(s).Validate() == nil {
		return Source{}, fmt.Errorf("image %q is only a digest: write it as REPOSITORY@%s", s, s)
	}
	src := Source{Repository: named.Name()}
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok {
		src.Tag = tagged.Tag()
	}
	if digested, ok := named.(reference.Digested); ok {
		src.Digest = digested.Digest()
	}
	return src, nil
}

// HidePassword returns what was typed for a name, with "***" for any user and password in it.
func HidePassword(s string) string {
	bare := lastDigest.ReplaceAllString(s, "")
	if !userinfo.MatchString(bare) || noDigest.MatchString(s) {
		return s
	}
	return "***" + s[strings.LastIndex(bare, "@"):]
}

func badName(s string, cause error) error {
	hidden := HidePassword(s)
	switch {
	case s == "":
		return errors.New("an image name is empty")
	case hidden != s:
		return fmt.Errorf("image %q has a password in its name: remove it, and log in with `docker login`", hidden)
	case strings.Contains(s, "://"):
		_, rest, _ := strings.Cut(s, "://")
		return fmt.Errorf("image %.300q is a URL: write it as %.300q", s, rest)
	case strings.ContainsAny(s, "${"):
		return fmt.Errorf("image %.300q holds a variable that was not filled in", s)
	case strings.Contains(s, "@") && !strings.Contains(s, "@sha"):
		return fmt.Errorf("image %.300q has no digest after its @: write REPOSITORY@sha256:HEX", s)
	}
	return fmt.Errorf("image %.300q is not of the form [HOST/]REPOSITORY[:TAG][@DIGEST]: %w", s, cause)
}

// Local reports whether s is a file or folder.
func (s Source) Local() bool { return s.Repository == "" }

// Host returns the registry of a source that is not local.
func (s Source) Host() string {
	host, _, _ := strings.Cut(s.Repository, "/")
	return host
}

// RepositoryPath returns Repository without its host.
func (s Source) RepositoryPath() string {
	_, path, _ := strings.Cut(s.Repository, "/")
	return path
}

// Tagged returns "repository:tag", or "" if s has no tag.
func (s Source) Tagged() string {
	if s.Tag == "" {
		return ""
	}
	return s.Repository + ":" + s.Tag
}

// String returns s in full, in a form that [ParseSource] reads.
func (s Source) String() string {
	switch {
	case !s.Local():
		return s.Repository + after(":", s.Tag) + after("@", s.Digest.String())
	case s.Transport != "":
		return s.Transport + ":" + s.Path + after(":", s.Select)
	case plainPath.MatchString(s.Path):
		return s.Path
	}
	return "./" + s.Path
}

// Origin is like String, but names no folder of this machine.
func (s Source) Origin() string {
	if s.Local() {
		s.Path = filepath.Base(s.Path)
	}
	return s.String()
}

func after(separator, s string) string {
	if s == "" {
		return ""
	}
	return separator + s
}

// ParseRegistry reads "HOST[/PREFIX]". It lets pass the "https://" and the final slash of a pasted URL.
func ParseRegistry(s string) (host, prefix string, err error) {
	s = strings.TrimSpace(s)
	switch {
	case s == "":
		return "", "", errors.New(`a registry has no "host"`)
	case strings.Contains(s, "@"):
		return "", "", fmt.Errorf("registry %q has a user or a digest in its name: write HOST[/PREFIX], and log in with `docker login`", "***"+s[strings.LastIndex(s, "@"):])
	case strings.HasPrefix(s, "http://"):
		return "", "", fmt.Errorf("registry %q is a URL: leave out \"http://\", and allow plain HTTP for that host with plain_http", s)
	}
	host, prefix, _ = strings.Cut(strings.TrimRight(strings.TrimPrefix(s, "https://"), "/"), "/")
	host = strings.ToLower(host)
	if host == "index.docker.io" {
		host = "docker.io"
	}
	probe, err := ParseName(host + after("/", prefix) + "/a/b")
	if err != nil || probe.Host() != host {
		return "", "", fmt.Errorf("registry %.300q is not of the form HOST[:PORT][/PREFIX], with a dot or a port in HOST", s)
	}
	return host, prefix, nil
}
