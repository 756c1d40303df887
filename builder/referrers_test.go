//go:build linux

package builder

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// discoverReferrers returns the digests of what oras finds attached to an image.
func discoverReferrers(t *testing.T, oras testsign.Program, reference string) []string {
	t.Helper()
	var index ocispec.Index
	if err := json.Unmarshal([]byte(oras.Run(t, "", "discover", "--plain-http", "--format=json", reference)), &index); err != nil {
		t.Fatal(err)
	}
	var digests []string
	for _, referrer := range index.Manifests {
		digests = append(digests, referrer.Digest.String())
	}
	slices.Sort(digests)
	return digests
}

func TestSignaturesCrossTheGap(t *testing.T) {
	underTag, oras := testsign.NewCosign(t, testsign.Tag), testsign.NewProgram(t, "oras")
	asReferrer := testsign.NewCosign(t, testsign.Bundle)
	notation := testsign.NewNotation(t, "release", "jws")
	for _, fromAPI := range []bool{true, false} {
		t.Run(fmt.Sprint("the source has the referrers API: ", fromAPI), func(t *testing.T) {
			r := newTrustRig(t)
			to := strictRegistry(t)
			if fromAPI {
				r.useReferrersAPI()
			} else {
				to.ServeReferrers()
			}
			image := r.push("app", "1")
			underTag.Sign(t, image.pinned)
			underTag.Attest(t, image.pinned)
			asReferrer.Sign(t, image.pinned)
			notation.Sign(t, image.pinned)
			sbomFile := r.write("sbom.json", []byte(`{"spdxVersion":"SPDX-2.3"}`))
			sbom := r.reg.Host + "/app@" + oras.Run(t, filepath.Dir(sbomFile), "attach", "--plain-http", "--artifact-type=application/spdx+json",
				"--format=go-template={{.digest}}", image.pinned, "sbom.json")
			underTag.Sign(t, sbom)
			attached := discoverReferrers(t, oras, image.pinned)

			r.only(image.tagged)
			r.opts.Spec.Platforms = []string{spec.AllPlatforms}
			r.opts.Referrers = true
			const all = 6
			if got := r.fetch().Images[0]; !got.Whole || got.Attachments != all {
				t.Errorf("got %+v, want the whole index and %d attachments", got, all)
			}
			r.reg.Stop()
			_, err := r.inspect(r.out, notation.Rule())
			r.check(err)

			for range 2 { // a second push adds nothing
				result, err := Push(t.Context(), r.out, to.Host, PushOptions{Reporting: r.opts.Reporting})
				r.check(err)
				if got := result.Images[0]; got.Digest != image.digest || got.Attachments != all {
					t.Errorf("got %+v, want the digest %s", got, image.digest)
				}
			}
			there := to.Host + "/app:1"
			r.check(underTag.Verify(t, "verify", there))
			r.check(underTag.Verify(t, "verify-attestation", there))
			r.check(asReferrer.Verify(t, "verify", there))
			r.check(underTag.Verify(t, "verify", strings.Replace(sbom, r.reg.Host, to.Host, 1)))
			if got := discoverReferrers(t, oras, there); len(got) != 3 || !slices.Equal(got, attached) {
				t.Errorf("oras finds %q there, and found %q at the source", got, attached)
			}
			oras.Run(t, t.TempDir(), "copy", "--recursive", "--from-plain-http", "--to-oci-layout", there, "every-blob:1")
		})
	}
}

func TestPushKeepsTheSignaturesThatAreThere(t *testing.T) {
	ours, theirs := testsign.NewCosign(t, testsign.Tag), testsign.NewCosign(t, testsign.Tag)
	r := newTrustRig(t, ours.Rule())
	image := r.push("app", "1")
	ours.Sign(t, image.pinned)
	r.only(image.tagged)
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}
	r.fetch()

	to := testregistry.New(t)
	there := to.Push("app:1", testregistry.Multi(t, "app1"))
	theirs.Sign(t, to.Host+"/app@"+image.digest)
	_, err := Push(t.Context(), r.out, to.Host, PushOptions{Trust: r.opts.Spec.Trust})
	r.check(err)
	r.check(ours.Verify(t, "verify", there))
	r.check(theirs.Verify(t, "verify", there))
}

func TestReferrersOnALaterPage(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Bundle)
	r := newTrustRig(t, signer.Rule())
	r.useReferrersAPI()
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	r.only(image.tagged)
	pageTo := func(next string) {
		r.reg.Intercept(func(w http.ResponseWriter, req *http.Request) {
			if !strings.Contains(req.URL.Path, "/referrers/") || req.URL.RawQuery == "page=2" {
				r.reg.Store.ServeHTTP(w, req)
				return
			}
			w.Header().Set("Link", "<"+next+`>; rel="next"`)
			fmt.Fprintf(w, `{"schemaVersion":2,"mediaType":%q,"manifests":[]}`, ocispec.MediaTypeImageIndex)
		})
	}
	pageTo("?page=2")
	r.fetch()
	pageTo("?page=1")
	r.wantUntrusted(r.refuse("than the limit"))
	other := testregistry.New(t)
	pageTo("http://" + other.Host + "/v2/app/referrers/" + image.digest)
	r.wantUntrusted(r.refuse("not its own"))
}

func TestWhatAMirrorHasAttachedDoesNotHideTheRegistrysSignature(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t)
	image := r.push("app", "1")
	signer.Sign(t, image.pinned)
	mirror := testregistry.New(t)
	mirror.Push("app:1", testregistry.Multi(t, "app1"))
	testsign.Attach(t, mirror.Host+"/app@"+image.digest, ".sbom", testsign.Layer{MediaType: "text/spdx", Data: []byte("an SBOM")})

	r.only(image.tagged)
	r.opts.Spec.Registries = []spec.Registry{{Host: r.reg.Host, Mirrors: []string{mirror.Host}}}
	r.opts.Referrers = true
	r.fetch()
	_, err := r.inspect(r.out, signer.Rule())
	r.check(err)
	if !strings.Contains(string(r.read(r.out)), "an SBOM") {
		t.Error("the mirror's attachment is lost")
	}
}

func TestARegistryThatIsOutOfReachIsAskedForReferrersOnce(t *testing.T) {
	r := newFetchRig(t)
	gone := testregistry.New(t)
	gone.Stop()
	r.opts.Referrers = true
	r.opts.Spec.Pause.Source = gone.Host + "/pause:3.10"
	r.opts.Spec.Registries = []spec.Registry{{Host: gone.Host, Mirrors: []string{r.reg.Host}}}
	r.fetch()
	if asked := r.reg.Requests("/referrers/"); len(asked) < 2 || strings.Count(r.log.String(), "not every registry answered") != 1 {
		t.Errorf("the mirror got %v, and the log is:\n%s", asked, &r.log)
	}
}
