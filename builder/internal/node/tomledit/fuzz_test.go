package tomledit

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// decode flattens a file with go-toml's own decoder, which shares no code with our tree.
func decode(t *testing.T, d *Document) map[string]string {
	var root map[string]any
	if err := toml.Unmarshal(bytes.TrimPrefix(d.Bytes(), []byte(utf8BOM)), &root); err != nil {
		t.Fatalf("%q: %v", d.Bytes(), err)
	}
	flat := map[string]string{}
	var walk func(key []string, table map[string]any)
	walk = func(key []string, table map[string]any) {
		for k, v := range table {
			if child, ok := v.(map[string]any); ok {
				walk(append(key, k), child)
			} else {
				flat[FormatKey(append(key, k))] = fmt.Sprint(v)
			}
		}
	}
	walk(nil, root)
	return flat
}

// FuzzEdit sets a key in any file. Only that key may change, and reverting must restore every byte.
func FuzzEdit(f *testing.F) {
	for _, src := range []string{
		"", "[a.b]\r\nk = 'x' # c", "a.b.x = 1\n[z]", "a = { b = {}, c.d = [1, {e = 2}] }\n", "[a.b.c]\n[[z]]\n[[z]]\nk = 1979-05-27",
		utf8BOM + "[a]\nb.k = \"\"\"\n[a.b]\n\"\"\"\n", "[ a . 'b' ]\nk = [ 'x', # c\n \"y\" ]\n", "a = {\n x = 1, # c\n}",
		"[a.b]\nk = [\n  'w', 'x' # c\n  , 'y',\n  'z'\n]",
	} {
		f.Add(src, "a b k", "new \"value\"\n")
	}
	f.Fuzz(func(t *testing.T, src, path, value string) {
		before, err := Parse([]byte(src))
		key := strings.Split(path, " ")
		if err != nil || len(key) < 2 || !utf8.ValidString(src+" "+path+" "+value) {
			return
		}
		if len(key) > MaxDepth || len(path) > MaxKeyLength || len(src)+len(value) > MaxValues {
			return // the edit may take the file past a limit
		}
		old := before.Root.Get(key...)
		for i := range key {
			if parent := before.Root.Get(key[:i]...); parent != nil && parent.Kind != Table {
				return
			}
		}
		if old != nil && (old.Kind == Table || old.Source == "") {
			return
		}
		checkDeleteItems(t, before, key)

		after, revert, err := set(before, key, QuoteLike(value, old))
		if err != nil {
			t.Fatal(err)
		}
		want := decode(t, before)
		want[FormatKey(key)] = value
		if got := decode(t, after); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("%q holds %q, want %q", after.Bytes(), got, want)
		}
		wantText(t, src)(revert())
	})
}

func set(d *Document, key []string, source string) (next *Document, revert func() (*Document, error), err error) {
	if old := d.Root.Get(key...); old != nil {
		next, err = d.Replace(key, source)
		return next, func() (*Document, error) { return next.Replace(key, old.Source) }, err
	}
	next, newHeader, err := d.Add(key, source)
	return next, func() (*Document, error) {
		d, err := next.Delete(key)
		if err != nil || !newHeader {
			return d, err
		}
		return d.DeleteHeader(key[:len(key)-1])
	}, err
}

// checkDeleteItems deletes every choice of an array's first few elements.
func checkDeleteItems(t *testing.T, d *Document, key []string) {
	array := d.Root.Get(key...)
	if array == nil || array.Kind != Array || !array.HoldsOnlyStrings() {
		return
	}
	for choice := range 1 << min(len(array.Items), 5) {
		isChosen := func(v *Value) bool { return choice>>slices.Index(array.Items, v)&1 == 1 }
		next, err := d.DeleteItems(key, isChosen)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.EqualFunc(next.Root.Get(key...).Items, slices.DeleteFunc(slices.Clone(array.Items), isChosen), (*Value).Equal) {
			t.Fatalf("deleting the items %b gives %q", choice, next.Bytes())
		}
	}
}
