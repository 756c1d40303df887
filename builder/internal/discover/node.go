package discover

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// node is a YAML value with its alias followed. The zero node stands for an absent value and for null,
// and every method works on it.
type node struct{ raw *yaml.Node }

func wrap(n *yaml.Node) node {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if input.IsNull(n) {
		return node{}
	}
	return node{n}
}

func (n node) exists() bool { return n.raw != nil }

func (n node) is(kind yaml.Kind) bool { return n.exists() && n.raw.Kind == kind }

func (n node) line() int {
	if !n.exists() {
		return 0
	}
	return n.raw.Line
}

// text returns the value of a scalar, and "" for any other node.
func (n node) text() string {
	if !n.is(yaml.ScalarNode) {
		return ""
	}
	return strings.TrimSpace(n.raw.Value)
}

// isTemplate reports whether n is "{{ … }}" without quotes, which YAML takes for a mapping whose key is a mapping.
func (n node) isTemplate() bool {
	return n.is(yaml.MappingNode) && len(n.raw.Content) > 0 && n.raw.Content[0].Kind == yaml.MappingNode
}

// items returns the members of a list. Anything else is a list of one.
func (n node) items() []node {
	if !n.exists() {
		return nil
	}
	if !n.is(yaml.SequenceNode) {
		return []node{n}
	}
	var items []node
	for _, raw := range n.raw.Content {
		if item := wrap(raw); item.exists() {
			items = append(items, item)
		}
	}
	return items
}

type entry struct {
	key   string
	value node
}

// entries returns a mapping's own entries, and then the entries that "<<" merges into it.
func (n node) entries() []entry {
	own, merged := n.ownEntries()
	if len(merged) == 0 {
		return own
	}
	taken := map[string]bool{}
	for _, e := range own {
		taken[e.key] = true
	}
	for _, mapping := range merged {
		for _, e := range mapping.entries() {
			if !taken[e.key] {
				taken[e.key] = true
				own = append(own, e)
			}
		}
	}
	return own
}

func (n node) ownEntries() (own []entry, merged []node) {
	if !n.is(yaml.MappingNode) {
		return nil, nil
	}
	for i := 0; i+1 < len(n.raw.Content); i += 2 {
		key := n.raw.Content[i]
		value := wrap(n.raw.Content[i+1])
		if key.Tag == "!!merge" {
			merged = append(merged, value.items()...)
		} else {
			own = append(own, entry{key: wrap(key).text(), value: value})
		}
	}
	return own, merged
}

// get follows a path of keys. If a key appears twice, the last value is used, as kubectl does.
func (n node) get(path ...string) node {
	for _, key := range path {
		n = n.child(key)
	}
	return n
}

// child allocates nothing unless the mapping has a merge key. It is called many times for every pod of a cluster.
func (n node) child(key string) node {
	if !n.is(yaml.MappingNode) {
		return node{}
	}
	hasMerge := false
	for i := len(n.raw.Content) - 2; i >= 0; i -= 2 {
		written := n.raw.Content[i]
		hasMerge = hasMerge || written.Tag == "!!merge"
		if strings.TrimSpace(cmp.Or(written.Alias, written).Value) == key {
			return wrap(n.raw.Content[i+1])
		}
	}
	if hasMerge {
		for _, e := range n.entries() {
			if e.key == key {
				return e.value
			}
		}
	}
	return node{}
}
