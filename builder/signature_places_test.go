//go:build linux

package builder

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

var cosignFormats = map[string]testsign.Format{"cosign 2": testsign.Tag, "cosign 3": testsign.Bundle}

func TestSignaturesInAnotherRepository(t *testing.T) {
	for name, format := range cosignFormats {
		t.Run(name, func(t *testing.T) {
			signer := testsign.NewCosign(t, format)
			r := newTrustRig(t, signer.Rule())
			image := r.push("app", "1")
			signatures := r.reg.Host + "/signatures"
			signer.In(signatures).Sign(t, image.pinned)
			if format == testsign.Tag { // cosign 3.0 writes its newer format to COSIGN_REPOSITORY, but does not read it from there.
				r.check(signer.In(signatures).Verify(t, "verify", image.tagged))
			}
			r.refuseImage(image, "has no signature")

			t.Setenv("COSIGN_REPOSITORY", signatures)
			r.fetch()
			t.Setenv("COSIGN_REPOSITORY", signatures+":latest")
			_ = r.refuse("COSIGN_REPOSITORY", "write only the repository")

			// The rule's own setting beats the variable.
			t.Setenv("COSIGN_REPOSITORY", r.reg.Host+"/elsewhere")
			r.opts.Spec.Trust[0].SignatureRepository = signatures
			r.opts.Spec.Platforms, r.opts.Referrers = []string{spec.AllPlatforms}, true
			r.fetch()

			// A push puts the signature beside the image, where the same rule still finds it.
			to := testregistry.New(t)
			_, err := Push(t.Context(), r.out, to.Host, pushTrusting(r))
			r.check(err)
			r.check(signer.Verify(t, "verify", to.Host+"/app:1"))
			r.reg.Stop()
			r.only(to.Host + "/app:1")
			r.opts.Referrers = false
			r.fetch()
		})
	}
}

func TestEveryLocalFormBringsEitherFormat(t *testing.T) {
	for name, format := range cosignFormats {
		t.Run(name, func(t *testing.T) {
			signer := testsign.NewCosign(t, format)
			cosign, oras := testsign.NewProgram(t, "cosign"), testsign.NewProgram(t, "oras")
			r := newTrustRig(t, signer.Rule())
			index, dir := r.push("app", "1"), t.TempDir()
			manifest := testregistry.Image(t, "linux/amd64", testregistry.Layer("single", 1000))
			r.reg.Push("app:single", manifest)
			single := r.reg.Host + "/app@" + testregistry.Digest(t, manifest)
			signer.Sign(t, index.pinned)
			signer.Sign(t, single)

			cosign.Run(t, dir, "save", "--dir=saved-index", index.pinned)
			cosign.Run(t, dir, "save", "--dir=saved-manifest", single)
			oras.Run(t, dir, "copy", "--recursive", "--from-plain-http", "--to-oci-layout", index.tagged, "copied:1")
			if format == testsign.Tag {
				tag := bundle.SubjectTag(digest.Digest(index.digest), bundle.SignatureSuffix)
				oras.Run(t, dir, "copy", "--from-plain-http", "--to-oci-layout", r.reg.Host+"/app:"+tag, "copied:"+tag)
			}
			r.only(index.tagged)
			_, err := Fetch(t.Context(), filepath.Join(dir, "bundle.tar.zst"), r.opts)
			r.check(err)
			r.reg.Stop()

			sources := []string{"bundle.tar.zst"}
			for _, folder := range []string{"saved-index", "saved-manifest", "copied"} {
				for _, archive := range []string{folder + ".tar", folder + ".tar.gz"} {
					r.check(exec.Command("tar", "-caf", filepath.Join(dir, archive), "-C", filepath.Join(dir, folder), ".").Run())
				}
				sources = append(sources, folder, folder+".tar", folder+".tar.gz")
			}
			for _, source := range sources {
				r.opts.Spec.Images = []spec.Image{{Source: filepath.Join(dir, source), Aliases: []string{"example.com/app:1"}}}
				if _, err := Fetch(t.Context(), r.out, r.opts); err != nil {
					t.Errorf("%s: %v", source, err)
					continue
				}
				_, err = r.inspect(r.out, signer.Rule())
				r.check(err)
			}
		})
	}
}

func TestTheAdviceForAFailedLookUpFitsIt(t *testing.T) {
	r := newTrustRig(t, testsign.NewKeyless(t, testsign.Tag).Rule())
	image := r.push("app", "1")
	r.only(image.tagged)
	r.reg.Intercept(testregistry.ForbidsMissingTags()(r.reg.Store))
	artifactory := r.refuse("has no signature", "403", "Artifactory answers so when the tag does not exist")
	r.fault("/referrers/", forEver, answerStatus(http.StatusForbidden))
	proxy := r.refuse("has no signature", "403", "allow /v2/NAME/referrers/")
	for _, err := range []error{artifactory, proxy} {
		if r.wantUntrusted(err); strings.Contains(err.Error(), "docker login") {
			t.Errorf("the image was readable, yet: %v", err)
		}
	}
}

func TestAFallbackTagWithNoIndexMeansNoReferrers(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.reg.Push("app:"+bundle.SubjectTag(digest.Digest(image.digest), ""), testregistry.Image(t, "linux/amd64"))
	r.check(signer.Verify(t, "verify", image.tagged))
	r.only(image.tagged)
	r.opts.Referrers = true
	if got := r.fetch().Images[0].Attachments; got != 1 {
		t.Errorf("the bundle has %d attachments, want the signature alone", got)
	}
}

func TestAStaleSignatureInAMirrorDoesNotHideTheRegistrysOne(t *testing.T) {
	signer, retired := testsign.NewKeyless(t, testsign.Tag), testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	mirror := testregistry.New(t)
	mirror.Push("app:1", testregistry.Multi(t, "app1"))
	retired.Sign(t, mirror.Host+"/app@"+image.digest)
	r.only(image.tagged)
	r.opts.Spec.Registries = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{mirror.Host}}}
	for _, r.opts.Referrers = range []bool{false, true} {
		r.fetch()
		_, err := r.inspect(r.out, signer.Rule())
		r.check(err)
	}
}

func TestTheCacheDoesNotKeepADeletedReferrerAlive(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Bundle)
	r := newTrustRig(t, signer.Rule())
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.only(image.tagged)
	signature := r.fetch().Images[0].Signers[0].Signature
	r.fault(signature, forEver, answerStatus(http.StatusNotFound)) // The fallback tag still lists it.
	r.wantUntrusted(r.refuse("has no signature"))
}

func TestATagNeverStandsInForAnotherDigest(t *testing.T) {
	r := newTrustRig(t)
	image := r.push("app", "1")
	r.only(fmt.Sprintf("%s@%s", image.tagged, image.digest))
	// This cache never serves the index by its digest.
	r.fault(image.digest, forEver, answerStatus(http.StatusNotFound))
	if got := r.fetch().Images[0].Digest; got != image.digest {
		t.Errorf("got %s, want %s", got, image.digest)
	}
	r.reg.Push("app:1", testregistry.Multi(t, "moved"))
	r.opts.CacheDir = t.TempDir()
	_ = r.refuse("404", image.digest)
	r.only(image.pinned)
	_ = r.refuse("404", "may need a tag beside the digest")
}
