package input

import (
	"iter"
	"slices"
	"strings"
)

// yamlParts cuts text before each "---", as kubectl does.
func yamlParts(text string) iter.Seq[part] {
	return func(yield func(part) bool) {
		var start, end, linesBefore, lines int
		afterDirective := false
		for line := range strings.Lines(text) {
			if startsDocument(line) {
				// A directive belongs to the document that follows it.
				if !afterDirective {
					if !yield(part{text: text[start:end], linesBefore: linesBefore}) {
						return
					}
					start = end
					linesBefore = lines
				}
				afterDirective = false
			}
			if strings.HasPrefix(line, "%") {
				afterDirective = true
			}
			end += len(line)
			lines++
		}
		yield(part{text: text[start:], linesBefore: linesBefore})
	}
}

// splitKubectlLists cuts each large document that starts as kubectl's lists do before each of its items.
func splitKubectlLists(documents iter.Seq[part]) iter.Seq[part] {
	// A small one may have been written by hand, with aliases from item to item.
	const large = 1 << 20
	return func(yield func(part) bool) {
		for document := range documents {
			isList := strings.HasPrefix(strings.TrimPrefix(document.text, "---\n"), "apiVersion: v1\nitems:\n- ")
			parts := slices.Values([]part{document})
			if isList && len(document.text) > large {
				parts = kubectlItems(document)
			}
			for item := range parts {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// kubectlItems cuts a document before each line that is not indented.
func kubectlItems(document part) iter.Seq[part] {
	return func(yield func(part) bool) {
		var start, end int
		linesBefore := document.linesBefore
		for line := range strings.Lines(document.text) {
			if !strings.ContainsAny(line[:1], " #\n") {
				if !yield(part{text: document.text[start:end], linesBefore: linesBefore}) {
					return
				}
				linesBefore += strings.Count(document.text[start:end], "\n")
				start = end
			}
			end += len(line)
		}
		yield(part{text: document.text[start:], linesBefore: linesBefore})
	}
}

func startsDocument(line string) bool {
	rest, ok := strings.CutPrefix(line, "---")
	if !ok {
		return false
	}
	return rest == "" || strings.ContainsAny(rest[:1], " \t\n")
}
