package version

import "testing"

func TestNormalize(t *testing.T) {
	for in, want := range map[string]string{
		"v1.2.3":                               "1.2.3",
		"1.2.3":                                "1.2.3",
		"v1.2.3-rc1":                           "1.2.3-dev",
		"v1.2.3+dirty":                         "1.2.3-dev",
		"v1.2.4-0.20260101000000-0123456789ab": "1.2.4-dev",
		"v0.0.0-20260101000000-0123456789ab":   Development,
		"(devel)":                              Development,
		"v1.02.3":                              Development,
		"":                                     Development,
		Development:                            Development,
	} {
		if got := Normalize(in); got != want {
			t.Errorf("Normalize(%q) = %q, want %q", in, got, want)
		}
	}
}
