package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/cmd/internal/cli"
)

const templates = "../../../templates/"

// renovateConfig is the part of a renovate.json that says what to update. Its patterns are RE2, as Go's are.
type renovateConfig struct {
	CustomManagers []struct{ ManagerFilePatterns, MatchStrings []string }
	PackageRules   []struct {
		MatchDepNames    []string
		PostUpgradeTasks struct{ Commands []string }
	}
}

func readRenovateConfig(t *testing.T) renovateConfig {
	var config renovateConfig
	if err := json.Unmarshal([]byte(readText(t, templates+"renovate/renovate.json")), &config); err != nil {
		t.Fatal(err)
	}
	return config
}

func readText(t *testing.T, file string) string {
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// images returns those that Renovate would update in a file.
func (c renovateConfig) images(file, text string) []string {
	var images []string
	for _, manager := range c.CustomManagers {
		if !regexp.MustCompile(strings.Trim(manager.ManagerFilePatterns[0], "/")).MatchString(filepath.ToSlash(file)) {
			continue
		}
		pattern := regexp.MustCompile(manager.MatchStrings[0])
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			group := func(name string) string { return match[pattern.SubexpIndex(name)] }
			if !slices.Contains(c.PackageRules[0].MatchDepNames, group("depName")) {
				images = append(images, strings.TrimSuffix(group("depName")+":"+group("currentValue")+"@"+group("currentDigest"), "@"))
			}
		}
	}
	return images
}

func TestRenovateFindsEachImageOfTheTemplates(t *testing.T) {
	config := readRenovateConfig(t)
	for folder, in := range map[string]spec.Input{
		"eks-al2023": {File: templates + "eks-al2023/prebake.yaml"},
		"kubeadm":    {ImagesFrom: []string{templates + "kubeadm/images.txt"}, AdoptPause: true},
	} {
		loaded, err := spec.Load(in)
		if err != nil {
			t.Fatal(err)
		}
		want := strings.Fields(loaded.Pause.Source)
		for _, image := range loaded.Images {
			want = append(want, image.Source)
		}
		var got []string
		files, _ := filepath.Glob(templates + folder + "/*")
		for _, file := range files {
			got = append(got, config.images(file, readText(t, file))...)
		}
		slices.Sort(want)
		slices.Sort(got)
		if diff := cmp.Diff(want, got); diff != "" || len(got) == 0 {
			t.Errorf("%s: found %q: %s", folder, got, diff)
		}
	}
}

func TestRenovateTakesOnlySources(t *testing.T) {
	pinned := "example.com/pinned:1@sha256:" + strings.Repeat("ab", 32)
	text := `pause:
  source: example.com/pause:3.10
  name: localhost/kubernetes/pause:latest
images:
  - busybox:1.37 # was busybox:1.36
  - "lab.example.com:5000/quoted:v1.2-eksbuild.3"
  - ` + pinned + `
  # - example.com/retired:1
  - oci-archive:build/agent.tar
  - ./local.tar
  - source: example.com/long:2
    aliases:
      - example.com/alias:2
  - pin: false
    source: example.com/late:3
registries:
  - host: lab.example.com:5000
    mirrors:
      - mirror.example.com:5000
`
	want := []string{"example.com/pause:3.10", "busybox:1.37", "lab.example.com:5000/quoted:v1.2-eksbuild.3", pinned, "example.com/long:2", "example.com/late:3"}
	for _, lineEnd := range []string{"\n", "\r\n"} {
		if diff := cmp.Diff(want, readRenovateConfig(t).images("team/prebake.yaml", strings.ReplaceAll(text, "\n", lineEnd))); diff != "" {
			t.Error(diff)
		}
	}
}

func TestRenovatesCommandParses(t *testing.T) {
	command := readRenovateConfig(t).PackageRules[1].PostUpgradeTasks.Commands[0]
	cmd, args, err := cli.New().Find(strings.Fields(command)[1:])
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.ParseFlags(args); err != nil || cmd.Name() != "lock" {
		t.Errorf("%s: %v", command, err)
	}
}
