package tomledit

import (
	"errors"
	"strings"
	"testing"
)

func parse(t testing.TB, src string) *Document {
	t.Helper()
	d, err := Parse([]byte(src))
	if err != nil {
		t.Fatalf("parsing %q: %v", src, err)
	}
	return d
}

// wantText returns a function that checks the result of an edit.
func wantText(t *testing.T, want string) func(*Document, error) *Document {
	return func(d *Document, err error) *Document {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if got := string(d.Bytes()); got != want {
			t.Fatalf("got  %q\nwant %q", got, want)
		}
		return d
	}
}

var abk = []string{"a", "b", "k"}

func TestAddAndDelete(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"empty file":            {"", "[a.b]\nk = 1\n"},
		"only a line break":     {"\n", "\n\n[a.b]\nk = 1\n"},
		"byte order mark":       {utf8BOM, utf8BOM + "[a.b]\nk = 1\n"},
		"no final line break":   {"x = 0 # c", "x = 0 # c\n\n[a.b]\nk = 1"},
		"CRLF":                  {"x = 0\r\n", "x = 0\r\n\r\n[a.b]\r\nk = 1\r\n"},
		"CRLF, header last":     {"x = 0\r\n[a.b]", "x = 0\r\n[a.b]\r\nk = 1"},
		"indented as its table": {"[a.b] # c\n\t# about x\n\tx = 0\n", "[a.b] # c\n\tk = 1\n\t# about x\n\tx = 0\n"},
		"implied table":         {"[a.b.c]\nx = 0\n", "[a.b.c]\nx = 0\n\n[a.b]\nk = 1\n"},
		"child before parent":   {"[a.b.c]\n[a.b]\n[z]\n", "[a.b.c]\n[a.b]\nk = 1\n[z]\n"},
		"dotted table":          {"[a]\n b.x = [\n] # c\n y = 0\n", "[a]\n b.x = [\n] # c\n b.k = 1\n y = 0\n"},
		"beside a dotted table": {"a.c.x = 0\n", "a.c.x = 0\n\n[a.b]\nk = 1\n"},
		"inline table":          {"a = { b = { x = 0 } }", "a = { b = { x = 0, k = 1 } }"},
		"empty inline table":    {"a = { }", "a = {b.k = 1 }"},
		"dotted within inline":  {"a = {b.x = 0, y = 0}", "a = {b.x = 0, b.k = 1, y = 0}"},
		"after an array table":  {"[[z]]\n[z.a.b]\n", "[[z]]\n[z.a.b]\n\n[a.b]\nk = 1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			d, newHeader, err := parse(t, c.before).Add(abk, "1")
			d, err = wantText(t, c.after)(d, err).Delete(abk)
			if err == nil && newHeader {
				d, err = d.DeleteHeader(abk[:2])
			}
			wantText(t, c.before)(d, err)
		})
	}
}

func TestDeleteKeepsWhatOthersWrote(t *testing.T) {
	for before, after := range map[string]string{
		"[a.b]\nk = 1 # theirs\n":               "[a.b]\n # theirs\n",
		"a.b.k = 1\r\nx = 0\r\n":                "x = 0\r\n",
		"a.b = { k = 1, x = 0 }":                "a.b = { x = 0 }",
		"a.b = {\n x = 0, # theirs\n k = 1\n}":  "a.b = {\n x = 0 # theirs\n}",
		"a.b = {\n k = 1, # theirs\n x = 0,\n}": "a.b = {\n # theirs\n x = 0,\n}",
	} {
		wantText(t, after)(parse(t, before).Delete(abk))
	}
	const used = "\n[a.b]\nx = 0\n"
	wantText(t, used)(parse(t, used).DeleteHeader(abk[:2]))
}

