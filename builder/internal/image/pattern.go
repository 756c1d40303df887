package image

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Pattern matches repositories, written in full. "*" stands for any text without a slash, and "**" for any text.
type Pattern struct {
	text   string
	regexp *regexp.Regexp
}

const maxPatternLength = 512

var patternShape = regexp.MustCompile(`^[A-Za-z0-9*.:\[\]-]+(/[a-z0-9*._-]+)*$`)

// ParsePattern reads a pattern. It refuses one that could match nothing, since its images
// would then fall to a later rule without a word.
func ParsePattern(text string) (Pattern, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxPatternLength || !patternShape.MatchString(text) {
		return Pattern{}, fmt.Errorf("pattern %.300q is not of the form HOST/REPOSITORY, such as registry.k8s.io/**: "+
			"write it in lower case, with no scheme, tag or digest", text)
	}
	host, path, hasPath := strings.Cut(text, "/")
	host = strings.ToLower(host)
	if host == "index.docker.io" {
		host = "docker.io"
	}
	namesHost := host == "localhost" || strings.ContainsAny(host, ".:*")
	if !namesHost {
		return Pattern{}, fmt.Errorf("pattern %q names no registry: write it in full, such as docker.io/library/nginx", text)
	}
	if !hasPath && !strings.HasSuffix(host, "**") {
		return Pattern{}, fmt.Errorf("pattern %q names no repository: write HOST/** for all of a registry, or ** for every image", text)
	}
	officialImage := host == "docker.io" && !strings.Contains(path, "/") && !strings.Contains(path, "**")
	if officialImage {
		path = "library/" + path
	}
	text = host
	if hasPath {
		text += "/" + path
	}
	expression := strings.NewReplacer(`\*\*`, `.*`, `\*`, `[^/]*`).Replace(regexp.QuoteMeta(text))
	// Host names are the same in any case, and an image's name may write them in any.
	return Pattern{text: text, regexp: regexp.MustCompile(`(?i)^` + expression + `$`)}, nil
}

// Matches reports whether the pattern matches all of repository.
func (p Pattern) Matches(repository string) bool { return p.regexp.MatchString(repository) }

// String returns the pattern in full.
func (p Pattern) String() string { return p.text }

// Patterns is a list of patterns, such as a spec's ignore key holds.
type Patterns []Pattern

// ParsePatterns parses each of texts. The error lists every invalid pattern.
func ParsePatterns(texts []string) (Patterns, error) {
	var patterns Patterns
	var errs []error
	for _, text := range texts {
		if pattern, err := ParsePattern(text); err != nil {
			errs = append(errs, err)
		} else {
			patterns = append(patterns, pattern)
		}
	}
	return patterns, errors.Join(errs...)
}

// MatchImage reports whether any pattern matches the repository of the named image.
func (ps Patterns) MatchImage(name string) bool {
	if len(ps) == 0 {
		return false
	}
	source, err := ParseName(name)
	return err == nil && slices.ContainsFunc(ps, func(p Pattern) bool { return p.Matches(source.Repository) })
}

// Cover reports whether the patterns together match every repository that other matches.
func (ps Patterns) Cover(other Pattern) bool {
	slashes := 0
	for _, p := range ps {
		slashes = max(slashes, strings.Count(p.text, "/"))
	}
	// No pattern holds a "~", so only a wildcard can match one. Each "**" is tried with ever more path segments,
	// up to more than any of the patterns spells out.
	for segments := 1; segments <= slashes+2; segments++ {
		sample := strings.NewReplacer("**", strings.Repeat("/~", segments)[1:], "*", "~").Replace(other.text)
		isRepository := strings.Contains(sample, "/")
		if isRepository && !slices.ContainsFunc(ps, func(p Pattern) bool { return p.Matches(sample) }) {
			return false
		}
	}
	return true
}
