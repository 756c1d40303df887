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
	fails(t, r.packer.Build(r.template("", images+oneKey)), "refusing", r.app, agent)
	r.prebake("fetch", "--pause-image", r.pause, "-o", "unsigned.tar")
	fails(t, r.packer.Build(r.packer.Template(testnode.SSHUser, "", `bundle = "unsigned.tar"`+"\n"+oneKey)), "has no signature in the bundle")
	r.wantUnbaked()

	for _, side := range []string{"host", "guest"} {
		succeeds(t, r.packer.Build(r.template("", images+fmt.Sprintf(`
			trust          = "it's our trust.yaml"
			fetch_on       = %q
			inventory_file = "records/%[1]s.cdx.json"`, side))), "Saved the inventory")
		inventory := r.hostFile("records/" + side + ".cdx.json")
		for _, signer := range []testsign.Signer{cosign, keyless, notation} {
			if !strings.Contains(inventory, signer.Identity()) {
				t.Errorf("fetched on the %s, the inventory lacks %s:\n%s", side, signer.Identity(), inventory)
			}
		}
		if onNode := r.Must("prebake inventory"); onNode != strings.TrimSpace(inventory) {
			t.Errorf("the host has\n%s\nand the node\n%s", inventory, onNode)
		}
	}
	r.wantPodOffline(r.app, agent)
}
