package spec

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTrustRules(t *testing.T) {
	inFolder(t, "policy/trust.yaml", `
trust:
  - match: 111122223333.dkr.ecr.*.amazonaws.com/**
    cosign_keys: keys/release.pub
  - match: Registry.K8s.io/**
    keyless: {identity: a@example.com, issuer: "https://example.com", trusted_root: root.json}
  - match: docker.io/nginx
    notation: {trust_policy: policy.json, trust_store: store}
  - match: "**"
    unsigned: true
`, "prebake.yaml", "include: policy/trust.yaml")
	beside := func(name string) string { return filepath.Join("policy", filepath.FromSlash(name)) }
	want := []TrustRule{
		{Match: "111122223333.dkr.ecr.*.amazonaws.com/**", CosignKeys: []string{beside("keys/release.pub")}},
		{Match: "registry.k8s.io/**", Keyless: &Keyless{Identity: "a@example.com", Issuer: "https://example.com", TrustedRoot: beside("root.json")}},
		{Match: "docker.io/library/nginx", Notation: &Notation{TrustPolicy: beside("policy.json"), TrustStore: beside("store")}},
		{Match: "**", Unsigned: true},
	}
	for _, in := range []Input{{File: "prebake.yaml"}, {TrustFile: "policy/trust.yaml"}} {
		if diff := cmp.Diff(want, mustLoad(t, in).Trust); diff != "" {
			t.Errorf("%+v: %s", in, diff)
		}
	}

	// A spec's `unsigned: true` cannot weaken what the command line asks for.
	got := mustLoad(t, Input{File: "prebake.yaml", CosignKeys: []string{"cosign.pub"}}).Trust
	if diff := cmp.Diff([]TrustRule{{Match: "**", CosignKeys: []string{"cosign.pub"}}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestMistakesInATrustFile(t *testing.T) {
	for content, want := range map[string]string{
		"":                          "empty",
		"version: 1":                "has no rule",
		"trust:":                    "has no value",
		"trust: []":                 "has no rule",
		"images: [a:1]":             "has no rule",
		"trust: [{unsigned: true}]": `no "match"`,

		"trust: [{match: '**'}]":                                     "exactly one of",
		"trust: [{match: '**', unsigned: false}]":                    "exactly one of",
		"trust: [{match: '**', unsigned: true, cosign_keys: a.pub}]": "exactly one of",
		"trust: [{match: '**', cosign_key: a.pub}]":                  "cosign_key",
		"trust: [{match: 'example.com/app:1', unsigned: true}]":      "no scheme, tag or digest",
		"trust: [{match: 'example.com', unsigned: true}]":            "names no repository",
		"trust: [{match: 'team/**', unsigned: true}]":                "names no registry",
		"trust: [{match: '**', keyless: {identity: a}}]":             "needs an issuer",
		"trust: [{match: '**', keyless: {identity_regexp: '('}}]":    "identity_regexp",
		"trust: [{match: '**', notation: {trust_store: a}}]":         "needs trust_policy",

		"trust: [{match: '**', cosign_keys: a.pub, signature_repository: 'a.io/sigs:latest'}]": "write only the repository",
		"trust: [{match: '**', unsigned: true, signature_repository: a.io/sigs}]":              "only for cosign_keys and keyless",
	} {
		inFolder(t, "trust.yaml", content)
		if _, err := LoadTrust("trust.yaml", nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func TestABlankValueIsRefused(t *testing.T) {
	for _, content := range []string{
		"trust:\n#  - match: '**'\nimages: [a:1]", "include:", "include: ''", "pause:", "pause: ~", "pause: {source: ' '}", "platforms:",
		"images:\n  -\n  - a:1", "images: [{source: a:1, pin: }]", "registries: [{host: a.io, ca_file: ''}]",
		"trust: [{match: '**', unsigned: true, cosign_keys: }]",
	} {
		inFolder(t, "prebake.yaml", content)
		_, err := Load(Input{File: "prebake.yaml"})
		if err == nil || !strings.Contains(err.Error(), "has no value") && !strings.Contains(err.Error(), "is blank") {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestARuleThatNoImageCanReachIsRefused(t *testing.T) {
	inFolder(t, "prebake.yaml", "trust:\n- {match: '**', unsigned: true}\n- {match: example.com/**, cosign_keys: a.pub}")
	_, err := Load(Input{File: "prebake.yaml"})
	wantLines(t, err, "prebake.yaml:3: …would never apply")
}
