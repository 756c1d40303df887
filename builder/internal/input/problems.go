package input

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/redact"
)

// Place is where something was written. The zero value is a flag or a setting.
type Place struct {
	File string
	Line int
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Aside returns " (file:line)", or nothing if p is no file.
func (p Place) Aside() string {
	if p.File == "" {
		return ""
	}
	return " (" + p.String() + ")"
}

// Text is a value and where it was written.
type Text struct {
	Value string
	At    Place
}

// Texts returns values that no file holds.
func Texts(values ...string) []Text {
	var texts []Text
	for _, value := range values {
		texts = append(texts, Text{Value: value})
	}
	return texts
}

// Problem is a mistake and its place.
type Problem struct {
	At  Place
	Err error
}

// Error hides secrets, because a problem quotes what the user wrote, and a library's caller may log it.
func (p Problem) Error() string {
	if p.At.File == "" {
		return redact.Line(p.Err.Error())
	}
	return redact.Line(p.At.String() + ": " + p.Err.Error())
}

func (p Problem) Unwrap() error { return p.Err }

// Problems collects mistakes, so that one run shows them all.
type Problems struct {
	kept  []Problem
	count int
}

// maxProblems keeps a file of the wrong kind from filling the screen, or memory.
const maxProblems = 100

// Add notes a mistake. A [Problem] that is given no place keeps its own.
func (ps *Problems) Add(at Place, err error) {
	ps.count++
	if len(ps.kept) == maxProblems {
		return
	}
	problem, hasPlace := errors.AsType[Problem](err)
	if !hasPlace || at != (Place{}) {
		problem = Problem{At: at, Err: err}
	}
	ps.kept = append(ps.kept, problem)
}

// AddProblem notes a mistake that knows its place.
func (ps *Problems) AddProblem(err error) { ps.Add(Place{}, err) }

// Addf is [Problems.Add] with [fmt.Errorf].
func (ps *Problems) Addf(at Place, format string, args ...any) {
	ps.Add(at, fmt.Errorf(format, args...))
}

// Count returns how many mistakes were noted.
func (ps *Problems) Count() int { return ps.count }

// Err joins the mistakes, sorted by place. It is nil if there are none.
func (ps *Problems) Err() error {
	slices.SortStableFunc(ps.kept, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.At.File, b.At.File), cmp.Compare(a.At.Line, b.At.Line))
	})
	var errs []error
	for _, problem := range ps.kept {
		errs = append(errs, problem)
	}
	if more := ps.count - len(ps.kept); more > 0 {
		errs = append(errs, fmt.Errorf("and %d more mistakes", more))
	}
	return errors.Join(errs...)
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Suggest returns `did you mean "x"?` for the word of known that typed is close to, or else otherwise.
func Suggest(typed string, known []string, otherwise string) string {
	typed = separators.Replace(strings.ToLower(typed[:min(len(typed), 64)]))
	best := ""
	least := max(2, len(typed)/3) + 1
	for _, word := range known {
		bare := separators.Replace(word)
		distance := levenshtein.Distance(typed, bare, nil)
		overlaps := strings.Contains(bare, typed) || strings.HasPrefix(typed, word)
		if overlaps && len(typed) >= 3 {
			distance = min(distance, 2)
		}
		if distance < least {
			best = word
			least = distance
		}
	}
	if best == "" {
		return otherwise
	}
	return fmt.Sprintf("did you mean %q?", best)
}
