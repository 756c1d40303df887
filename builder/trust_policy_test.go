//go:build linux

package builder

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

func TestPauseIsHeldToThePolicy(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	r.only()
	pause := r.push("pause", "3.11")
	r.opts.Spec.Pause = spec.Pause{Source: pause.tagged}
	r.wantUntrusted(r.refuse(pause.tagged, "has no signature"))

	signer.Sign(t, pause.pinned)
	r.opts.Spec.Trust[0].Match = r.reg.Host + "/pause" // its name under localhost/ needs no rule
	if signers := r.fetch().Images[0].Signers; len(signers) != 1 {
		t.Errorf("pause has the signers %+v", signers)
	}
}

func TestTheCacheAndALockAreNoWayPastThePolicy(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t)
	image := r.push("app", "1")
	r.only(image.tagged)
	locked, err := Lock(t.Context(), r.opts)
	r.check(err)
	r.opts.Spec.Lock = locked.Lock
	r.fetch()

	r.opts.Spec.Trust = []spec.TrustRule{signer.Rule()}
	r.wantUntrusted(r.refuse(image.tagged, "has no signature"))
	signer.Sign(t, image.pinned)
	r.fetch()

	// The cache has the signature now, but the registry has withdrawn it.
	r.reg.Intercept(http.NotFound)
	r.wantUntrusted(r.refuse(image.tagged, "has no signature"))
}

func TestLocalArchivesAreHeldToThePolicy(t *testing.T) {
	signer, oras := testsign.NewCosign(t, testsign.Tag), testsign.NewProgram(t, "oras")
	referrer := signer
	referrer.Format = testsign.Bundle
	cosign := testsign.NewProgram(t, "cosign")
	r := newTrustRig(t)
	underTag, asReferrer, unsigned := r.push("app", "tag"), r.push("app", "referrer"), r.push("app", "unsigned")
	signer.Sign(t, underTag.pinned)
	referrer.Sign(t, asReferrer.pinned)

	dir := t.TempDir()
	cosign.Run(t, dir, "save", "--dir=saved", underTag.pinned)
	oras.Run(t, dir, "copy", "--recursive", "--from-plain-http", "--to-oci-layout", asReferrer.tagged, "copied:1")
	oras.Run(t, dir, "copy", "--recursive", "--from-plain-http", "--to-oci-layout", unsigned.tagged, "unsigned:1")
	r.only(underTag.tagged)
	r.opts.Spec.Trust = []spec.TrustRule{signer.Rule()}
	_, err := Fetch(t.Context(), filepath.Join(dir, "bundle.tar"), r.opts)
	r.check(err)
	r.reg.Stop()

	use := func(source string) {
		r.opts.Spec.Images = []spec.Image{{Source: fmt.Sprintf(source, dir), Aliases: []string{"example.com/app:1"}}}
	}
	for _, source := range []string{"%s/saved", "oci:%s/copied:1", "%s/bundle.tar"} {
		use(source)
		if images := r.fetch().Images; len(images) != 1 || len(images[0].Signers) != 1 {
			t.Errorf("%s gives %+v", source, images)
		}
		_, err = r.inspect(r.out, signer.Rule())
		r.check(err)
	}
	r.opts.Spec.Trust = []spec.TrustRule{{Match: "**", Unsigned: true}}
	r.fetch()
	if bytes.Contains(r.read(r.out), []byte("prebake.image.signers")) {
		t.Error("with no signature checked, a bundle took over another's word for its signers")
	}

	r.opts.Spec.Trust = []spec.TrustRule{signer.Rule()}
	use("oci:%s/unsigned:1")
	r.wantUntrusted(r.refuse("example.com/app", "has no signature"))
}

func TestWhichRuleDecides(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Bundle)
	r := newTrustRig(t)
	signed, loose := r.push("team/app", "1"), r.push("tools/debug", "1")
	signer.Sign(t, signed.pinned)
	team := signer.Rule()
	team.Match = r.reg.Host + "/team/**"
	rest := spec.TrustRule{Match: "**", Unsigned: true}
	r.only(signed.tagged, loose.tagged)

	r.opts.Spec.Trust = []spec.TrustRule{team}
	r.wantUntrusted(r.refuse(loose.tagged, "no trust rule matches"))

	r.opts.Spec.Trust = []spec.TrustRule{team, rest}
	if images := r.fetch().Images; len(images[0].Signers) != 1 || len(images[1].Signers) != 0 {
		t.Errorf("got %+v", images)
	}

	// Pods ask by name, so neither a bundle's word for the source nor an alias takes an image past its rule.
	renamed := r.rewrite(func(images []bundle.Image) { images[1].Names = append(images[1].Names, r.reg.Host+"/team/app:2") })
	_, err := r.inspect(renamed, team, rest)
	r.wantUntrusted(err, loose.tagged, team.Match)
	posing := r.rewrite(func(images []bundle.Image) {
		images[0].Names = append(images[0].Names, r.reg.Host+"/team/app@"+loose.digest)
	})
	_, err = r.inspect(posing, team, rest)
	r.wantUntrusted(err, "but the digest "+signed.digest)
	// An archive may hold one platform under the digest of its index.
	partial := r.rewrite(func(images []bundle.Image) {
		images[1].Names = append(images[1].Names, r.reg.Host+"/tools/debug@"+signed.digest)
	})
	_, err = r.inspect(partial, team, rest)
	r.check(err)
	r.opts.Spec.Images[1].Aliases = []string{r.reg.Host + "/team/debug:1"}
	r.wantUntrusted(r.refuse(loose.tagged, team.Match, "has no signature"))
}

