package redact

import (
	"reflect"
	"strings"
)

// Fields replaces every string in a result, at any depth, with what clean returns for it.
// A field with the tag redact:"lines" holds several lines, which are cleaned one by one.
func Fields[T any](result *T, clean func(string) string) {
	cleanValue(reflect.ValueOf(result).Elem(), clean)
}

func cleanValue(value reflect.Value, clean func(string) string) {
	switch value.Kind() {
	case reflect.String:
		if value.CanSet() {
			value.SetString(clean(value.String()))
		}
	case reflect.Pointer:
		cleanValue(value.Elem(), clean)
	case reflect.Slice:
		for i := range value.Len() {
			cleanValue(value.Index(i), clean)
		}
	case reflect.Map:
		for key, entry := range value.Seq2() {
			cleaned := reflect.New(entry.Type()).Elem()
			cleaned.Set(entry)
			cleanValue(cleaned, clean)
			value.SetMapIndex(key, cleaned)
		}
	case reflect.Struct:
		for field, content := range value.Fields() {
			switch {
			case field.Tag.Get("redact") == "lines":
				cleanValue(content, eachLine(clean))
			case field.IsExported() || field.Anonymous:
				cleanValue(content, clean)
			}
		}
	}
}

func eachLine(clean func(string) string) func(string) string {
	return func(text string) string {
		lines := strings.Split(text, "\n")
		for i, line := range lines {
			lines[i] = clean(line)
		}
		return strings.Join(lines, "\n")
	}
}
