package image

import "testing"

// The images of such a rule would fall to a later one, which may ask for no signature.
func TestAPatternThatMatchesNothingIsRefused(t *testing.T) {
	for text, valid := range map[string]bool{
		"**":                  true,
		"**/pause":            true,
		"**.amazonaws.com/**": true,
		"**.amazonaws.com":    false,
		"*.amazonaws.com":     false,
		"quay.io":             false,
	} {
		if _, err := ParsePattern(text); (err == nil) != valid {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestPatternsCoverAnotherTogether(t *testing.T) {
	for _, c := range []struct {
		earlier []string
		later   string
		want    bool
	}{
		{[]string{"**"}, "a.io/b", true},
		{[]string{"*/**"}, "**", true},
		{[]string{"a.io/*", "a.io/*/**"}, "a.io/**", true},
		{[]string{"a.io/*/*"}, "a.io/**", false},
		{[]string{"a.io/*", "a.io/*/*"}, "a.io/**", false},
		{[]string{"*.*/**"}, "**", false},
		{nil, "**", false},
	} {
		var earlier Patterns
		for _, text := range append(c.earlier, c.later) {
			pattern, err := ParsePattern(text)
			if err != nil {
				t.Fatal(err)
			}
			earlier = append(earlier, pattern)
		}
		last := len(earlier) - 1
		if got := earlier[:last].Cover(earlier[last]); got != c.want {
			t.Errorf("%q cover %q: got %t", c.earlier, c.later, got)
		}
	}
}
