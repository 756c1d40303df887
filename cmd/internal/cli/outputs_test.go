//go:build unix

package cli

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func TestNoOutputReplacesAnInput(t *testing.T) {
	g := newTags(t, "a:1", "b:1", "pause:1")
	certificates := testregistry.NewInternet(t, tls.NoClientCert, nil)
	g.mkdir("deploy")
	saved := testarchive.Podman(t, testarchive.Image{Names: []string{"example.com/saved:1"}, Architecture: "amd64", Files: []string{"a"}})
	inputs := map[string]string{
		"prebake.yaml":      g.in("include: base.yaml\npause: ~/pause:1\nplatforms: amd64\nimages: [./saved.tar]\nmanifests: deploy"),
		"base.yaml":         "images_from: images.txt\nregistries: [{host: a.io, ca_file: ca.pem, cert_file: client.pem, key_file: client.key}]",
		"images.txt":        g.in("~/a:1"),
		"deploy/pod.yaml":   g.in("kind: Pod\nspec: {containers: [{name: b, image: ~/b:1}]}"),
		"deploy/other.yaml": "kind: Namespace",
		"saved.tar":         string(saved.Pack(testarchive.Packing{})),
		"trust.yaml":        "trust: [{match: '**', unsigned: true}]",
		"ca.pem":            g.read(certificates.CertFile),
		"client.pem":        g.read(certificates.CertFile),
		"client.key":        g.read(certificates.KeyFile),
		"cosign.key":        "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----\n",
		"program":           "#!/bin/sh\n",

		filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"): "{}",
	}
	for name, content := range inputs {
		g.write(name, content)
	}
	g.run("lock", 0)
	g.run("fetch -o old.tar", 0)
	g.run("fetch -o delta.tar --since old.tar", 0)
	if err := os.Symlink("base.yaml", "link"); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"prebake.lock", "old.tar", "link"} {
		inputs[name] = g.read(name)
	}

	for name, content := range inputs {
		g.run("fetch --trust trust.yaml --since old.tar -o "+name, 2, "would replace")
		if g.read(name) != content {
			t.Errorf("%s has changed", name)
		}
	}
	g.run("join -o old.tar old.tar delta.tar", 2, "would replace")
	g.run("join -o delta.tar old.tar delta.tar", 2, "would replace")
	g.run("lock --lock-file prebake.yaml", 1, "may be something else")
	g.run("lock --lock-file old.tar", 1, "may be something else")
	g.write("images.lock", g.in("~/a:1"))
	g.run("lock --images-from images.lock --lock-file images.lock", 2, "would replace")
	if g.read("images.lock") != g.in("~/a:1") {
		t.Error("the lock replaced its own list")
	}

	g.run("fetch -o old.tar", 0)
	g.write("prebake.lock", "<<<<<<< HEAD\n")
	g.run("lock", 0, "Wrote")
	g.write("from-mktemp", "")
	g.run("lock --lock-file from-mktemp", 0, "Wrote")
}

func TestFilesThatHoldImagesAreForTheirOwnerAlone(t *testing.T) {
	g := newTags(t, "pause:1")
	g.write("prebake.yaml", g.in("pause: ~/pause:1"))
	g.write("earlier.tar", "readable by all")
	g.run("fetch -o earlier.tar", 0)
	g.run("fetch -o delta.tar.zst --since earlier.tar", 0)
	g.run("join -o joined.tar earlier.tar delta.tar.zst", 0)
	exported := strings.TrimSpace(g.run("export joined.tar -o scan", 0))
	for _, name := range []string{"earlier.tar", "delta.tar.zst", "joined.tar", exported} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: got %v, %v", name, info.Mode(), err)
		}
	}
}

