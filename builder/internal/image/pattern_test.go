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