func TestDeleteItems(t *testing.T) {
	for _, c := range []struct {
		before string
		item   int
		after  string
	}{
		{`["x"]`, 0, `[]`},
		{`["x",]`, 0, `[]`},
		{`["x", 'y']`, 0, `['y']`},
		{`["x", 'y' , "z"]`, 1, `["x" , "z"]`},
		{"[\n  'x',\n  'y', # why\n]", 0, "[\n  'y', # why\n]"},
		{"[\r\n  'x', # why\r\n  'y'\r\n]", 1, "[\r\n  'x' # why\r\n]"},
		{"['x' # a, b\n, 'y']", 0, "[ # a, b\n'y']"},
	} {
		d := parse(t, "k = "+c.before)
		wantText(t, "k = "+c.after)(d.DeleteItems([]string{"k"}, func(v *Value) bool { return v == d.Root.Get("k").Items[c.item] }))
	}
}

func TestBadEditsAreRefused(t *testing.T) {
	d := parse(t, "s = 'x'\nl = [1]\n[[many]]\n[t]\nk = 1\n")
	add := func(source string, key ...string) error { _, _, err := d.Add(key, source); return err }
	errOf := func(_ *Document, err error) error { return err }
	for name, err := range map[string]error{
		"adding twice":          add("1", "t", "k"),
		"adding to a string":    add("1", "s", "k"),
		"adding to an array":    add("1", "many", "k"),
		"adding two entries":    add("1\nz = 2", "t", "new"),
		"replacing with two":    errOf(d.Replace([]string{"s"}, "1\nz = 2")),
		"replacing a header":    errOf(d.Replace([]string{"t"}, "1")),
		"deleting what is not":  errOf(d.Delete([]string{"gone"})),
		"deleting from numbers": errOf(d.DeleteItems([]string{"l"}, func(*Value) bool { return true })),
	} {
		if err == nil {
			t.Errorf("%s succeeded", name)
		}
	}
}

func TestSyntaxErrorPosition(t *testing.T) {
	for src, want := range map[string]Position{
		"a = 1\r\na = 2\r\n":        {2, 1},
		"a = 'éé' b\n":              {1, 10},
		utf8BOM + "a = \n":          {1, 5},
		"[t]\n\n  k = nope\n":       {3, 7},
		"a\x00 \x00=\x00 \x001\x00": {1, 2},
	} {
		_, err := Parse([]byte(src))
		if bad, ok := errors.AsType[*SyntaxError](err); !ok || bad.Position != want {
			t.Errorf("Parse(%q) = %v, want an error at %v", src, err, want)
		}
	}
}

func TestSyntaxErrorQuotesNoValue(t *testing.T) {
	for _, value := range []string{`s3cr3t`, `"s3cr3t`, `"s3cr3t\q"`, `'a' s3cr3t`, `98765432109876543210987`, `9876543e999`} {
		_, err := Parse([]byte("password = " + value + "\n"))
		if err == nil || strings.Contains(err.Error(), "s3cr3t") || strings.Contains(err.Error(), "9876543") {
			t.Errorf("the error for %s is: %v", value, err)
		}
	}
}

func TestStrayCharactersAreNamed(t *testing.T) {
	for src, want := range map[string]string{
		"# caf\xe9\nk = 1":        "1:6: the file is not in UTF-8",
		"\xff\xfek\x00=\x001\x00": "1:1: the file is not in UTF-8",
		"\x00k\x00=\x001":         "1:1: the file is not in UTF-8",
		"#\x00 \x00c\x00":         "1:2: the file is not in UTF-8",
		"k =\u00a01":              "1:4: the invisible character U+00A0",
		"\n\ufeffk = 1":           "2:1: the invisible character U+FEFF",
		"k = \u201cx\u201d":       "1:5: U+201C",
		"k = 1\rj = 2\r":          "1:6: a carriage return with no line feed",
		"# c\rj = 2\r":            "1:4: a carriage return with no line feed",
	} {
		if _, err := Parse([]byte(src)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want %s", src, err, want)
		}
	}
}
