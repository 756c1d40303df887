//go:build linux

package packer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testsign"
)

func TestTheGuestChecksSignaturesForItself(t *testing.T) {
	r := bootedRig(t)
	cosign, keyless, notation := testsign.NewCosign(t, testsign.Bundle), testsign.NewKeyless(t, testsign.Tag), testsign.NewNotation(t, "release", "jws")
	agent := r.registry.Push("agent:1", testnode.PauseImage(t, "agent"))
	var rules []spec.TrustRule
	for image, signer := range map[string]testsign.Signer{r.pause: cosign, r.app: keyless, agent: notation} {
		signer.Sign(t, testsign.Reach(t, r.registry, image))
		rule := signer.Rule()
		rule.Match = image[:strings.LastIndex(image, ":")]
		rules = append(rules, rule)
	}
	policy, err := spec.MarshalTrust(rules)
	if err != nil {
		t.Fatal(err)
	}
	r.packer.Write("it's our trust.yaml", string(policy))
	images := fmt.Sprintf("images = [%q, %q]\n", r.app, agent)
	oneKey := fmt.Sprintf("cosign_key = [%q]\n", cosign.PublicKey)

	fails(t, r.packer.Build(r.template("", `cosign_key = ["absent.pub"]`)), "absent.pub")
	fails(t, r.packer.Build(r.template("", `cosign_key = [""]`)), "cosign key is empty")
	source := fmt.Sprintf("data \"prebake-images\" \"all\" {\npause_image = %q\n%s}\n", r.pause, images+oneKey)
	fails(t, r.packer.Build(source+r.template("", "images = data.prebake-images.all.images")), "refusing", agent)
	fails(t, r.packer.Build(r.template("", images+oneKey)), "refusing", r.app, agent)
	r.prebake("fetch", "--pause-image", r.pause, "-o", "unsigned.tar")
	fails(t, r.packer.Build(r.packer.Template(testnode.SSHUser, "", `bundle = "unsigned.tar"`+"\n"+oneKey)), "has no signature in the bundle")
	r.wantUnbaked()

	r.packer.Write("signed.yaml", fmt.Sprintf("include: it's our trust.yaml\npause: %s\nimages: [%s, %s]", r.pause, r.app, agent))
	r.prebake("fetch", "-f", "signed.yaml", "-o", "signed.tar")
	const trustFile = `trust = "it's our trust.yaml"` + "\n"
	for way, settings := range map[string]string{
		"host":   fmt.Sprintf("pause_image = %q\n", r.pause) + images + trustFile,
		"guest":  `spec_file = "signed.yaml"` + "\n" + `fetch_on = "guest"` + "\n",
		"bundle": `bundle = "signed.tar"` + "\n" + trustFile,
	} {
		record := "records/" + way + ".cdx.json"
		succeeds(t, r.packer.Build(r.packer.Template(testnode.SSHUser, "", settings+fmt.Sprintf("inventory_file = %q", record))), "Saved the inventory")
		inventory := r.hostFile(record)
		for _, signer := range []testsign.Signer{cosign, keyless, notation} {
			if !strings.Contains(inventory, signer.Identity()) {
				t.Errorf("%s lacks %s:\n%s", record, signer.Identity(), inventory)
			}
		}
		if onNode := r.Must("prebake inventory"); onNode != strings.TrimSpace(inventory) {
			t.Errorf("the host has\n%s\nand the node\n%s", inventory, onNode)
		}
	}
	r.wantPodOffline(r.app, agent)
}
