package config

import (
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/tomledit"
)

// Edit records that we changed one key, with what Undo needs to revert it. It is a part of the receipt's format.
// Values are TOML as the file has it, quotes included. Nothing else of the file is kept: it may hold passwords.
type Edit struct {
	File string   `json:"file"`
	Key  []string `json:"key"`
	// Value is what we wrote.
	Value string `json:"value"`
	// Previous is what the key held, or "" if it was absent.
	Previous string `json:"previous,omitempty"`
	// Superseded lists what earlier bakes wrote. The file still holds one of them if the last bake was killed.
	Superseded []string `json:"superseded,omitempty"`
	// AddedHeader says that we also wrote the header of the key's table.
	AddedHeader bool `json:"added_header,omitempty"`
	// CreatedFile, for a file that we created, is what it holds apart from the key and its table.
	CreatedFile string `json:"created_file,omitempty"`
}

// enablesCRI tells an edit of disabled_plugins, the only top-level key that we change, from one of a sandbox image.
func (e Edit) enablesCRI() bool { return len(e.Key) == 1 }

// String describes the edit for a log.
func (e Edit) String() string {
	if e.enablesCRI() {
		return fmt.Sprintf("enabled CRI, which %s disabled", e.File)
	}
	set := fmt.Sprintf("set %s to %s in %s", e.shortKey(), display(e.Value), e.File)
	switch {
	case e.CreatedFile != "":
		return set + " (a new file)"
	case e.Previous == "":
		return set + " (was not set)"
	default:
		return fmt.Sprintf("%s (was %s)", set, display(e.Previous))
	}
}

// shortKey returns the key within its plugin's table.
func (e Edit) shortKey() string { return tomledit.FormatKey(e.Key[min(2, len(e.Key)):]) }

func display(source string) string {
	if v, err := tomledit.ParseValue(source); err == nil {
		source = v.Text
	}
	return tomledit.Quote(source)
}

// is reports whether v equals the value written as source. A nil v equals "".
func is(v *tomledit.Value, source string) bool {
	if v == nil || source == "" {
		return v == nil && source == ""
	}
	w, err := tomledit.ParseValue(source)
	return err == nil && v.Equal(w)
}

func (e Edit) values() []string { return append(slices.Clone(e.Superseded), e.Value) }

// wrote reports whether v is a value that we put at the key.
func (e Edit) wrote(v *tomledit.Value) bool {
	return v != nil && slices.ContainsFunc(e.values(), func(source string) bool { return is(v, source) })
}

// Merge returns the edits to keep after a second bake. Where a later edit replaces a value of ours,
// the value from before our first edit is kept. Where someone has changed the key in between,
// theirs is the value to go back to. Merging the same later edits again changes nothing.
func Merge(earlier, later []Edit) []Edit {
	merged := slices.Clone(earlier)
	for _, next := range later {
		i := slices.IndexFunc(merged, func(e Edit) bool { return e.File == next.File && slices.Equal(e.Key, next.Key) })
		if i < 0 {
			merged = append(merged, next)
			continue
		}
		first := merged[i]
		found, err := tomledit.ParseValue(next.Previous)
		replacesOurs := err == nil && first.wrote(found)
		if replacesOurs && !next.enablesCRI() {
			first.Superseded = slices.DeleteFunc(first.values(), func(source string) bool { return source == next.Value })
			first.Value = next.Value
			next = first
		}
		merged[i] = next
	}
	return merged
}
