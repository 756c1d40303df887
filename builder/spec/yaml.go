package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// reader takes values from the YAML of one file, and notes each mistake with its line.
type reader struct {
	*problems
	file string
}

func (r reader) at(n *yaml.Node) place { return place{r.file, n.Line} }

var yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// documents returns the documents of text that are not empty, up to the first that is not YAML.
func (r reader) documents(text string) (docs []*yaml.Node, ok bool) {
	// YAML would take a line of "// comment" before JSON for the start of a key, and the rest for its value.
	if bare := slashComment.ReplaceAllString(text, ""); json.Valid([]byte(bare)) {
		text = jsonEscape.ReplaceAllStringFunc(bare, escapeForYAML)
	}
	dec := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		err := dec.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return docs, true
		} else if err != nil {
			r.syntaxError(text, err)
			return docs, false
		}
		if len(doc.Content) > 0 && !isNull(doc.Content[0]) {
			docs = append(docs, doc.Content[0])
		}
	}
}

var (
	jsonEscape   = regexp.MustCompile(`\\(u[dD][89a-fA-F]..|.)`)
	slashComment = regexp.MustCompile(`(?m)^[ \t]*//.*`)
)

// escapeForYAML replaces the two escapes of JSON that the YAML parser refuses. No name has half a surrogate pair.
func escapeForYAML(escape string) string {
	switch {
	case escape == `\/`:
		return "/"
	case len(escape) == len(`\ud800`):
		return "\ufffd"
	}
	return escape
}

func (r reader) syntaxError(text string, err error) {
	at, hint := place{file: r.file}, ""
	if m := yamlError.FindStringSubmatch(err.Error()); m != nil {
		at.line, _ = strconv.Atoi(m[1]) // no number gives 0, which is no line
	}
	lines := strings.Split(text, "\n")
	for _, line := range lines[min(max(at.line-1, 0), len(lines)):min(at.line+1, len(lines))] {
		if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			hint = ": indent with spaces, not tabs"
		} else if strings.HasPrefix(line, "```") {
			hint = ": remove the Markdown fence (```) around it"
		} else if strings.Contains(line, "{{") {
			hint = ": render the template first, as with `helm template`"
		}
	}
	r.failf(at, "not valid YAML: %s%s", yamlError.ReplaceAllString(err.Error(), ""), hint)
}

// document returns the one document of a spec or a lock, unless it is of a newer format.
func (r reader) document(text, kind string) (*yaml.Node, bool) {
	docs, ok := r.documents(text)
	switch {
	case !ok:
		return nil, false
	case len(docs) == 0:
		r.failf(place{file: r.file}, "the %s is empty: it should start with \"version: %d\"", kind, version)
		return nil, false
	case len(docs) > 1:
		r.failf(r.at(docs[1]), "a second YAML document starts here, but a %s has one", kind)
	}
	if n := child(docs[0], "version"); n != nil {
		v, err := strconv.ParseFloat(n.Value, 64)
		if err == nil && v > version {
			r.failf(r.at(n), "the %s has format version %s, and this prebake reads up to version %d: %w", kind, n.Value, version, ErrNewerFormat)
			return nil, false
		} else if v != version {
			r.failf(r.at(n), "version must be %d, not %.50q", version, n.Value)
		}
	}
	return docs[0], true
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

type pair struct {
	key, value *yaml.Node
	// merged is whether it came through "<<", and so yields to an earlier pair.
	merged bool
}

// pairs returns the entries of a mapping: its own, then those that it merges.
func pairs(n *yaml.Node) []pair {
	var all []pair
	seen := map[*yaml.Node]bool{}
	var visit func(m *yaml.Node)
	visit = func(m *yaml.Node) {
		if m.Kind != yaml.MappingNode || seen[m] {
			return
		}
		seen[m] = true
		var merges []*yaml.Node
		for i := 0; i+1 < len(m.Content); i += 2 {
			if key, value := m.Content[i], follow(m.Content[i+1]); key.ShortTag() == "!!merge" {
				merges = append(merges, items(value)...)
			} else {
				all = append(all, pair{key, value, m != n})
			}
		}
		for _, merge := range merges {
			visit(merge)
		}
	}
	visit(n)
	return all
}

// child returns the value of key in a mapping, or nil.
func child(n *yaml.Node, key string) *yaml.Node {
	for _, p := range pairs(n) {
		if p.key.Value == key && !isNull(p.value) {
			return p.value
		}
	}
	return nil
}

// items returns the members of a list. Anything else is a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		return []*yaml.Node{n}
	}
	var all []*yaml.Node
	for _, item := range n.Content {
		if item = follow(item); !isNull(item) {
			all = append(all, item)
		}
	}
	return all
}

// fields says what to do with the value of each key. It is not called for a key without a value.
type fields map[string]func(key string, value *yaml.Node)

func (r reader) mapping(n *yaml.Node, what string, known fields) {
	keys := slices.Sorted(maps.Keys(known))
	if n.Kind != yaml.MappingNode {
		r.failf(r.at(n), "%s must be a mapping with keys such as %s", what, strings.Join(keys, ", "))
		return
	}
	first := map[string]int{}
	for _, p := range pairs(n) {
		key := p.key.Value
		take, ok := known[key]
		switch {
		case first[key] > 0 && p.merged:
		case first[key] > 0:
			r.failf(r.at(p.key), "key %q is there twice, first on line %d", key, first[key])
		case !ok:
			r.failf(r.at(p.key), "unknown key %.100q in %s: %s", key, what, suggest(key, keys, "use "+strings.Join(keys, ", ")))
		case !isNull(p.value):
			take(key, p.value)
		}
		if first[key] == 0 {
			first[key] = p.key.Line
		}
	}
}

func (r reader) text(key string, n *yaml.Node) string {
	if n.Kind != yaml.ScalarNode {
		r.failf(r.at(n), "%s must be a single value, not a list or a mapping", key)
	}
	return strings.TrimSpace(n.Value)
}

// textTo, textsTo and boolTo return fields that store a value, and where it stood if at is not nil.
func (r reader) textTo(to *string, at *place) func(string, *yaml.Node) {
	return func(key string, n *yaml.Node) {
		*to = r.text(key, n)
		if at != nil {
			*at = r.at(n)
		}
	}
}

func (r reader) textsTo(to *[]string, at *[]place) func(string, *yaml.Node) {
	return func(key string, n *yaml.Node) {
		for _, item := range items(n) {
			if value := r.text("each of "+key, item); item.Kind == yaml.ScalarNode {
				*to, *at = append(*to, value), append(*at, r.at(item))
			}
		}
	}
}

func (r reader) boolTo(set func(bool)) func(string, *yaml.Node) {
	return func(key string, n *yaml.Node) {
		switch strings.ToLower(strings.TrimSpace(n.Value)) {
		case "true", "yes", "on":
			set(true)
		case "false", "no", "off":
			set(false)
		default:
			r.failf(r.at(n), "%s must be true or false, not %.50q", key, n.Value)
		}
	}
}

func marshal[T any](comment string, v T) ([]byte, error) {
	buf := bytes.NewBufferString(comment)
	enc := yaml.NewEncoder(buf)
	enc.SetIndent(2)
	err := errors.Join(enc.Encode(v), enc.Close())
	return buf.Bytes(), err
}
