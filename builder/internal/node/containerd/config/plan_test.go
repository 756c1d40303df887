package config

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const criHeader = "[plugins.\"io.containerd.grpc.v1.cri\"]\n"

// withImage returns a version-2 file that sets the sandbox image.
func withImage(top, image string) string {
	return "version = 2\n" + top + "\n" + criHeader + `sandbox_image = "` + image + "\"\n"
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got the error %v, want one with %q", err, words)
	}
}

func symlink(t *testing.T, root rootfs.Root, name, target string) {
	t.Helper()
	check(t, os.Symlink(target, string(root)+configDir+"/"+name))
}

func TestPlanTemplate(t *testing.T) {
	const (
		template = configDir + "/eks/template.toml"
		imports  = `imports = ["config.d/*.toml", "/run/made-at-boot.toml", "/etc/containerd/config.toml"]`
	)
	for _, r := range releases {
		t.Run(r.String(), func(t *testing.T) {
			input := tree{
				"eks/template.toml": withImage(imports, "SANDBOX_IMAGE"),
				"config.toml":       "the boot script replaces this",
				"config.d/gpu.toml": withImage("", "old.test/copy:1"),
			}
			root := newRoot(t, input)
			edits := apply(t, root, must(PlanTemplate(root, template, r, pause))(t))

			want := tree{"eks/template.toml": withImage(imports, pause), "config.toml": input["config.toml"], "config.d/gpu.toml": withImage("", pause)}
			if r == r16 { // its relative globs start at /
				want["config.d/gpu.toml"] = input["config.d/gpu.toml"]
			}
			wantFiles(t, root, want)
			if again := must(PlanTemplate(root, template, r, pause))(t); len(again) > 0 {
				t.Errorf("a second plan changes %s", again[0].File)
			}
			undo(t, root, edits)
			wantFiles(t, root, input)
		})
	}
	if _, err := PlanTemplate(newRoot(t, nil), template, r17, pause); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing template gives %v", err)
	}
}

func TestPlanRefusals(t *testing.T) {
	for words, c := range map[string]struct{ config, image string }{
		"invalid reference format": {"", `pause"; reboot`},
		"at random":                {"[plugins.cri]\nsandbox_image = 'a'\n" + criHeader, pause},
		"must be a table":          {"version = 3\n[plugins.'io.containerd.cri.v1.images']\npinned_images = 'a'\n", pause},
	} {
		config, err := Load(newRoot(t, tree{"config.toml": c.config}), mainFile, r24)
		if err == nil {
			_, err = config.Plan(c.image)
		}
		wantError(t, err, words)
	}
}

func TestPlanLeavesADeviceAlone(t *testing.T) {
	link := t.TempDir() + "/config.toml"
	check(t, os.Symlink(os.DevNull, link))
	_, err := must(Load(rootfs.Host, link, r17))(t).Plan(pause)
	wantError(t, err, "does not lead to a regular file")
}

func TestOneFileUnderTwoNames(t *testing.T) {
	const top = "imports = ['/etc/containerd/*.toml']\ndisabled_plugins = "
	root := newRoot(t, tree{"config.toml": withImage(top+"['io.containerd.grpc.v1.cri']", "old.test/main:1")})
	symlink(t, root, "link.toml", mainFile)

	c := must(Load(root, mainFile, r22))(t)
	if len(c.Files) != 2 || len(c.Overridden) != 0 {
		t.Errorf("read\n%s", describe(c))
	}
	changes := must(c.Plan(pause))(t)
	if apply(t, root, changes); len(changes) != 1 {
		t.Errorf("%d changes of one file", len(changes))
	}
	wantFiles(t, root, tree{"config.toml": withImage(top+"[]", pause)})
}

func TestDanglingSymlinkOutlivesUndo(t *testing.T) {
	root := newRoot(t, tree{"other": ""})
	symlink(t, root, "config.toml", "/etc/containerd/real.toml")
	edits := apply(t, root, plan(t, root, r17, pause))
	wantFiles(t, root, tree{"other": "", "real.toml": withImage("", pause)})

	undo(t, root, edits)
	wantFiles(t, root, tree{"other": ""})
	must(os.Readlink(string(root) + mainFile))(t)
}

func TestImportErrors(t *testing.T) {
	for words, imports := range map[string]string{
		"config.toml:1: importing":  `["/etc/[*"]`,
		"reading /etc/containerd:":  `["/etc/containerd"]`,
		"must hold only strings":    `[1]`,
		"a symlink that loops":      `["a/config.toml", "b/config.toml"]`,
		"at /etc/containerd/bad:2:": `["bad"]`,
	} {
		root := newRoot(t, tree{"config.toml": "imports = " + imports, "bad": "\n="})
		symlink(t, root, "a", ".")
		symlink(t, root, "b", ".")
		_, err := Load(root, mainFile, r17)
		wantError(t, err, words)
	}
}

func BenchmarkLoad(b *testing.B) {
	root := newRoot(b, readTree(b, "testdata/cases/import-nvidia/input"))
	for b.Loop() {
		must(Load(root, mainFile, r24))(b)
	}
}
