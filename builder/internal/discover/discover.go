// Package discover finds the images that Kubernetes manifests name.
//
// An image in a pod template is certain. Any other, as in an operator's flags, is a mention: it is told from
// its form and from the key that holds it.
package discover

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// Limits of a scan, beside those of package input.
const (
	maxFileSize = 128 << 20
	maxFindings = 500_000
	// maxEmbedding bounds how deep YAML or JSON in a string is followed.
	maxEmbedding = 3
	// maxLabel bounds the name of an object, a container or a key, which each finding repeats. Kubernetes allows less.
	maxLabel = 300
)

// Kind says what names an image. Its text is what --json reports.
type Kind string

// The first two are in pod templates, and the others are mentions.
const (
	Container  Kind = "container"
	Volume     Kind = "volume"
	Flag       Kind = "flag"
	Variable   Kind = "variable"
	ConfigMap  Kind = "config_map"
	CRDDefault Kind = "crd_default"
	Field      Kind = "field"
)

// Origin is a place in a manifest.
type Origin struct {
	At input.Place
	// Object is the kind and name, as in "Deployment/web". It may be empty, and so may Namespace.
	Object    string
	Namespace string
	// Container is the name of the container, or of the image volume, if the place is in one.
	Container string
}

// Image is a place that names an image.
type Image struct {
	Origin
	// Name is in full.
	Name string
	Kind Kind
	// Key is the flag, variable or field that holds a mention.
	Key string
	// PullPolicy is the one that takes effect in a pod. It is empty for a mention.
	PullPolicy string
	// Architectures are those on which the pod may be scheduled. Nil is any.
	Architectures []string
}

// Result is what a scan found, in the order of the input.
type Result struct {
	Uses     []Image
	Mentions []Image
	Skipped  []Skip
}

// RefuseGaps adds to problems the skips behind which a pod's image may hide, and returns r without them.
func (r Result) RefuseGaps(problems *input.Problems) Result {
	var harmless []Skip
	for _, skip := range r.Skipped {
		if skip.Hides {
			problems.Add(skip.At, errors.New(skip.Message()))
		} else {
			harmless = append(harmless, skip)
		}
	}
	r.Skipped = harmless
	return r
}

// Without returns r without the images that the patterns match.
func (r Result) Without(ignored image.Patterns) Result {
	isIgnored := func(found Image) bool { return ignored.MatchImage(found.Name) }
	r.Uses = slices.DeleteFunc(slices.Clone(r.Uses), isIgnored)
	r.Mentions = slices.DeleteFunc(slices.Clone(r.Mentions), isIgnored)
	return r
}

// WarnOfSkips logs each skip.
func (r Result) WarnOfSkips(logger *slog.Logger) {
	for _, skip := range r.Skipped {
		logger.Warn(fmt.Sprintf("%s: skipped: %s", skip.At, skip.Message()))
	}
}

// OnlyMentioned returns the first mention of each image that no pod template has.
func (r Result) OnlyMentioned() []Image {
	seen := map[string]bool{}
	for _, use := range r.Uses {
		seen[use.Name] = true
	}
	var mentions []Image
	for _, mention := range r.Mentions {
		if !seen[mention.Name] {
			seen[mention.Name] = true
			mentions = append(mentions, mention)
		}
	}
	return mentions
}

// Scan reads files and folders of YAML or JSON, and stdin for [input.Stdin]. It adds each file or document
// that it cannot read to problems, and goes on with the rest.
func Scan(stdin io.Reader, names []string, problems *input.Problems) Result {
	s := &scanner{problems: problems}
	for _, name := range names {
		for _, path := range s.manifestFiles(name) {
			file, err := input.Read(path, stdin, maxFileSize)
			if err != nil {
				problems.AddProblem(err)
				continue
			}
			// In a folder that is usual, as of a template that rendered nothing.
			if path == name && strings.TrimSpace(file.Text) == "" {
				s.skip(Skip{Origin: Origin{At: file.At(0)}, Reason: Empty})
			}
			s.scanFile(file)
			if s.isFull() {
				problems.Addf(file.At(0), "the places that name an image are over the limit of %d", maxFindings)
				return s.result
			}
		}
	}
	return s.result
}

type scanner struct {
	problems *input.Problems
	result   Result
	// parser is that of the file being read.
	parser *input.Parser
	// longTexts are those of the document being read.
	longTexts map[placedText]bool
}

func (s *scanner) isFull() bool {
	return len(s.result.Uses)+len(s.result.Mentions)+len(s.result.Skipped) > maxFindings
}

func (s *scanner) scanFile(file input.File) {
	s.parser = &input.Parser{SplitLists: true}
	for doc, err := range s.parser.Documents(file) {
		if s.isFull() {
			return
		}
		if problem, ok := errors.AsType[input.Problem](err); ok && errors.Is(err, input.ErrTemplate) {
			s.skip(Skip{Origin: Origin{At: problem.At}, Reason: Template, Hides: true})
			continue
		}
		if err != nil {
			s.problems.AddProblem(err)
			continue
		}
		s.longTexts = map[placedText]bool{}
		root := wrap(doc.Root)
		at := scope{file: file.Name, kind: Field}
		switch {
		case root.isTemplate():
			s.skip(Skip{Origin: at.origin(root.line()), Reason: Template, Hides: true})
		case root.is(yaml.ScalarNode):
			s.problems.Add(file.At(root.line()), errors.New("this is plain text, not a Kubernetes object"))
		default:
			s.walk(root, at)
		}
	}
}

func (s *scanner) skip(skip Skip) {
	if !s.isFull() {
		s.result.Skipped = append(s.result.Skipped, skip)
	}
}

func (s *scanner) use(found Image) {
	if !s.isFull() {
		s.result.Uses = append(s.result.Uses, found)
	}
}

func (s *scanner) mention(found Image) {
	found.Key = clipped(found.Key)
	if !s.isFull() {
		s.result.Mentions = append(s.result.Mentions, found)
	}
}

func clipped(label string) string {
	if len(label) <= maxLabel {
		return label
	}
	return strings.ToValidUTF8(label[:maxLabel], "")
}

// AlwaysPulls reports whether the pod asks the registry even for an image that its node has.
func (i Image) AlwaysPulls() bool { return i.PullPolicy == pullAlways }

// Where describes a mention's place within its file, as in `variable "AGENT_IMAGE" in Deployment/web`.
func (i Image) Where() string {
	what := map[Kind]string{Flag: "flag", Variable: "variable", ConfigMap: "key", CRDDefault: "the default of", Field: "field"}[i.Kind]
	where := fmt.Sprintf("%s %q", what, i.Key)
	if i.Object != "" {
		where += " in " + i.Object
	}
	return where
}
