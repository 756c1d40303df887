//go:build linux

package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

// newSigner returns a cosign whose public key is at file on the node.
func (r *rig) newSigner(format testsign.Format, file string) testsign.Cosign {
	r.t.Helper()
	signer := testsign.NewCosign(r.t, format)
	key, err := os.ReadFile(signer.PublicKey)
	if err != nil {
		r.t.Fatal(err)
	}
	r.WriteFile(file, string(key))
	return signer
}

func (r *rig) sign(signer testsign.Signer, images ...string) {
	r.t.Helper()
	for _, image := range images {
		signer.Sign(r.t, testsign.Reach(r.t, r.registry, image))
	}
}

func TestOnlySignedImagesAreInstalled(t *testing.T) {
	r := booted(t, "2.4")
	signer := r.newSigner(testsign.Bundle, "/root/release.pub")
	r.newSigner(testsign.Bundle, "/root/other.pub")
	before := r.fingerprint()

	r.sign(signer, r.app)
	r.refuses(r.bakeCommand("--cosign-key /root/release.pub "+r.app), r.pause, "has no signature")
	r.sign(signer, r.pause)
	r.Must("mv " + r.fetch(r.app) + " /var/tmp/unsigned.tar")
	r.WriteFile("/root/aliased.yaml", "version: 1\nimages: [{source: '"+r.app+"', aliases: [0.example.com/alias:1]}]")
	r.Must("mv " + r.fetch("-f /root/aliased.yaml") + " /var/tmp/aliased.tar")
	bundle := r.fetch("--cosign-key /root/release.pub " + r.app)
	r.registry.Stop()

	r.WriteFile("/root/trust.yaml", "trust: [{match: '**', cosign_keys: other.pub}]")
	install := prebake + " install --json "
	r.refuses(install+"--cosign-key /root/release.pub /var/tmp/unsigned.tar", r.pause, r.app, "has no signature in the bundle")
	r.refuses(install+"--trust /root/trust.yaml "+bundle, r.app, `trust rule "**"`, "another key")
	r.refuses(install+"--cosign-key /root/other.pub - <"+bundle, "another key")
	r.refuses(install+"--cosign-key /root/other.pub --dry-run "+bundle, "another key")
	r.equal("the node after refusals", r.fingerprint(), before)
	r.Must("test ! -e /var/lib/prebake")

	// With no policy, the bundle's own word for its signers does not reach the receipt.
	r.refuses(install+bundle, "nothing would check that")
	r.Must(install + "--no-trust " + bundle)
	if inventory := r.Must("prebake inventory"); strings.Contains(inventory, signer.Identity()) || !strings.Contains(inventory, `"never"`) {
		t.Errorf("nothing was verified, but the inventory is\n%s", inventory)
	}

	result := decode[builder.InstallResult](t, r.Must(install+"--cosign-key /root/release.pub - <"+bundle))
	for _, image := range result.Images {
		if len(image.Signers) != 1 || image.Signers[0].Identity != signer.Identity() {
			t.Errorf("%s has the signers %+v", image.Source, image.Signers)
		}
	}
	if again := decode[builder.InstallResult](t, r.Must(install+"--cosign-key /root/release.pub "+bundle)); again.Changed {
		t.Error("a second install changed the node")
	}
	inventory := r.Must("prebake inventory")
	r.contains(inventory, signer.Identity(), `"install"`, `"linux/amd64"`, r.app)
	r.equal("the receipt's inventory", r.Must("prebake inventory /var/lib/prebake/receipt.json"), inventory)

	r.Must(install + "--group team /var/tmp/aliased.tar")
	if shared := r.Must("prebake inventory"); strings.Count(shared, `"bom-ref"`) != 2 || !strings.Contains(shared, `"team"`) {
		t.Errorf("with an image in two groups, the inventory is\n%s", shared)
	}
	r.Reboot()
	r.mustRunPod(r.app)
}

func TestBakeRecordsTheSigner(t *testing.T) {
	r := booted(t, "2.4")
	signer := r.newSigner(testsign.Tag, "/root/release.pub")
	r.sign(signer, r.pause, r.app)
	r.bake("--platform all --cosign-key /root/release.pub " + r.app)
	if receipt := r.ReadFile("/var/lib/prebake/receipt.json"); strings.Count(receipt, signer.Identity()) != 2 {
		t.Errorf("the receipt is\n%s", receipt)
	}
}

func TestADeltaThatLeavesOutAttestationsIsVerified(t *testing.T) {
	r := booted(t, "2.4")
	signer := r.newSigner(testsign.Bundle, "/root/release.pub")
	r.sign(signer, r.pause)
	signer.Attest(t, testsign.Reach(t, r.registry, r.app))
	r.Must("mv " + r.fetch("--referrers "+r.app) + " /root/base.tar; " + prebake + " install /root/base.tar")
	since := "--referrers --since /root/base.tar " + r.app
	r.Must("mv " + r.fetch(since) + " /root/attested.tar")
	r.sign(signer, r.app)
	signed := r.fetch(since)
	r.registry.Stop()

	for _, from := range []string{"", "- <"} {
		install := prebake + " install --cosign-key /root/release.pub " + from
		r.refuses(install+"/root/attested.tar", r.app, "has no valid signature")
		r.Must(install + signed)
	}
	r.mustRunPod(r.app)
}

func TestNoAttachmentBecomesAnImage(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		other := testregistry.Image(t, "linux/riscv64", testnode.Layer(t, testnode.File("other", "")))
		multi := r.registry.Push("multi:1", testregistry.Index(t, testnode.PauseImage(t, "multi"), other, testregistry.Attestation(t, "multi")))
		for _, format := range []testsign.Format{testsign.Tag, testsign.Bundle} {
			signer := testsign.NewKeyless(t, format)
			r.sign(signer, multi)
			signer.Attest(t, testsign.Reach(t, r.registry, multi))
		}
		bundle := r.fetch("--platform all --referrers " + multi)
		r.registry.Stop()
		info := decode[builder.BundleInfo](t, r.Must(prebake+" inspect --json "+bundle))
		if info.Images[1].Attachments != 4 {
			t.Fatalf("the bundle has %+v", info.Images)
		}
		wantOnlyTheImages := func(namespace string) {
			t.Helper()
			r.equal("the digests of the images in "+namespace,
				r.Must("ctr -n "+namespace+" images ls | awk 'NR > 1 { print $3 }' | sort -u | xargs"),
				min(info.Images[0].Digest, info.Images[1].Digest)+" "+max(info.Images[0].Digest, info.Images[1].Digest))
		}

		r.Must("ctr -n plain images import " + bundle)
		wantOnlyTheImages("plain")
		r.Must(prebake + " install " + bundle)
		wantOnlyTheImages("k8s.io")
		r.mustRunPod(multi)
	})
}
