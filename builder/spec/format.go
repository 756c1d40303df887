package spec

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// maxFileSize bounds a spec, a lock or a list of images.
const maxFileSize = 16 << 20

// versioned is the layout of a file that states its format.
type versioned interface{ formatVersion() input.Scalar }

// decodeFile decodes a spec or a lock, which kind says it is. It fails if there are no keys to go on with.
func decodeFile[T versioned](file input.File, kind string, problems *input.Problems) (keys T, ok bool) {
	doc, ok := onlyDocument(file, kind, problems)
	if !ok {
		return keys, false
	}
	written, err := input.Decode[T](doc)
	if err != nil {
		problems.AddProblem(err)
		return keys, false
	}
	// A newer format has keys that are no mistakes.
	if stated := written.Peek().formatVersion().In(file); stated.Value != "" {
		number, err := strconv.ParseFloat(stated.Value, 64)
		if err == nil && number > version {
			problems.Addf(stated.At, "the %s has format version %.50s, and this prebake reads up to version %d: %w", kind, stated.Value, version, ErrNewerFormat)
			return keys, false
		}
		if number != version {
			problems.Addf(stated.At, "version must be %d, not %.50q", version, stated.Value)
		}
	}
	before := problems.Count()
	checkBlanks(file, doc.Root, problems)
	hasBlanks := problems.Count() > before
	keys, _ = written.Open(file, "the "+kind, problems)
	return keys, !hasBlanks
}

// checkBlanks refuses each key or list entry that has no value. That is what an unset variable leaves in a generated
// file, and to take it for absent would drop a rule, an include or a choice of image in silence.
func checkBlanks(file input.File, node *yaml.Node, problems *input.Problems) {
	for i, child := range node.Content {
		isBlank := child.Kind == yaml.ScalarNode && (child.ShortTag() == "!!null" || strings.TrimSpace(child.Value) == "")
		switch {
		case !isBlank:
			checkBlanks(file, child, problems)
		case node.Kind == yaml.SequenceNode:
			problems.Addf(file.At(child.Line), "this entry of the list is blank: fill it in, or remove it")
		case node.Kind == yaml.MappingNode && i%2 == 1:
			key := node.Content[i-1]
			problems.Addf(file.At(key.Line), "%.100q has no value: give it one, or remove the key", key.Value)
		}
	}
}

func onlyDocument(file input.File, kind string, problems *input.Problems) (input.Document, bool) {
	var first input.Document
	for doc, err := range new(input.Parser).Documents(file) {
		if err != nil {
			problems.AddProblem(err)
			return input.Document{}, false
		}
		if first.Root != nil {
			problems.Addf(file.At(doc.Root.Line), "a second YAML document starts here, but a %s has one", kind)
			break
		}
		first = doc
	}
	if first.Root == nil {
		problems.Addf(file.At(0), `the %s is empty: it should start with "version: %d"`, kind, version)
	}
	return first, first.Root != nil
}

func marshal[T any](comment string, v T) ([]byte, error) {
	buf := bytes.NewBufferString(comment)
	encoder := yaml.NewEncoder(buf)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(v), encoder.Close())
	return buf.Bytes(), err
}
