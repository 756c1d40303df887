package discover

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// part is a setting and what its key says.
type part struct {
	setting
	meaning
}

// parts are the settings that make one name, such as a repository and a tag.
type parts map[role]part

// sharedParts are a registry and a tag that have no subject, and so serve every image beside or beneath them.
type sharedParts struct {
	registry string
	tag      string
}

// scanSettings finds the images that settings name, alone or together. It returns what they share with those beneath.
func (s *scanner) scanSettings(settings []setting, at scope) sharedParts {
	var names []parts
	latest := map[string]parts{}
	for _, next := range settings {
		if next.value == "" {
			continue
		}
		p := part{setting: next, meaning: meaningOf(next.key, at.key)}
		switch {
		case isUnrendered(p):
			s.skipUnrendered(p, at)
		case isText(p.value):
			s.scanText(next, at)
		case len(p.value) > image.MaxNameLength:
		case p.role == noRole:
			s.scanWhole(p, at)
		default:
			// A role that comes again starts the next name, as in a text with several images.
			if _, taken := latest[p.subject][p.role]; taken || latest[p.subject] == nil {
				latest[p.subject] = parts{}
				names = append(names, latest[p.subject])
			}
			latest[p.subject][p.role] = p
		}
	}
	shared := sharedParts{
		registry: cmp.Or(latest[""][registryRole].value, at.shared.registry),
		tag:      cmp.Or(latest[""][tagRole].value, at.shared.tag),
	}
	for _, name := range names {
		s.scanParts(name, shared, at)
	}
	return shared
}

func isUnrendered(p part) bool {
	isOneValue := !strings.ContainsAny(templateAction.ReplaceAllString(p.value, ""), "\n ,")
	return p.role == imageRole && hasVariable(p.value) && isOneValue && !shellDefault.MatchString(p.value)
}

func (s *scanner) skipUnrendered(p part, at scope) {
	// A template in a string is for the program that reads it.
	if at.embedding == 0 && !at.inPolicy {
		s.skip(Skip{Origin: at.origin(p.line), Reason: Template})
	}
}

// scanWhole takes a value that is an image's name with its tag or digest, and reports whether it has that form.
func (s *scanner) scanWhole(p part, at scope) bool {
	if !strings.ContainsAny(p.value, ":@") {
		return false
	}
	f, ok := formOf(p.value)
	if !ok || !f.isWhole() {
		return false
	}
	if !f.isSomethingElse() && f.isImage(p.hint) {
		s.take(f, p, at)
	}
	return true
}

func (s *scanner) take(f form, p part, at scope) {
	origin := at.origin(p.line)
	if at.inPattern {
		s.skip(Skip{Origin: origin, Reason: Pattern, Detail: f.written})
		return
	}
	s.mention(Image{Origin: origin, Name: f.name.String(), Kind: at.kind, Key: cmp.Or(p.key, at.key)})
}

// scanParts puts one name together.
func (s *scanner) scanParts(name parts, shared sharedParts, at scope) {
	// A key such as "version" or "registry" may hold a whole image all the same.
	for _, role := range []role{registryRole, tagRole, versionRole, digestRole} {
		if p := name[role]; strings.Contains(p.value, "/") && s.scanWhole(p, at) {
			delete(name, role)
		}
	}
	main, ok := name.main()
	if !ok {
		return
	}
	main.value = name.join(main, shared)
	f, ok := formOf(main.value)
	if !ok || f.isSomethingElse() {
		return
	}
	keyHint := name.hint(main, f)
	if f.isWhole() {
		if f.isImage(keyHint) {
			s.take(f, main, at)
		}
		return
	}
	if keyHint != saysImage || at.inPattern {
		return
	}
	// With no tag, an "image" means :latest, but a repository or a base waits for a tag that a program adds.
	meansLatest := main.role == imageRole && !main.isBase
	isDistinctive := f.hasSlash || f.isUtility()
	if meansLatest && isDistinctive {
		s.take(f, main, at)
	} else if f.hasSlash {
		s.skip(Skip{Origin: at.origin(main.line), Reason: NoTag, Detail: f.written})
	}
}

// hint returns how strongly the parts together say that they are an image.
func (name parts) hint(main part, f form) hint {
	// Under "image" or "sidecar", a name or a repository is that of the image.
	if main.hint >= likelyImage {
		return saysImage
	}
	// Charts and modules have a repository and a version. Images have a tag.
	if name[tagRole].value != "" && f.hasSlash {
		return likelyImage
	}
	return main.hint
}

// main returns the part that says which image it is.
func (name parts) main() (part, bool) {
	for _, role := range []role{imageRole, nameRole, repositoryRole} {
		p, ok := name[role]
		isSwitch := p.value == "true" || p.value == "false"
		if ok && !isSwitch {
			return p, true
		}
	}
	return part{}, false
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// join returns the name that the parts make with main.
func (name parts) join(main part, shared sharedParts) string {
	joined := main.value
	if main.role != repositoryRole {
		joined = prefixed(name[repositoryRole].value, joined)
	}
	joined = prefixed(cmp.Or(name[registryRole].value, shared.registry), joined)

	suffixes := []string{cmp.Or(name[tagRole].value, name[versionRole].value, shared.tag), name[digestRole].value}
	for _, suffix := range suffixes {
		f, ok := formOf(joined)
		switch {
		case !ok || suffix == "" || f.name.Digest != "":
		case hexDigest.MatchString(suffix):
			joined += "@sha256:" + suffix
		case strings.HasPrefix(strings.TrimPrefix(suffix, "@"), "sha256:"):
			joined += "@" + strings.TrimPrefix(suffix, "@")
		case f.tag == "":
			joined += ":" + strings.TrimPrefix(suffix, ":")
		}
	}
	return joined
}

// prefixed puts a registry or a repository before a name, unless that has a host, or starts with it already.
func prefixed(prefix, name string) string {
	prefix = strings.TrimSuffix(prefix, "/")
	first, _, hasSlash := strings.Cut(name, "/")
	hasHost := hasSlash && isHost(first)
	if prefix == "" || hasHost || strings.HasPrefix(name, prefix+"/") {
		return name
	}
	if _, ok := formOf(prefix + "/" + name); !ok {
		return name // a URL, or a setting that only happens to be called "registry"
	}
	return prefix + "/" + name
}
