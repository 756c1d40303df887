package image

import "testing"

// A lock holds a source as String writes it, so that must mean the same when it is read again.
func FuzzParseSource(f *testing.F) {
	for _, seed := range []string{
		"busybox", "localhost:5000/a/b:1", "index.docker.io/library/app", "user:secret@example.com/app", "https://example.com/app",
		"app:1@sha256:1121cfccd5913f0a63fec40a6ffd44ea64f9dc135c66634ba001d10bcf4302a2",
		"oci:dir:example.com/app:1", `oci-archive:C:\images\app.tar:1`, "docker-archive:my images.tar", "./dir", "app.tar.xz",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := ParseSource(text)
		if err != nil {
			return
		}
		if second, err := ParseSource(first.String()); err != nil || second != first {
			t.Errorf("%q is %#v, and that is read again as %#v: %v", text, first, second, err)
		}
	})
}
