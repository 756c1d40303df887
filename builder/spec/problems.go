package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
)

// place is where something was written. The zero value is a flag or a setting.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

// aside returns " (file:line)", or nothing if p is no file.
func (p place) aside() string {
	if p.file == "" {
		return ""
	}
	return " (" + p.String() + ")"
}

type problem struct {
	at  place
	err error
}

func (p problem) Error() string {
	if p.at.file == "" {
		return p.err.Error()
	}
	return p.at.String() + ": " + p.err.Error()
}

func (p problem) Unwrap() error { return p.err }

// problems collects mistakes, so that one run shows them all.
type problems []problem

func (ps *problems) fail(at place, err error) { *ps = append(*ps, problem{at, err}) }

func (ps *problems) failf(at place, format string, args ...any) {
	ps.fail(at, fmt.Errorf(format, args...))
}

// maxProblems keeps a file of the wrong kind from filling the screen.
const maxProblems = 100

func (ps problems) err() error {
	slices.SortStableFunc(ps, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.at.file, b.at.file), cmp.Compare(a.at.line, b.at.line))
	})
	var errs []error
	for _, p := range ps[:min(len(ps), maxProblems)] {
		errs = append(errs, p)
	}
	if len(ps) > maxProblems {
		errs = append(errs, fmt.Errorf("and %d more mistakes", len(ps)-maxProblems))
	}
	return errors.Join(errs...)
}

// suggest returns `did you mean "x"?` for the word of known that typed is close to, or else otherwise.
func suggest(typed string, known []string, otherwise string) string {
	plain := strings.NewReplacer("_", "", "-", "", " ", "")
	typed = plain.Replace(strings.ToLower(typed[:min(len(typed), 64)]))
	best, least := "", max(2, len(typed)/3)+1
	for _, word := range known {
		distance := levenshtein.Distance(typed, plain.Replace(word), nil)
		if len(typed) >= 3 && (strings.Contains(plain.Replace(word), typed) || strings.HasPrefix(typed, word)) {
			distance = min(distance, 2)
		}
		if distance < least {
			best, least = word, distance
		}
	}
	if best == "" {
		return otherwise
	}
	return fmt.Sprintf("did you mean %q?", best)
}
