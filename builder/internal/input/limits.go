package input

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits on YAML. docs/formats.md states them.
const (
	// MaxValues bounds the entries and list members of one document, all of which are in memory at once.
	MaxValues = 1_000_000
	// MaxDepth bounds the nesting of one document, with its aliases followed.
	MaxDepth = 200
	// MaxAliasedSize bounds the bytes that aliases stand for. Each node counts as nodeSize and its text.
	MaxAliasedSize = 16 << 20

	nodeSize = 32
)

// ErrLimit marks a document that is past one of the limits.
var ErrLimit = errors.New("over the limit")

var (
	errTooManyValues = fmt.Errorf("this document is %w of %d values: split it", ErrLimit, MaxValues)
	errTooDeep       = fmt.Errorf("this document is nested %w of %d levels, or an alias in it stands for itself", ErrLimit, MaxDepth)
	errTooAliased    = fmt.Errorf("YAML aliases stand for text %w of %d MiB: write the values out", ErrLimit, MaxAliasedSize>>20)
)

// checkValueCount counts the marks that can start a value, as the parser would spend the memory before it could be asked.
func checkValueCount(text string) error {
	count := 0
	for _, mark := range []string{",", "[", "{", ": ", ":\n", ":\t", "- ", "-\n", "-\t", "? ", "?\n", "?\t"} {
		count += strings.Count(text, mark)
	}
	if count > MaxValues {
		return errTooManyValues
	}
	return nil
}

// checkShape walks a document as its readers will, and gives up at the first limit.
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
