package input

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Document is one YAML document or JSON value of a file.
type Document struct {
	// Root is within the limits, so a walk that follows its aliases ends soon. Its lines are those of the file.
	Root *yaml.Node
	file File
	part part
}

// part is a stretch of a file.
type part struct {
	text string
	// linesBefore is how many of the file's lines end before it starts.
	linesBefore int
}

// Parser parses YAML and JSON. The limit on aliases holds for all that one parser reads.
type Parser struct {
	// SplitLists gives each item of a List, as kubectl prints it, as a document of its own, so that the size of
	// a cluster does not matter. In YAML that document is a list of one.
	SplitLists bool

	aliased int
}

// Documents returns the documents of a file that are not empty. Each error is a [Problem] in one document,
// and the others still follow.
func (p *Parser) Documents(file File) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		parts, isJSON := jsonParts(file.Text, p.SplitLists)
		if !isJSON {
			parts = yamlParts(file.Text)
		}
		if !isJSON && p.SplitLists {
			parts = splitKubectlLists(parts)
		}
		for part := range parts {
			doc := Document{file: file, part: part}
			root, err := p.parse(doc)
			if err == nil && root == nil {
				continue
			}
			doc.Root = root
			if !yield(doc, err) {
				return
			}
		}
	}
}

// parse returns nil for an empty document.
func (p *Parser) parse(doc Document) (*yaml.Node, error) {
	start := doc.file.At(doc.part.linesBefore + 1)
	if err := checkValueCount(doc.part.text); err != nil {
		return nil, Problem{At: start, Err: err}
	}
	decoder := yaml.NewDecoder(strings.NewReader(doc.part.text))
	var parsed yaml.Node
	err := decoder.Decode(&parsed)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, doc.syntaxError(err)
	}
	// The decoder stops at the end of a value, whatever follows it.
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		if err == nil {
			err = errors.New(`a second document starts with no "---" line of its own`)
		}
		return nil, doc.syntaxError(err)
	}
	if len(parsed.Content) == 0 || IsNull(parsed.Content[0]) {
		return nil, nil
	}
	root := parsed.Content[0]
	if err := p.checkShape(root); err != nil {
		return nil, Problem{At: start, Err: err}
	}
	shiftLines(root, doc.part.linesBefore)
	return root, nil
}

func shiftLines(n *yaml.Node, by int) {
	n.Line += by
	for _, child := range n.Content {
		shiftLines(child, by)
	}
}

// IsNull reports whether n is YAML's null, as the value of a key with nothing after it is.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

var libraryMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// cutLine splits a message of the YAML library, which has no field for the line. It is 0 if none is given.
func cutLine(message string) (line int, rest string) {
	match := libraryMessage.FindStringSubmatch(message)
	line, _ = strconv.Atoi(match[1])
	return line, match[2]
}

// ErrTemplate marks YAML that is not valid because it is a template.
var ErrTemplate = errors.New("render the template first, as with `helm template`")

func (d Document) syntaxError(err error) Problem {
	line, message := cutLine(err.Error())
	if isCutJSON(d.part.text) {
		return Problem{At: d.file.At(d.part.linesBefore + line), Err: errors.New("this JSON is cut short: did the command that wrote it fail?")}
	}
	problem := Problem{At: d.file.At(d.part.linesBefore + line), Err: fmt.Errorf("not valid YAML: %s", message)}
	if remedy := syntaxRemedy(d.part.text, line); remedy != nil {
		problem.Err = fmt.Errorf("%w: %w", problem.Err, remedy)
	}
	return problem
}

// syntaxRemedy looks for a common cause on the line that the parser blames, and on the next.
func syntaxRemedy(text string, blamed int) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if number < blamed || number > blamed+1 {
			continue
		}
		if strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return errors.New("indent with spaces, not tabs")
		}
		if strings.Contains(line, ": **") || strings.Contains(line, ": *.") {
			return errors.New("put quotes around a value that starts with *")
		}
		if strings.HasPrefix(line, "```") {
			return errors.New("remove the Markdown fence (```) around it")
		}
	}
	if strings.Contains(text, "{{") {
		return ErrTemplate
	}
	return nil
}
