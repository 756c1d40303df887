package redact

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestSecretsAreHidden(t *testing.T) {
	const digest = "@sha256:abababababababababababababababababababababababababababababababab"
	for _, typed := range []string{
		"me:HUNTER@example.com/app:1", "me:HUNTER@example.com/app" + digest, "https://me:HUNTER@example.com", "me:HUNTER@registry",
		"me:a@HUNTER@example.com/**", "me:HUNTER/2@example.com/app", "me:123HUNTER@example.com:5000", "team/https:/me:HUNTER@example.com/base.yaml",
		"HUNTER@example.com/app", "https://HUNTER@example.com/base.yaml", "me@example.com:HUNTER@proxy:3128", ":HUNTER@example.com/app",
		"-----BEGIN EC PRIVATE KEY-----\nHUNTER\n-----END EC PRIVATE KEY-----\n", "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\nHUNTER",
		"ghp_HUNTER0123456789abcdefghijklmnopqrst", "dckr_pat_HUNTER0123456789abcdefghi", "AWS:eyJwYXlsb2FkIjoiHUNTERabcdefghijk",
		"q7HUNTERxLm2/Vb9+KdTz4RwNc8YeJs1UaGp5HoF", "https://example.com/blob?X-Amz-Signature=HUNTER&a=b", "AWS_SECRET_ACCESS_KEY=HUNTER",
		"password:HUNTER", "Bearer HUNTER0123456789abcdef",
	} {
		for _, format := range []string{"reading %q: it is absent", "a.yaml:3: %s: it is absent"} {
			if got := Message(fmt.Sprintf(format, typed)); strings.Contains(got, "HUNTER") {
				t.Errorf("got %s", got)
			}
		}
	}
	if got, want := Message(`image "me:two words@example.com/app" is absent`), `image "***@example.com/app" is absent`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestOrdinaryTextStays(t *testing.T) {
	const digest = "@sha256:abababababababababababababababababababababababababababababababab"
	for _, text := range []string{
		"localhost:5000/app:1" + digest, "example.com/app:1@" + strings.Repeat("ab", 32), "localhost:5000/app:1@", "[HOST/]REPOSITORY[:TAG][@DIGEST]",
		"krel-trust@k8s-releng-prod.iam.gserviceaccount.com", "https://github.com/Team/App/.github/workflows/release.yml@refs/heads/main",
		"https://git.example.com:8443/team/app/release.yml@refs/heads/main", "/home/me@example.com/prebake.yaml",
		"oci-archive:/home/me@example.com/app.tar", `C:\Users\me@example.com\app.tar`, "pkg:oci/app@sha256%3Aabab?tag=1",
		"/tmp/TestFIPSAndECRHostsOfAWSAreKnownHere123/001/app.tar", "example.com/external-secrets/token:1", "@@ -1 +1 @@",
		"imagePullCredentialsVerificationPolicy", "arn:aws:iam::111122223333:role/puller",
	} {
		for _, message := range []string{text, fmt.Sprintf("reading %q: it is absent", text)} {
			if got := Message(message); got != message {
				t.Errorf("got %s, want %s", got, message)
			}
		}
	}
}

func TestControlCharactersAreEscaped(t *testing.T) {
	type image struct{ Source string }
	type result struct {
		Images []*image
		Labels map[string]string
		Diff   string `redact:"lines"`
	}
	got := result{Images: []*image{{"a\nsigner\x1b[2K\u009b\u202e"}, nil}, Labels: map[string]string{"a": "\r"}, Diff: "-a\n+\ab\n"}
	Fields(&got, Value)
	if got.Images[0].Source != `a\nsigner\u001b[2K\u009b\u202e` || got.Labels["a"] != `\u000d` || got.Diff != "-a\n+\\u0007b\n" {
		t.Errorf("got %q, %q and %q", got.Images[0].Source, got.Labels, got.Diff)
	}
}

func TestThePathOfAFileStays(t *testing.T) {
	t.Chdir(t.TempDir())
	const path = "app@1.2.0/images.tar"
	if err := os.MkdirAll(path, 0o755); err != nil {
		t.Fatal(err)
	}
	if got := Value(path) + Message(` "`+path+`"`); got != path+` "`+path+`"` {
		t.Errorf("got %s", got)
	}
}
