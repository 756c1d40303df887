package provisioner

import (
	"encoding/gob"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hcldec"
	"github.com/hashicorp/hcl/v2/hclparse"
	_ "github.com/hashicorp/packer-plugin-sdk/rpc" // registers the spec types with gob
)

// The SDK sends the spec with gob, which go-cty 1.11 and later cannot do. Such a plugin builds, and panics under Packer.
func TestGoCtyStaysOldEnoughForGob(t *testing.T) {
	if err := gob.NewEncoder(io.Discard).Encode(new(Provisioner).ConfigSpec()); err != nil {
		t.Fatalf("keep go-cty at v1.10.0: %v", err)
	}
}

func prepare(t *testing.T, p *Provisioner, settings string) error {
	t.Helper()
	file, diags := hclparse.NewParser().ParseHCL([]byte(settings), "test.hcl")
	if diags.HasErrors() {
		t.Fatal(diags)
	}
	value, diags := hcldec.Decode(file.Body, p.ConfigSpec(), nil)
	if diags.HasErrors() {
		t.Fatal(diags)
	}
	return p.Prepare(value)
}

func TestMistakes(t *testing.T) {
	for settings, want := range map[string]string{
		`bundle = "absent"`: "bundle: ",
		`bundle = "."`:      "is not a file",
		"bundle = \"config.go\"\nimages = [\"a\"]":                    "says by itself",
		"bundle = \"config.go\"\nfetch_on = \"guest\"":                "nothing to fetch",
		"bundle = \"config.go\"\nbundle_sha256 = \"a\"":               "64 hex digits",
		`bundle_sha256 = "` + strings.Repeat("a", 64) + `"`:           "needs bundle",
		"fetch_on = \"guest\"\nimages = [\"./a.tar\"]":                "a file on the host",
		`guest_binary = "absent"`:                                     "guest_binary: ",
		`guest_environment = { "A B" = "c" }`:                         "not the name of a variable",
		`group = "Team A"`:                                            `"Team A"`,
		`guard_path = "bin/prebake"`:                                  "a whole path",
		`snapshotter = [""]`:                                          `name "" is not valid`,
		"report_file = \"./a.json\"\ninventory_file = \"a.json\"":     "its own name",
		`snapshotter = ["soci", "a b"]`:                               `name "a b" is not valid`,
		`device = "sdf"`:                                              "a path on the guest",
		`layout = "containerd"`:                                       "set device",
		"device = \"/dev/sdf\"\nlayout = \"ext4\"":                    "unknown layout",
		"device = \"/dev/sdf\"\nno_guard = true":                      "no_guard is for baking the guest",
		"device = \"/dev/sdf\"\nreport_file = \"a\"":                  "report_file is for baking the guest",
		"device = \"/dev/sdf\"\nfetch_on = \"guest\"":                 "that the host makes",
		`report_file = "."`:                                           "is a folder",
		`platform = "windows/amd64"`:                                  "not a Linux platform",
		`images_from = ["-"]`:                                         "no standard input",
		`lock_file = "absent"`:                                        "absent",
		`aws_access_key_id = "a"`:                                     "need both",
		"lock_file = \"a\"\ndigests = { a = \"b\" }":                  "takes the place of",
		"locked = true\ndigests = { a = \"b\" }":                      "on the data source",
		`locked = true`:                                               "prebake lock",
		"locked = true\nfetch_on = \"guest\"\nimages = [\"./a.tar\"]": "a file on the host",
		"adopt_pause = true\npause_image = \"a\"":                     "adopting",
	} {
		if err := prepare(t, new(Provisioner), settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestAVolumeTakesOnePlatformOfABundle(t *testing.T) {
	if err := prepare(t, new(Provisioner), "device = \"/dev/sdf\"\nbundle = \"config.go\"\nplatform = \"linux/arm64\""); err != nil {
		t.Error(err)
	}
}

func TestWhatIsNotYetKnownIsNoMistake(t *testing.T) {
	const settings = `
		group       = "<unknown>"
		guard_path  = "<unknown>/prebake"
		snapshotter = ["<unknown>", "soci"]`
	if err := prepare(t, new(Provisioner), settings); err != nil {
		t.Error(err)
	}
}

func TestASecondPrepareStartsAfresh(t *testing.T) {
	var p Provisioner
	for _, settings := range []string{"flavor = \"<unknown>\"\nno_guard = true", "config = \"-{{ a }} $b\"\nroot = \"/mnt\""} {
		if err := prepare(t, &p, settings); err != nil {
			t.Fatal(err)
		}
	}
	if got, want := guestFlags(p.config), []string{"--config=-{{ a }} $b", "--root=/mnt"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// User variables are strings, and empty when they are not set.
func TestLegacyJSONTakesStrings(t *testing.T) {
	var p Provisioner
	err := p.Prepare(map[string]any{
		"images": "{{user `images`}}", "images_from": "", "no_guard": "true", "dry_run": "",
		"image": []any{map[string]any{"source": "c", "pin": "false", "unpack": ""}},
	}, map[string]any{"packer_user_variables": map[string]string{"images": "a:1, b:2"}})
	if err != nil {
		t.Fatal(err)
	}
	images := p.config.Input().Images
	if len(images) != 3 || images[0].Source != "a:1" || *images[2].Pin || images[2].Unpack != nil || !p.config.NoGuard || p.config.DryRun {
		t.Errorf("got %+v", p.config)
	}
}

func TestAnEmptySettingThatWouldDropACheckIsRefused(t *testing.T) {
	for _, name := range []string{"trust", "cosign_key", "bundle", "bundle_sha256", "spec_file", "lock_file", "root", "device", "group"} {
		empty := `""`
		if name == "cosign_key" {
			empty = "[]"
		}
		fromHCL := prepare(t, new(Provisioner), name+" = "+empty)
		fromJSON := new(Provisioner).Prepare(map[string]any{name: "{{user `unset`}}"}, map[string]any{"packer_user_variables": map[string]string{"unset": ""}})
		for _, err := range []error{fromHCL, fromJSON} {
			if err == nil || !strings.Contains(err.Error(), name+" is empty") {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if err := prepare(t, new(Provisioner), name+" = null\naws_profile = \"\"\naws_access_key_id = \"\""); err != nil {
			t.Errorf("%s = null: %v", name, err)
		}
	}
}

func TestARecordReplacesNoInput(t *testing.T) {
	t.Chdir(t.TempDir())
	files := map[string]string{"prebake.yaml": "include: base.yaml", "base.yaml": "images_from: images.txt", "images.txt": "a:1", "prebake.lock": "version: 1", "guest": "-"}
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for name := range files {
		for _, setting := range []string{"report_file", "inventory_file"} {
			err := prepare(t, new(Provisioner), fmt.Sprintf("guest_binary = \"guest\"\n%s = %q", setting, name))
			if err == nil || !strings.Contains(err.Error(), "would replace") {
				t.Errorf("%s = %q: got %v", setting, name, err)
			}
		}
	}
}

func TestAKeyInThePlaceOfItsPathIsNotPrinted(t *testing.T) {
	const key = `"-----BEGIN EC PRIVATE KEY-----\nHUNTER\n-----END EC PRIVATE KEY-----\n"`
	for _, settings := range []string{
		"registry {\nhost = \"a.io\"\ncert_file = \"a\"\nkey_file = " + key + "\n}",
		"cosign_key = [" + key + "]", "trust = " + key, "bundle = " + key, "spec_file = " + key, "guest_binary = " + key,
	} {
		if err := prepare(t, new(Provisioner), settings); err == nil || strings.Contains(err.Error(), "HUNTER") {
			t.Errorf("%s: got %v", settings, err)
		}
	}
}
