//go:build linux

package bundle_test

import (
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

func TestFromASignedImageToItsInventory(t *testing.T) {
	signer := testsign.NewCosign(t, testsign.Bundle)
	t.Setenv("KEY", signer.PublicKey)
	d := newDesk(t)
	t.Setenv("MIRROR", testregistry.New(t).Host)
	sign := func(repository string) {
		signer.Sign(t, d.reg.Host+"/"+repository+"@"+testregistry.Digest(t, testregistry.Multi(t, repository)))
	}
	d.run(`cp "$KEY" cosign.pub
		echo "trust: [{match: '**', cosign_keys: cosign.pub}]" >trust.yaml
		echo "include: [prebake.yaml, trust.yaml]" >signed.yaml`, 0)

	sign("app")
	for _, policy := range []string{"--cosign-key cosign.pub", "--trust trust.yaml", "-f signed.yaml"} {
		d.run("prebake lock "+policy, 1, "/pause:1", `trust rule "**"`, "has no signature")
		d.run("prebake fetch --json -o images.tar "+policy, 1, `"kind": "untrusted"`, "/pause:1")
	}
	d.run("test ! -e images.tar; test ! -e prebake.lock; test ! -e signed.lock", 0)
	d.run("prebake lock; prebake fetch -o unsigned.tar", 0)
	d.run("prebake lock --no-update --trust trust.yaml", 1, "has no signature")

	// An unset variable does not turn the check off.
	for _, command := range []string{"lock", "fetch -o images.tar", "inspect unsigned.tar"} {
		d.run("prebake "+command+" --cosign-key=", 2, "--cosign-key is empty")
		d.run("prebake "+command+" --trust=", 2, "--trust is empty")
	}

	sign("pause")
	d.run("prebake lock --cosign-key cosign.pub; prebake fetch -f signed.yaml --platform all --referrers -o images.tar", 0)
	d.reg.Stop()
	for _, policy := range []string{"--cosign-key cosign.pub", "--trust trust.yaml"} {
		d.run("prebake inspect images.tar "+policy, 0, signer.Identity())
		d.run("prebake inspect unsigned.tar "+policy, 1, "has no signature in the bundle")
	}
	d.run("prebake inventory images.tar", 0, `"bomFormat": "CycloneDX"`, "pkg:oci/app@sha256", signer.Identity())
	d.run("prebake export images.tar -o scan >/dev/null; set -- scan/*.tar; echo $# archives", 0, "6 archives")
	d.run(`prebake push --trust trust.yaml images.tar "$MIRROR"
		prebake fetch --cosign-key cosign.pub --no-lock --pause-image "$MIRROR/pause:1" "$MIRROR/app:1" -o mirrored.tar`, 0, signer.Identity())
}
