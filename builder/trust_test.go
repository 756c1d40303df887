//go:build linux

package builder

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// signingWay is one way to sign, and the words in which each fault of such a signature is refused.
type signingWay struct {
	name string
	// signers returns one to trust, and a stranger.
	signers func(*testing.T) (trusted, stranger testsign.Signer)
	// suffix is that of the signature's tag. A referrer has none.
	suffix       string
	referrersAPI bool

	byStranger, ofAnother, attestation, changed string
}

func signingWays() []signingWay {
	cosign := func(format testsign.Format) func(*testing.T) (testsign.Signer, testsign.Signer) {
		return func(t *testing.T) (testsign.Signer, testsign.Signer) {
			return testsign.NewCosign(t, format), testsign.NewCosign(t, format)
		}
	}
	keyless := func(format testsign.Format) func(*testing.T) (testsign.Signer, testsign.Signer) {
		return func(t *testing.T) (testsign.Signer, testsign.Signer) {
			trusted := testsign.NewKeyless(t, format)
			stranger := trusted
			stranger.Email = "intern@example.com"
			return trusted, stranger
		}
	}
	notation := func(envelope string) func(*testing.T) (testsign.Signer, testsign.Signer) {
		return func(t *testing.T) (testsign.Signer, testsign.Signer) {
			// Even the name is the same.
			return testsign.NewNotation(t, "release", envelope), testsign.NewNotation(t, "release", envelope)
		}
	}
	const (
		otherKey   = "another key, or what it signs was changed"
		otherImage = "it signs another image"
		otherKind  = "no signature of the kind"
		attested   = "it is an attestation"
	)
	return []signingWay{
		{
			name: "cosign tag", signers: cosign(testsign.Tag), suffix: ".sig",
			byStranger: otherKey, ofAnother: otherImage, attestation: otherKind, changed: otherKey,
		},
		{
			name: "cosign bundle", signers: cosign(testsign.Bundle),
			byStranger: otherKey, ofAnother: otherImage, attestation: attested, changed: otherKey,
		},
		{
			name: "keyless tag", signers: keyless(testsign.Tag), suffix: ".sig", referrersAPI: true,
			byStranger: "intern@example.com", ofAnother: otherImage, attestation: "it signs a statement of type", changed: "does not match",
		},
		{
			name: "keyless bundle", signers: keyless(testsign.Bundle), referrersAPI: true,
			byStranger: "intern@example.com", ofAnother: otherImage, attestation: attested, changed: "failed to verify log inclusion",
		},
		{
			name: "notation jws", signers: notation("jws"), referrersAPI: true,
			byStranger: "trusted certificate", ofAnother: otherImage, attestation: otherKind, changed: "signature is invalid",
		},
		{
			name: "notation cose", signers: notation("cose"),
			byStranger: "trusted certificate", ofAnother: otherImage, attestation: otherKind, changed: "signature is invalid",
		},
	}
}

func TestSignatures(t *testing.T) {
	for _, way := range signingWays() {
		t.Run(way.name, func(t *testing.T) {
			trusted, stranger := way.signers(t)
			rig := newTrustRig(t, trusted.Rule())
			if way.referrersAPI {
				rig.useReferrersAPI()
			}
			s := signatureSuite{signingWay: way, trusted: trusted, stranger: stranger, good: rig.push("app", "good")}
			trusted.Sign(t, s.good.pinned)
			for _, test := range []struct {
				name string
				run  func(trustRig)
			}{
				{"accepted, and again offline", s.accepted},
				{"no signature", s.unsigned},
				{"another key or identity", s.signedByStranger},
				{"a good signature of another image", s.transplanted},
				{"an attestation in place of a signature", s.onlyAttested},
				{"a changed payload", s.changedPayload},
				{"a manifest that the signed index does not list", s.unlisted},
				{"a registry that errs on the look-up", s.lookUpFails},
				{"a bundle whose signatures were stripped", s.stripped},
			} {
				t.Run(test.name, func(t *testing.T) {
					r := trustRig{&fetchRig{T: t, reg: rig.reg, opts: rig.opts, out: filepath.Join(t.TempDir(), "images.tar")}}
					r.opts.CacheDir = t.TempDir()
					r.reg.Intercept(nil)
					test.run(r)
				})
			}
		})
	}
}

type signatureSuite struct {
	signingWay
	trusted, stranger testsign.Signer
	// good is signed by trusted.
	good pushed
}

func (s signatureSuite) accepted(r trustRig) {
	r.only(s.good.tagged)
	fetched := r.fetch()
	r.reg.Intercept(http.NotFound)
	inspected, err := r.inspect(r.out, s.trusted.Rule())
	r.check(err)
	for _, info := range []*BundleInfo{fetched, inspected} {
		if signers := info.Images[0].Signers; len(signers) != 1 || signers[0].Identity != s.trusted.Identity() || signers[0].Rule != "**" {
			r.Errorf("signers are %+v, want %s", signers, s.trusted.Identity())
		}
	}
	if asked := r.reg.Requests(""); len(asked) > 0 {
		r.Errorf("inspect asked the registry: %q", asked)
	}

	// What the bundle records of its signers counts for nothing.
	_, err = r.inspect(r.out, s.stranger.Rule())
	r.wantUntrusted(err, s.good.tagged, "no valid signature")
	unchecked, err := r.inspect(r.out)
	r.check(err)
	if signers := unchecked.Images[0].Signers; signers != nil {
		r.Errorf("with no policy, inspect reports the signers %+v", signers)
	}
}

