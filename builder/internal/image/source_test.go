package image

import (
	"strings"
	"testing"
)

// FuzzNames holds a source to reading back as itself, and a name to meaning what CRI takes it for.
func FuzzNames(f *testing.F) {
	sum := "sha256:" + strings.Repeat("ab", 32)
	for _, seed := range []string{
		"busybox", "a/b:1", "localhost:5000/a@" + sum, "docker://example.com/a:1@" + sum, "index.docker.io/a", "[::1]:5000/a",
		sum, "user:secret@example.com/a", "oci:dir:a:1", `oci-archive:C:\a.tar`, "./a b.tar", "a.tar", "oci://example.com/chart",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		source, err := ParseSource(typed)
		if err != nil {
			return
		}
		if again, err := ParseSource(source.String()); err != nil || again != source {
			t.Fatalf("%q is %#v, but %q is %#v, %v", typed, source, source, again, err)
		}
		if source.Local() {
			return
		}
		want, err := NormalizeName(strings.TrimPrefix(strings.TrimSpace(typed), "docker://"))
		if got, _ := NormalizeName(source.String()); err != nil || got != want {
			t.Fatalf("%q became %q, but CRI takes it for %q, %v", typed, got, want, err)
		}
	})
}

func TestAPasswordIsToldFromAMistypedDigestAndHidden(t *testing.T) {
	hex := strings.Repeat("ab", 32)
	for typed, want := range map[string]string{
		"example.com:5000/a@":                     "REPOSITORY@sha256:",
		"example.com:5000/a:1@" + hex:             "REPOSITORY@sha256:",
		"busybox:1@" + hex:                        "REPOSITORY@sha256:",
		"user:secret@example.com/a":               "has a password",
		"user:1/secret@example.com/a":             "has a password",
		"user:secret@":                            "has a password",
		"user:secret@example.com/a@" + hex:        "has a password",
		"user:secret@example.com/a@sha256:" + hex: "has a password",
		"user:secret@shared.example.com/a":        "has a password",
		"me@example.org:secret@example.com/a":     "has a password",
		"https://secret@[::1]:5000/a":             "has a password",
		":secret@example.com/a":                   "has a password",
		"a:1@sha256:abc":                          "not of the form",
	} {
		_, err := ParseName(typed)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", typed, err, want)
		}
	}
}
