//go:build linux

package builder

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// wantSignedDeltaOf checks that the last fetch passes rule by itself, and with base makes whole again.
func (r trustRig) wantSignedDeltaOf(whole *BundleInfo, base string, rule spec.TrustRule) {
	r.Helper()
	_, err := r.inspect(r.out, rule)
	r.check(err)
	joined, err := Join(r.Context(), filepath.Join(r.TempDir(), "joined.tar"), JoinOptions{Delta: r.out, Bases: []string{base}})
	r.check(err)
	if joined.SHA256 != whole.SHA256 {
		r.Error("the joined bundle differs from a plain fetch")
	}
}

func TestADeltaCarriesItsSignatures(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Tag)
	r := newTrustRig(t, signer.Rule())
	first, second := r.push("app", "1"), r.push("app", "2")
	signer.Sign(t, first.pinned)
	signer.Sign(t, second.pinned)
	r.only(first.tagged)
	base := r.fetchAs("base.tar", "")
	r.only(first.tagged, second.tagged)
	whole := r.fetchAs("whole.tar", "")

	r.fetchAs("delta.tar", base.File)
	r.wantSignedDeltaOf(whole, base.File, signer.Rule())
}

func TestADeltaLeavesOutOtherSystemsAndAttachmentsToo(t *testing.T) {
	const size = 1 << 20
	signer := testsign.NewKeyless(t, testsign.Bundle)
	r := newTrustRig(t, signer.Rule())
	index := testregistry.Index(t,
		testregistry.Image(t, "linux/amd64", testregistry.Layer("linux", size)),
		testregistry.Image(t, "windows/amd64", testregistry.Layer("windows", size)),
		testregistry.Image(t, "unknown/unknown", testregistry.Layer("attestation", size)))
	tagged := r.reg.Push("app:1", index)
	pinned := r.reg.Host + "/app@" + testregistry.Digest(t, index)
	signer.Sign(t, pinned)
	testsign.Attach(t, pinned, ".sbom", testsign.Layer{MediaType: "text/spdx", Data: []byte(strings.Repeat("s", size))})
	r.only(tagged)
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}
	r.opts.Referrers = true
	whole := r.fetchAs("base.tar", "")

	if delta := r.fetchAs("delta.tar", whole.File); whole.Size < 4*size || delta.Size > size/10 {
		t.Errorf("nothing is new, but of %d bytes the delta has %d", whole.Size, delta.Size)
	}
	r.wantSignedDeltaOf(whole, whole.File, signer.Rule())
	to := strictRegistry(t)
	for _, file := range []string{whole.File, r.out} {
		_, err := Push(t.Context(), file, to.Host, PushOptions{NoTrust: true})
		r.check(err)
	}
}

func TestADeltaLeavesOutCosignsAttestations(t *testing.T) {
	const size = 1 << 20
	for _, format := range []testsign.Format{testsign.Tag, testsign.Bundle} {
		t.Run(string(format), func(t *testing.T) {
			signer := testsign.NewCosign(t, format)
			r := newTrustRig(t)
			image := r.push("app", "1")
			signer.Sign(t, image.pinned)
			signer.AttestScan(t, image.pinned, strings.Repeat("s", size))
			r.only(image.tagged)
			r.opts.Referrers = true
			whole := r.fetchAs("base.tar", "")

			if delta := r.fetchAs("delta.tar", whole.File); whole.Size < size || delta.Size > size/10 {
				t.Errorf("nothing is new, but of %d bytes the delta has %d", whole.Size, delta.Size)
			}
			r.wantSignedDeltaOf(whole, whole.File, signer.Rule())
		})
	}
}

func TestADeltaCarriesAUsedSignatureThatIsLabelledAnAttestation(t *testing.T) {
	signer := testsign.NewKeyless(t, testsign.Bundle)
	r := newTrustRig(t, signer.Rule())
	image := r.push("app", "1")
	twin := r.reg.Host + "/twin@" + image.digest
	r.reg.Push("twin:1", testregistry.Multi(t, "app1"))
	signer.Sign(t, twin)
	signature := testsign.Attached(t, twin, "")
	signature.ManifestAnnotations = map[string]string{"dev.sigstore.bundle.predicateType": "https://spdx.dev/Document"}
	testsign.Attach(t, image.pinned, "", signature)
	r.only(image.tagged)
	whole := r.fetchAs("base.tar", "")

	r.fetchAs("delta.tar", whole.File)
	r.wantSignedDeltaOf(whole, whole.File, signer.Rule())
}
