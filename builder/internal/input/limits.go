package input

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on YAML and JSON. docs/reference/formats.md states them.
const (
	// MaxValues bounds the entries and list members of one document, all of which are in memory at once.
	MaxValues = 1_000_000
	// MaxManifestSize bounds a YAML file of manifests, and one object of a JSON file.
	MaxManifestSize = 128 << 20
	// maxManifestValues replaces MaxValues for manifests in YAML, where kubectl prints a whole cluster as one document.
	maxManifestValues = 10_000_000
	// MaxDepth bounds the nesting of one document, with its aliases followed.
	MaxDepth = 200
	// MaxAliasedSize bounds the bytes that aliases stand for. Each node counts as nodeSize and its text.
	MaxAliasedSize = 16 << 20

	nodeSize = 32
)

// ErrLimit marks a document that is past one of the limits.
var ErrLimit = errors.New("over the limit")

var (
	errTooDeep    = fmt.Errorf("this document is nested %w of %d levels, or an alias in it stands for itself", ErrLimit, MaxDepth)
	errTooAliased = fmt.Errorf("YAML aliases stand for text %w of %d MiB: write the values out", ErrLimit, MaxAliasedSize>>20)
)

func errTooManyValues(limit int) error {
	return fmt.Errorf("this document is %w of %d values: split it, or use `kubectl get -o json`", ErrLimit, limit)
}

// countValues counts the characters that can start a value in YAML. It runs before the parser,
// which offers no limit of its own and would allocate every value first.
func countValues(text string) int {
	count := 0
	for _, mark := range []string{",", "[", "{", ": ", ":\n", ":\t", "- ", "-\n", "-\t", "? ", "?\n", "?\t"} {
		count += strings.Count(text, mark)
	}
	return count
}

// checkShape walks a document with its aliases followed, as its readers will, and stops at the first limit that is exceeded.
func (p *Parser) checkShape(root *yaml.Node) error {
	return p.measure(root, 1, false)
}

func (p *Parser) measure(n *yaml.Node, depth int, inAlias bool) error {
	if depth > MaxDepth {
		return errTooDeep
	}
	if inAlias {
		p.aliased += nodeSize + len(n.Value)
		if p.aliased > MaxAliasedSize {
			return errTooAliased
		}
	}
	if n.Kind == yaml.AliasNode {
		return p.measure(n.Alias, depth, true)
	}
	for _, child := range n.Content {
		if err := p.measure(child, depth+1, inAlias); err != nil {
			return err
		}
	}
	return nil
}