func TestAnyOneKeyIsEnoughAndABadSignatureBesideItDoesNoHarm(t *testing.T) {
	old, current, stranger := testsign.NewCosign(t, testsign.Tag), testsign.NewCosign(t, testsign.Tag), testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t, spec.TrustRule{Match: "**", CosignKeys: []string{old.PublicKey, current.PublicKey}})
	image := r.push("app", "1")
	stranger.Sign(t, image.pinned)
	current.Sign(t, image.pinned)
	r.only(image.tagged)
	if got := r.fetch().Images[0].Signers[0].Identity; got != current.Identity() {
		t.Errorf("the signer is %s, want %s", got, current.Identity())
	}

	key := string(r.read(current.PublicKey))
	windows := strings.ReplaceAll(key, "\n", "\r\n")
	powerShell := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(windows)) {
		powerShell = append(powerShell, byte(unit), byte(unit>>8))
	}
	for name, saved := range map[string]string{
		"CRLF and a BOM":  "\ufeff" + windows,
		"UTF-16":          string(powerShell),
		"no last newline": strings.TrimSpace(key),
		"after another":   string(r.read(old.PublicKey)) + key,
	} {
		if _, err := r.inspect(r.out, spec.TrustRule{Match: "**", CosignKeys: []string{r.write("key.pub", []byte(saved))}}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for file, want := range map[string]string{
		filepath.Join(filepath.Dir(current.PublicKey), "cosign.key"): "it is a private key",
		r.write("empty.pub", nil):                                    "holds no public key",
		filepath.Join(r.home, "absent.pub"):                          "absent.pub",
	} {
		r.wantError(ValidateTrust([]spec.TrustRule{{Match: "**", CosignKeys: []string{file}}}), want)
	}
}

func TestKeylessNeedsTheIssuerAndTheRoot(t *testing.T) {
	for _, format := range []testsign.Format{testsign.Tag, testsign.Bundle} {
		signer := testsign.NewKeyless(t, format)
		r := newTrustRig(t, signer.Rule())
		image := r.push("app", "1")
		signer.Sign(t, image.pinned)
		r.only(image.tagged)
		r.fetch()
		for name, c := range map[string]struct {
			edit func(*spec.Keyless)
			pass bool
		}{
			"another issuer":        {edit: func(k *spec.Keyless) { k.Issuer = "https://other.example.com" }},
			"another root":          {edit: func(k *spec.Keyless) { k.TrustedRoot = testsign.NewKeyless(t, format).Rule().Keyless.TrustedRoot }},
			"part of the identity":  {edit: func(k *spec.Keyless) { k.Identity, k.IdentityRegexp = "", "release@example" }},
			"all of it, by pattern": {edit: func(k *spec.Keyless) { k.Identity, k.IdentityRegexp = "", `\w+@example\.com` }, pass: true},
		} {
			rule := signer.Rule()
			c.edit(rule.Keyless)
			if _, err := r.inspect(r.out, rule); (err == nil) != c.pass {
				t.Errorf("%s, %s: got %v", format, name, err)
			}
		}
	}
}

func TestNotationLevelsThatPassAnySignerAreRefused(t *testing.T) {
	signer := testsign.NewNotation(t, "release", "jws")
	r := newTrustRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.only(image.tagged)
	r.fetch()

	skip := signer.Statement("skip", "*")
	skip.TrustStores, skip.TrustedIdentities = nil, nil
	for policy, want := range map[string]string{
		testsign.TrustPolicy(t, signer.Statement("audit", "*")):                  "does not enforce authenticity",
		testsign.TrustPolicy(t, skip):                                            "does not enforce authenticity",
		testsign.TrustPolicy(t, signer.Statement("strict", "example.com/other")): "no applicable",
	} {
		rule := signer.Rule()
		rule.Notation.TrustPolicy = policy
		_, err := r.inspect(r.out, rule)
		r.wantUntrusted(err, want)
	}
}

func TestABundleKeepsFormatOne(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t)
	image := r.push("app", "1")
	r.only(image.tagged)
	unsigned := r.fetch()
	signer.Sign(t, image.pinned)
	r.reg.Intercept(nil)
	if plain := r.fetch(); plain.SHA256 != unsigned.SHA256 {
		t.Error("with no flag, a signature in the registry changed the bundle")
	}
	if asked := append(r.reg.Requests("/referrers/"), r.reg.Requests(".sig")...); len(asked) > 0 {
		t.Errorf("with no flag, fetch asked for %q", asked)
	}
	if !bytes.Contains(r.read(r.out), []byte(`"prebake.bundle.version":"1"`)) {
		t.Error("the bundle is not of format 1")
	}
}

func TestSignaturesComeBeforeAnyLayerOfAnImage(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	first, last := r.push("app", "1"), r.push("app", "2")
	signer.Sign(t, first.pinned)
	signer.Sign(t, last.pinned)
	r.only(first.tagged, last.tagged)
	r.fetch()

	f, err := os.Open(r.out)
	r.check(err)
	defer f.Close()
	var names []string
	members := tar.NewReader(f)
	for header, err := members.Next(); err == nil; header, err = members.Next() {
		names = append(names, "sha256:"+filepath.Base(header.Name))
	}
	if tail := names[len(names)-2:]; tail[0] != first.layer || tail[1] != last.layer {
		t.Errorf("the bundle ends in %q, want the layers of its images", tail)
	}
}