// Each place is filled with each secret. Whether or not the command fails, it must not print the secret.
func TestAMistypedSecretIsNeverPrinted(t *testing.T) {
	s := newShell(t)
	secrets := []string{
		"me:HUNTER@127.0.0.1:1/app", "https://me:HUNTER@127.0.0.1:1/app", "HUNTER@127.0.0.1:1/app", "ghp_HUNTER0123456789abcdefghijklmnopqrst",
		"q7HUNTERxLm2/Vb9+KdTz4RwNc8YeJs1UaGp5HoF", `-----BEGIN EC PRIVATE KEY-----\nHUNTER\n-----END EC PRIVATE KEY-----`,
	}
	inSpec := []string{
		`include: "S"`, `images_from: "S"`, `manifests: "S"`, `platforms: "S"`, `images: [{source: "S"}]`, `"S": 1`, `version: "S"`,
		`images: [{source: ./a.tar, aliases: "S"}]`, `images: [{source: ./a.tar, eks_regions: "S"}]`, `images: [{source: ./a.tar, pin: "S"}]`,
		`trust: [{match: "S", unsigned: true}]`, `trust: [{match: "**", cosign_keys: "S"}]`, `ignore: "S"`,
		`registries: [{host: "S"}]`, `registries: [{host: a.io, mirrors: "S"}]`, `registries: [{host: a.io, proxy: "S"}]`,
	}
	inFlags := []string{"--file=S", "--trust=S", "--cosign-key=S", "--plain-http=S", "--lock-file=S", "--platform=S", "--concurrency=S", "--since=S", "S"}
	check := func(place string, args ...string) {
		var printed strings.Builder
		Run(t.Context(), append([]string{"fetch", "--adopt-pause", "-o", "images.tar", "--json"}, args...), strings.NewReader(""), &printed, &printed)
		if strings.Contains(strings.ToUpper(printed.String()), "HUNTER") {
			t.Errorf("%s: %s", place, &printed)
		}
	}
	for _, secret := range secrets {
		for _, place := range inSpec {
			s.write("spec.yaml", strings.Replace(place, "S", secret, 1))
			check(place, "-f", "spec.yaml")
		}
		for _, place := range inFlags {
			check(place, strings.Replace(place, "S", strings.ReplaceAll(secret, `\n`, "\n"), 1))
		}
		s.write("spec.yaml", "version: 1")
		s.write("typed.lock", `images: [{source: "`+secret+`", digest: "sha256:`+strings.Repeat("a", 64)+`"}]`)
		check("a lock's source", "-f", "spec.yaml", "--lock-file", "typed.lock", "--locked")
		if got := s.run("diff typed.lock typed.lock", 0); strings.Contains(got, "HUNTER") {
			t.Errorf("diff printed %s", got)
		}
	}
}

func TestNoControlCharacterReachesTheTerminal(t *testing.T) {
	s := newShell(t)
	const forged = `a\e[2K\u009b\nFORGED`
	s.write("empty.lock", "version: 1")
	s.write("forged.lock", `images: [{source: "`+forged+`", digest: "sha256:`+strings.Repeat("a", 64)+`"}]`)
	s.write("pod.yaml", "kind: Pod\nmetadata: {name: \""+forged+"\"}\nspec: {containers: [{name: a, image: a}]}")
	s.write("spec.yaml", `include: "`+forged+`"`)
	for _, line := range []string{
		"diff empty.lock forged.lock", "diff --json empty.lock forged.lock", "images pod.yaml", "coverage --against empty.lock pod.yaml", "lock -f spec.yaml",
	} {
		var printed strings.Builder
		Run(t.Context(), strings.Fields(line), strings.NewReader(""), &printed, &printed)
		if got := printed.String(); !strings.Contains(got, "FORGED") || strings.ContainsAny(got, "\x1b\u009b") || strings.Contains(got, "\nFORGED") {
			t.Errorf("%s printed %q", line, got)
		}
	}
}

func TestASecondBundleInAFileIsRefused(t *testing.T) {
	g := newTags(t, "pause:1")
	for _, name := range []string{"one.tar", "one.tar.zst"} {
		g.run(g.in("fetch --pause-image ~/pause:1 -o ")+name, 0)
		g.write("two", g.read(name)+g.read(name))
		g.run("inspect two", 1, "more data follows")
	}
	g.write("padded.tar", g.read("one.tar")+strings.Repeat("\x00", 10240))
	g.run("inspect padded.tar", 0)
}
