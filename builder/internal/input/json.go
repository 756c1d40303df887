package input

import (
	"encoding/json"
	"errors"
	"io"
	"iter"
	"regexp"
	"strings"
	"unicode"
)

var jsonEscape = regexp.MustCompile(`\\(u[dD][89a-fA-F]..|.)`)

// span is a stretch of text, in bytes.
type span struct{ start, end int }

// jsonParts cuts JSON into its values, as jq prints several, in a form that the YAML parser takes.
// That parser reads them because it keeps the lines.
func jsonParts(text string, splitLists bool) (parts iter.Seq[part], isJSON bool) {
	start := strings.TrimSpace(text)
	if start == "" || !strings.ContainsAny(start[:1], "{[/") {
		return nil, false
	}
	// YAML would take a line of "// comment" for the start of a key, and the rest for its value.
	text = withoutSlashComments(text)
	values, err := jsonValues(text)
	if err != nil {
		return nil, false
	}
	return func(yield func(part) bool) {
		var counted, lines int
		for _, value := range values {
			spans := []span{value}
			if splitLists {
				spans = listItems(text, value)
			}
			for _, s := range spans {
				lines += strings.Count(text[counted:s.start], "\n")
				counted = s.start
				if !yield(part{text: asYAML(text[s.start:s.end]), linesBefore: lines}) {
					return
				}
			}
		}
	}, true
}

func jsonValues(text string) ([]span, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	var values []span
	for len(values) <= MaxValues {
		value, err := nextValue(decoder, 0)
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return nil, errTooManyValues
}

// length takes the length of a JSON value, and keeps no copy.
type length int

func (l *length) UnmarshalJSON(data []byte) error {
	*l = length(len(data))
	return nil
}

// nextValue skips a value of a decoder that started at offset.
func nextValue(decoder *json.Decoder, offset int) (span, error) {
	var size length
	err := decoder.Decode(&size)
	end := offset + int(decoder.InputOffset())
	return span{start: end - int(size), end: end}, err
}

// listItems returns the items of a value that is a Kubernetes list, or else the value itself.
func listItems(text string, value span) []span {
	whole := []span{value}
	decoder := json.NewDecoder(strings.NewReader(text[value.start:value.end]))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return whole
	}
	var kind string
	var items []span
	for decoder.More() {
		var err error
		switch key, _ := decoder.Token(); key {
		case "kind":
			err = decoder.Decode(&kind)
		case "items":
			items, err = arrayMembers(decoder, value.start)
		default:
			_, err = nextValue(decoder, 0)
		}
		if err != nil {
			return whole
		}
	}
	if kind != "List" {
		return whole
	}
	return items
}

func arrayMembers(decoder *json.Decoder, offset int) ([]span, error) {
	if token, _ := decoder.Token(); token != json.Delim('[') {
		return nil, errors.New("not an array")
	}
	var members []span
	for decoder.More() {
		member, err := nextValue(decoder, offset)
		if err != nil {
			return nil, err
		}
		if len(members) == MaxValues {
			return nil, errTooManyValues
		}
		members = append(members, member)
	}
	_, err := decoder.Token()
	return members, err
}

func withoutSlashComments(text string) string {
	var kept strings.Builder
	kept.Grow(len(text))
	for line := range strings.Lines(text) {
		if strings.HasPrefix(strings.TrimLeft(line, " \t"), "//") {
			line = "\n"
		}
		kept.WriteString(line)
	}
	return kept.String()
}

// asYAML replaces what JSON allows in a string and the YAML parser does not. No name has any of it but the slash.
func asYAML(value string) string {
	return jsonEscape.ReplaceAllStringFunc(strings.Map(characterForYAML, value), escapeForYAML)
}

func characterForYAML(r rune) rune {
	isControl := r >= 0x7f && r <= 0x9f
	isLineEnd := r == '\u2028' || r == '\u2029'
	if isControl || isLineEnd || r == 0xfffe || r == 0xffff {
		return unicode.ReplacementChar
	}
	return r
}

func escapeForYAML(escape string) string {
	switch {
	case escape == `\/`:
		return "/"
	case len(escape) == len(`\ud800`): // half a surrogate pair
		return notUTF8
	}
	return escape
}

// isCutJSON reports whether text is JSON that stops in the middle of a value.
func isCutJSON(text string) bool {
	_, err := jsonValues(text)
	return errors.Is(err, io.ErrUnexpectedEOF)
}
