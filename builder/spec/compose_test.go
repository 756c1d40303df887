package spec

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSpecsAddUp(t *testing.T) {
	inFolder(t,
		"base/prebake.yaml", `
pause: {source: "pause:1", aliases: [example.com/pause:1]}
platforms: [amd64, arm64]
images: [{source: "a:1", pin: false}, ./local.tar]
images_from: lists/more.txt
registries: [{host: example.com, ca_file: ca.pem}]
`,
		"base/lists/more.txt", "b:1\ngpu:1\n",
		"logs/prebake.yaml", "include: ../base/prebake.yaml\nimages: [logs:1]",
		"team/prebake.yaml", `
include: [../base/prebake.yaml, ../logs/prebake.yaml]
pause: docker.io/library/pause:1
platforms: [linux/arm64, linux/amd64]
images: [{source: "a:1", aliases: [c:1]}, {source: "gpu:1", platforms: x86_64}]
registries: [{host: example.com, proxy: "http://proxy:1"}]
`)
	const hub = "docker.io/library/"
	want := Spec{
		Pause:     Pause{Source: hub + "pause:1", Name: DefaultPauseName, Aliases: []string{"example.com/pause:1"}},
		Platforms: []string{"linux/amd64", "linux/arm64"},
		Images: []Image{
			{Source: filepath.Join("base", "local.tar")},
			{Source: hub + "a:1", Aliases: []string{hub + "c:1"}, Pin: new(false)},
			{Source: hub + "b:1"},
			{Source: hub + "gpu:1", Platforms: []string{"linux/amd64"}},
			{Source: hub + "logs:1"},
		},
		Registries: []Registry{{Host: "example.com", CAFile: filepath.Join("base", "ca.pem"), Proxy: "http://proxy:1"}},
		LockFile:   filepath.Join("team", DefaultLockFile),
	}
	for _, in := range []Input{
		{File: "team/prebake.yaml"},
		{Files: []string{"base/prebake.yaml", "./logs/prebake.yaml", "team/prebake.yaml"}},
	} {
		if diff := cmp.Diff(want, mustLoad(t, in)); diff != "" {
			t.Errorf("%+v: %s", in, diff)
		}
	}
}

func TestOnlyAnIncludingSpecLimitsAnothersPlatforms(t *testing.T) {
	inFolder(t,
		"all.yaml", "images_from: all.txt", "all.txt", "shared:1",
		"some.yaml", "images_from: some.txt\nimages: [{source: docker.io/shared:1, platforms: amd64}, {source: own:1, platforms: amd64}]",
		"some.txt", "own:1")
	mustLoad(t, Input{Files: []string{"all.yaml", "some.yaml"}})
	_, err := Load(Input{Files: []string{"some.yaml", "all.yaml"}})
	wantLines(t, err, "all.txt:1: …another spec (some.yaml:2) limits it")
}

func TestConflictsNameBothFiles(t *testing.T) {
	for name, c := range map[string]struct{ base, team string }{
		"pause source": {"pause: a:1", "pause: a:2"},
		"pause name":   {"pause: {name: a:1}", "pause: {name: a:2}"},
		"adoption":     {"pause: {adopt: true}", "pause: a:2"},
		"platforms":    {"platforms: [amd64, arm64]", "platforms: amd64"},
		"pin":          {"images: [{source: a:1, pin: true}]", "images: [{source: a:1, pin: false}]"},
		"a name":       {"images: [a:1]", "images: [{source: b:1, aliases: a:1}]"},
		"a registry":   {"registries: [{host: a.io, mirrors: b.io}]", "registries: [{host: a.io, mirrors: c.io}]"},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, "base.yaml", c.base, "team.yaml", c.team, "including.yaml", "include: base.yaml\n"+c.team)
			_, err := Load(Input{Files: []string{"base.yaml", "team.yaml"}})
			wantLines(t, err, "team.yaml:1: …(base.yaml:1)")
			_, err = Load(Input{File: "including.yaml"})
			wantLines(t, err, "including.yaml:2: …(base.yaml:1)")
		})
	}
}

func TestAConflictNamesTheEntryThatStatedTheSetting(t *testing.T) {
	inFolder(t, "a.yaml", "images: a:1", "b.yaml", "images: {source: a:1, unpack: no}", "c.yaml", "images: {source: a:1, unpack: yes}")
	_, err := Load(Input{Files: []string{"a.yaml", "b.yaml", "c.yaml"}})
	wantLines(t, err, "c.yaml:1: …(b.yaml:1)")
}

func TestAFlagSettlesAConflict(t *testing.T) {
	inFolder(t, "a.yaml", "pause: a:1\nplatforms: amd64", "b.yaml", "pause: a:2\nplatforms: arm64")
	got := mustLoad(t, Input{Files: []string{"a.yaml", "b.yaml"}, PauseImage: "example.com/a:3", Platforms: []string{"s390x"}})
	if got.Pause.Source != "example.com/a:3" || !cmp.Equal(got.Platforms, []string{"linux/s390x"}) {
		t.Errorf("got %+v", got)
	}
}

func TestIncludesThatAreRefused(t *testing.T) {
	inFolder(t,
		"a.yaml", "include: b.yaml", "b.yaml", "\ninclude: a.yaml",
		"self.yaml", "include: loop/self.yaml",
		"gap.yaml", "include: absent.yaml\nimages_from: [absent.txt, '-']")
	_, err := Load(Input{File: "a.yaml"})
	wantLines(t, err, "b.yaml:2: …cycle: a.yaml includes b.yaml includes a.yaml")
	_, err = Load(Input{File: "gap.yaml"})
	wantLines(t, err, "gap.yaml:1: absent.yaml: …", "gap.yaml:2: …standard input", "gap.yaml:2: absent.txt: …")

	for i := range maxSpecFiles + 1 {
		if err := os.WriteFile(fmt.Sprint(i, ".yaml"), fmt.Appendf(nil, "include: %d.yaml", i+1), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	_, err = Load(Input{File: "0.yaml"})
	wantLines(t, err, "99.yaml:1: …over the limit")

	if err := os.Symlink(".", "loop"); err != nil {
		t.Skip(err)
	}
	_, err = Load(Input{File: "self.yaml"})
	wantLines(t, err, "self.yaml:1: …cycle")
}
