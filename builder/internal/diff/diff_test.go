package diff

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
)

// bundleOf returns a catalog with an image for each entry, written as "CONTENT SOURCE OTHER-NAME...".
func bundleOf(entries ...string) *catalog.Catalog {
	c := &catalog.Catalog{Kind: catalog.Bundle}
	for _, entry := range entries {
		words := strings.Fields(entry)
		c.Images = append(c.Images, catalog.Image{Digest: digest.FromString(words[0]), Source: words[1], Names: words[1:]})
	}
	return c
}

func summary(r Result) []string {
	var lines []string
	for i, changes := range [][]Change{r.Added, r.Removed, r.Moved, r.Changed} {
		for _, c := range changes {
			words := []string{[]string{"added", "removed", "moved", "changed"}[i], c.OldSource, c.Source, strings.Join(c.Gained, ","), strings.Join(c.Lost, ",")}
			lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
		}
	}
	return lines
}

func TestANewTagIsOneChange(t *testing.T) {
	for name, c := range map[string]struct{ older, newer, want []string }{
		"a new tag":        {[]string{"x a.io/a:1"}, []string{"y a.io/a:2"}, []string{"moved a.io/a:1 a.io/a:2"}},
		"the same content": {[]string{"x a.io/a:1"}, []string{"x a.io/a:2"}, []string{"moved a.io/a:1 a.io/a:2"}},
		"names that follow the tag": {
			[]string{"x a.io/a:1 b.io/a:1 c.io/a:1 a.io/a:stable"}, []string{"y a.io/a:2 b.io/a:2 a.io/a:stable"},
			[]string{"moved a.io/a:1 a.io/a:2 name c.io/a:1"},
		},
		"beside a tag that stays": {[]string{"x a.io/a:1", "y a.io/a:2"}, []string{"x a.io/a:1", "z a.io/a:3"}, []string{"moved a.io/a:2 a.io/a:3"}},
		"a second tag":            {[]string{"x a.io/a:1"}, []string{"x a.io/a:1", "y a.io/a:2"}, []string{"added a.io/a:2"}},
		"two added tags":          {nil, []string{"x a.io/a:1", "y a.io/a:2"}, []string{"added a.io/a:1", "added a.io/a:2"}},
		"another repository":      {[]string{"x a.io/a:1"}, []string{"y b.io/a:2"}, []string{"added b.io/a:2", "removed a.io/a:1"}},
		"no single successor": {
			[]string{"x a.io/a:1"}, []string{"y a.io/a:2", "z a.io/a:3"},
			[]string{"added a.io/a:2", "added a.io/a:3", "removed a.io/a:1"},
		},
	} {
		if diff := cmp.Diff(c.want, summary(Compare(bundleOf(c.older...), bundleOf(c.newer...)))); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestATagThatNoLongerSharesItsDigestHasMoved(t *testing.T) {
	older := bundleOf("x a.io/a:1 a.io/a:2")
	newer := bundleOf("x a.io/a:1", "y a.io/a:2")
	newer.Kind = catalog.Lock
	for _, result := range []Result{Compare(older, newer), Compare(newer, older)} {
		if diff := cmp.Diff([]string{"moved a.io/a:2"}, summary(result)); diff != "" {
			t.Error(diff)
		}
	}
}