func (s signatureSuite) unsigned(r trustRig) {
	image := r.push("app", "unsigned")
	r.refuseImage(image, image.digest+" has no signature")
}

func (s signatureSuite) signedByStranger(r trustRig) {
	image := r.push("app", "stranger")
	s.stranger.Sign(r, image.pinned)
	r.refuseImage(image, s.byStranger)
}

func (s signatureSuite) transplanted(r trustRig) {
	image := r.push("app", "transplanted")
	testsign.Attach(r, image.pinned, s.suffix, testsign.Attached(r, s.good.pinned, s.suffix))
	r.refuseImage(image, s.ofAnother)
}

func (s signatureSuite) onlyAttested(r trustRig) {
	image := r.push("app", "attested")
	s.trusted.Attest(r, image.pinned)
	if s.suffix != "" {
		testsign.Attach(r, image.pinned, s.suffix, testsign.Attached(r, image.pinned, ".att"))
	}
	r.refuseImage(image, s.attestation)
}

func (s signatureSuite) changedPayload(r trustRig) {
	image := r.push("app", "changed")
	testsign.Attach(r, image.pinned, s.suffix, retarget(r.T, testsign.Attached(r, s.good.pinned, s.suffix), s.good, image))
	r.refuseImage(image, s.changed)
}

func (s signatureSuite) unlisted(r trustRig) {
	layer := testregistry.Layer("unlisted", 1000)
	manifest := testregistry.Image(r, "linux/amd64", layer)
	image := pushed{tagged: r.reg.Push("app:unlisted", manifest), layer: testregistry.Digest(r, layer)}
	r.refuseImage(image, "has no signature")

	// The registry gives it when asked for the manifest that the signed index does list.
	r.only(s.good.tagged)
	r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
		listed := testregistry.Digest(r, testregistry.Image(r, "linux/amd64", testregistry.Layer("appgoodlinux/amd64", 1000)))
		req.URL.Path = strings.Replace(req.URL.Path, listed, "unlisted", 1)
		r.reg.Store.ServeHTTP(w, req)
	})
	_ = r.refuse("corrupt")
	r.reg.Intercept(nil)

	// A bundle has it under the signed image's tag, beside that one's signature.
	r.fetch()
	r.only(image.tagged)
	r.opts.Spec.Trust = nil
	other := filepath.Join(r.TempDir(), "other.tar")
	_, err := Fetch(r.Context(), other, r.opts)
	r.check(err)
	f, err := bundle.Open(r.Context(), other, bundle.OpenOptions{})
	r.check(err)
	defer f.Close()
	forged := r.rewrite(func(images []bundle.Image) {
		images[0].Target = f.Images[0].Target
		images[0].Names = []string{s.good.tagged}
		images[0].Attachments[0].Subject = images[0].Target.Digest
		if s.suffix != "" {
			images[0].Attachments[0].Tag = bundle.SubjectTag(images[0].Target.Digest, s.suffix)
		}
	}, other)
	_, err = r.inspect(forged, s.trusted.Rule())
	r.wantUntrusted(err, s.ofAnother)
}

func (s signatureSuite) lookUpFails(r trustRig) {
	// Notation writes the fallback tag even where the registry has the referrers API.
	hasFallbackTag := r.reg.Answer(httptest.NewRequest(http.MethodHead, "/v2/app/manifests/"+strings.Replace(s.good.digest, ":", "-", 1), nil)).Code == http.StatusOK
	for _, status := range []int{http.StatusInternalServerError, http.StatusForbidden} {
		for place, isOnlyPlace := range map[string]bool{
			`\.sig$`:                    s.suffix != "",
			"/referrers/":               s.suffix == "" && !hasFallbackTag,
			"/sha256-[[:xdigit:]]{64}$": s.suffix == "" && !s.referrersAPI,
		} {
			r.reg.Intercept(testregistry.Before(func(w http.ResponseWriter, call testregistry.Call) bool {
				return regexp.MustCompile(place).MatchString(call.URL.Path) && testregistry.Refuse(w, status, "FAULT")
			})(r.reg.Store))
			if isOnlyPlace {
				r.refuseImage(s.good, "looking up its signatures", http.StatusText(status))
			} else {
				r.only(s.good.tagged)
				r.fetch()
			}
		}
	}
}

func (s signatureSuite) stripped(r trustRig) {
	r.only(s.good.tagged)
	r.fetch()
	stripped := r.rewrite(func(images []bundle.Image) { images[0].Attachments = nil })
	if !bytes.Contains(r.read(stripped), []byte("prebake.image.signers")) {
		r.Fatal("the bundle should still claim its signers")
	}
	_, err := r.inspect(stripped, s.trusted.Rule())
	r.wantUntrusted(err, s.good.tagged, `trust rule "**"`, "has no signature in the bundle")
}
