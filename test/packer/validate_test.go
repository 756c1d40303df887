//go:build linux

package packer_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

func eachPacker(t *testing.T, test func(*testing.T, *rig)) {
	for _, packer := range []string{"packer-1.9", "packer"} {
		t.Run(packer, func(t *testing.T) {
			r := newRig(t, testnode.Options{})
			r.packer.Program = testnode.Tool(t, packer)
			test(t, r)
		})
	}
}

func TestValidateReportsEveryMistake(t *testing.T) {
	eachPacker(t, func(t *testing.T, r *rig) {
		mistakes := []string{`"Not A Name"`, `flavor "arch"`, `verify mode "all"`, `fetch_on "moon"`, "staging_dir", "no-such-list"}
		fails(t, r.packer.Run("validate", r.packer.Write("a.pkr.hcl", r.template("", `
			images      = ["Not A Name"]
			images_from = ["no-such-list"]
			flavor      = "arch"
			verify      = "all"
			fetch_on    = "moon"
			staging_dir = "/a b"`))), mistakes...)
		fails(t, r.packer.Run("validate", r.packer.Write("a.json", `{
			"variables": {"flavor": "arch"},
			"builders": [{"type": "null", "communicator": "none"}],
			"provisioners": [{
				"type": "prebake", "image": [{"source": "Not A Name"}], "images_from": "no-such-list", "flavor": "{{user `+"`flavor`"+`}}",
				"verify": "all", "fetch_on": "moon", "staging_dir": "/a b", "no_gard": true
			}]}`)), append(mistakes, "no_gard")...)
	})
}

func TestValidateToleratesUnknownValuesAndNeedsNoNetwork(t *testing.T) {
	eachPacker(t, func(t *testing.T, r *rig) {
		source := fmt.Sprintf("data \"prebake-images\" \"all\" {\n  pause_image = %q\n}\n", r.pause)
		for _, settings := range []string{
			"",
			`pause_image = data.prebake-images.all.pause_image
			images       = data.prebake-images.all.images
			digests      = data.prebake-images.all.digests
			spec_file    = data.prebake-images.all.digest
			images_from  = [data.prebake-images.all.digest]
			flavor       = data.prebake-images.all.digest
			staging_dir  = "/srv/${data.prebake-images.all.digest}"
			report_file  = "${build.ID}.json"
			trust        = data.prebake-images.all.digest
			image {
			  source  = "example.com/app:1"
			  aliases = ["example.com/${data.prebake-images.all.digest}:1"]
			}`,
			"bundle = data.prebake-images.all.digest\nbundle_sha256 = data.prebake-images.all.digest",
		} {
			succeeds(t, r.packer.Run("validate", r.packer.Write("a.pkr.hcl", source+r.packer.Template("root", "", settings))))
		}
		if n := r.registry.Requests(); n > 0 {
			t.Errorf("validating made %d requests", n)
		}
	})
}

func TestTheDataSource(t *testing.T) {
	eachPacker(t, func(t *testing.T, r *rig) {
		template := func(image, settings string) string {
			return fmt.Sprintf("data \"prebake-images\" \"all\" {\n  pause_image = %q\n  images = [%q]\n}\n", r.pause, image) +
				strings.Replace(r.packer.Template(testnode.SSHUser, "", settings), `provisioner "prebake"`, `provisioner "shell-local" {
				  inline = ["echo set=${data.prebake-images.all.digest}"]
				}
				provisioner "prebake"`, 1)
		}
		// The node is not booted, so a build that got as far as SSH would say so.
		typo := r.packer.Build(template(r.app+"x", ""))
		fails(t, typo, r.app+"x")
		if strings.Contains(typo.Stdout, "SSH") {
			t.Error("the build started")
		}

		r.Boot()
		build := func(settings string) string {
			result := r.packer.Build(template(r.app, settings))
			succeeds(t, result, "Baked 2 images")
			return regexp.MustCompile(`set=[0-9a-f]{64}\b`).FindString(result.Stdout)
		}
		const byReference = "pause_image = data.prebake-images.all.pause_image\nimages = data.prebake-images.all.images"
		first := build(byReference)
		if err := r.RunPod(r.app); err != nil {
			t.Fatalf("by its tag: %v", err)
		}
		r.registry.Push("team/app:1", testnode.PauseImage(t, "moved"))
		moved := build(fmt.Sprintf("pause_image = %q\nimages = [%q]\ndigests = data.prebake-images.all.digests", r.pause, r.app))
		if first == "" || moved == "" || moved == first {
			t.Errorf("the set's digest was %q, and is %q after a tag moved", first, moved)
		}
		r.wantPodOffline(r.app)
	})
}

func TestDigestsOutlastAMovedTag(t *testing.T) {
	r := bootedRig(t)
	digest, err := testnode.PauseImage(t, "pause").Digest()
	if err != nil {
		t.Fatal(err)
	}
	r.registry.Push("pause:3.10", testnode.PauseImage(t, "moved"))
	for _, side := range []string{"host", "guest"} {
		succeeds(t, r.packer.Build(r.template("", fmt.Sprintf("fetch_on = %q\ndigests = { %q = %q }", side, r.pause, digest))), digest.String()[:19])
	}
}
