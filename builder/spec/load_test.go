package spec

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var someDigest = "sha256:" + strings.Repeat("ab", 32)

// inFolder moves the test into a new folder with files, given as name and content in turn.
func inFolder(t *testing.T, files ...string) {
	t.Chdir(t.TempDir())
	for pair := range slices.Chunk(files, 2) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(pair[0]), 0o755), os.WriteFile(pair[0], []byte(pair[1]), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func mustLoad(t *testing.T, in Input) Spec {
	t.Helper()
	s, err := Load(in)
	if err != nil {
		t.Fatal(err)
	}
	s.ReadFrom = nil // the command line's tests show that no file is missing from it
	return s
}

// wantLines checks that err has one line for each of want, which has its start and a part, around "…".
func wantLines(t *testing.T, err error, want ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %q", want)
	}
	lines := strings.Split(err.Error(), "\n")
	if !slices.EqualFunc(lines, want, func(line, want string) bool {
		start, part, _ := strings.Cut(want, "…")
		return strings.HasPrefix(line, start) && strings.Contains(line, part)
	}) {
		t.Errorf("got:\n%v\nwant:\n%s", err, strings.Join(want, "\n"))
	}
}

func sources(s Spec) []string {
	var all []string
	for _, image := range s.Images {
		all = append(all, image.Source)
	}
	return all
}

// The folder holds a released format. It must be read for ever.
func TestVersion1(t *testing.T) {
	got := mustLoad(t, Input{File: "testdata/v1/prebake.yaml"})
	const eks = "602401143452.dkr.ecr.us-west-2.amazonaws.com"
	in := func(name string) string { return filepath.Join("testdata/v1", name) }
	want := Spec{
		Pause:     Pause{Source: eks + "/eks/pause:3.10", Name: DefaultPauseName, Aliases: []string{"registry.k8s.io/pause:3.10"}, EKSRegions: []string{"eu-west-1"}},
		Platforms: []string{"linux/amd64", "linux/arm64"},
		Images: []Image{
			{Source: eks + "/amazon-k8s-cni:v1.20.5", Aliases: []string{"example.com/cni:v1.20.5"}, EKSRegions: []string{"all"}, Pin: new(true), Unpack: new(false)},
			{Source: "oci-archive:" + in("build/agent.tar") + ":agent:1"},
			{Source: "registry.k8s.io/kube-proxy:v1.34.3"},
		},
		Registries: []Registry{
			{Host: eks, AWSProfile: "builds", AWSRoleARN: "arn:aws:iam::111122223333:role/pull", AWSExternalID: "0042"},
			{Host: "docker.io", Mirrors: []string{"mirror.example.com/hub"}, Proxy: "http://proxy.example.com:3128"},
			{Host: "lab.example.com:5000", PlainHTTP: true},
			{Host: "mirror.example.com", CAFile: in("certs/ca.pem"), CertFile: in("certs/client.pem"), KeyFile: in("certs/client.key")},
		},
		Lock: got.Lock, LockFile: in("prebake.lock"),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	slices.Reverse(got.Lock.Images)
	written, err := got.Lock.Marshal()
	if fixture, _ := os.ReadFile(got.LockFile); err != nil || string(written) != string(fixture) {
		t.Errorf("the lock is written as\n%s%v", written, err)
	}

	written, err = got.Marshal()
	want.Lock, want.LockFile = nil, ""
	if diff := cmp.Diff(want, mustLoad(t, Input{File: "-", Stdin: strings.NewReader(string(written))}), cmp.FilterPath(
		func(p cmp.Path) bool { return p.String() == "LockFile" }, cmp.Ignore())); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestDefaults(t *testing.T) {
	normal, err := Spec{}.Normalize()
	want := Spec{Pause: Pause{Source: DefaultPauseImage, Name: DefaultPauseName}}
	if diff := cmp.Diff([]Spec{want, want}, []Spec{normal, mustLoad(t, Input{})}); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestFlagsBesideAFile(t *testing.T) {
	inFolder(t, "ci/spec.yaml", `
pause: {source: "old:1", name: "example.com/pause:1"}
platforms: linux/amd64
images:
  - &big {source: "a:1", unpack: no}
  - {<<: *big, source: ./b.tar}
registries: [{host: example.com, proxy: "http://proxy:1"}]
`, "lists/more.txt", "c:1\nc.tar\n")
	got := mustLoad(t, Input{
		File: "ci/spec.yaml", PauseImage: "new:1", Platforms: []string{"aarch64,linux/arm/v7"}, ImagesFrom: []string{"lists/more.txt"},
		Images:     []Image{{Source: "docker://docker.io/a:1", Aliases: []string{"alias"}}},
		Registries: []Registry{{Host: "https://Example.com/", PlainHTTP: true}},
	})
	want := Spec{
		Pause:     Pause{Source: "docker.io/library/new:1", Name: "example.com/pause:1"},
		Platforms: []string{"linux/arm/v7", "linux/arm64"},
		Images: []Image{
			{Source: filepath.Join("ci", "b.tar"), Unpack: new(false)},
			{Source: "docker.io/library/a:1", Aliases: []string{"docker.io/library/alias:latest"}, Unpack: new(false)},
			{Source: "docker.io/library/c:1"},
			{Source: filepath.Join("lists", "c.tar")},
		},
		Registries: []Registry{{Host: "example.com", PlainHTTP: true, Proxy: "http://proxy:1"}},
		LockFile:   filepath.Join("ci", DefaultLockFile),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if got := mustLoad(t, Input{File: "ci/spec.yaml", AdoptPause: true}).Pause; !cmp.Equal(got, Pause{Name: "example.com/pause:1", Adopt: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestAllMistakesTogether(t *testing.T) {
	inFolder(t, "prebake.yaml", `version: 1
platform: [linux/amd64]
platforms: [windows/amd64, linux/amd46]
pause:
  name: pause@`+someDigest+`
images:
  - Nginx:1
  - source: a:1
    alias: [b:1]
    pin: maybe
    eks_regions: [us-wset-2]
  - source: b:1
    aliases: [a:1]
  - pin: true
  - source: b:1
    source: c:1
registries:
  - host: example.com
    aws_profile: x
    cert_file: x
  - host: example.com/team
`, "list.txt", "ok:1\nnginx 1.27\nhttps://example.com/app:1\nme:hidden@example.com/app:1\n")
	_, err := Load(Input{File: "prebake.yaml", ImagesFrom: []string{"list.txt", "absent.txt"}, Images: []Image{{Source: "${IMAGE}"}}})
	wantLines(t, err,
		`image "${IMAGE}"…not filled in`,
		"absent.txt: …",
		"list.txt:2: …one a line",
		`list.txt:3: …write it as "example.com/app:1"`,
		`list.txt:4: image "***@example.com/app:1"…password`,
		`prebake.yaml:2: …did you mean "platforms"?`,
		"prebake.yaml:3: …not a Linux platform",
		`prebake.yaml:3: …did you mean "amd64"?`,
		"prebake.yaml:5: …has a digest",
		"prebake.yaml:7: …lowercase",
		`prebake.yaml:9: …did you mean "aliases"?`,
		"prebake.yaml:10: …true or false",
		`prebake.yaml:11: …did you mean "us-west-2"?`,
		`prebake.yaml:12: …so does "docker.io/library/a:1" (prebake.yaml:8)`,
		`prebake.yaml:14: …no "source"`,
		"prebake.yaml:16: …twice",
		"prebake.yaml:18: …go together",
		"prebake.yaml:18: …only for ECR",
		"prebake.yaml:21: …has a path",
	)
}

func TestFilesThatAreNoSpec(t *testing.T) {
	for text, want := range map[string]string{
		"":                            "s.yaml: …empty",
		"version: 2\nnew_key: 1":      "s.yaml:1: …format version 2",
		"version: one":                "s.yaml:1: …must be 1",
		"images:\n\t- a":              "s.yaml:2: …spaces, not tabs",
		"```yaml\nimages: []\n```":    "s.yaml: …Markdown fence",
		"- a:1":                       "s.yaml:1: …must be a mapping",
		"images: [a]\n---\nimages: b": "s.yaml:3: …second YAML document",
		"pause: {source: [a, b]}":     "s.yaml:1: …single value",
		"pause: ./caf\xe9.tar":        "s.yaml:1: …as UTF-8",
		"\n---\n\nimage: a":           `s.yaml:4: unknown key "image" in the spec: …"images"`,
		"images: [[a]]":               "s.yaml:1: …must be a mapping",
		"trust:\n- match: **":         "s.yaml:2: …quotes",
		"{images: [a]} b":             "s.yaml: …not valid YAML",
		"\x7fELF\x02\x00\x00":         "s.yaml: …not a text file",
	} {
		inFolder(t, "s.yaml", text)
		_, err := Load(Input{File: "s.yaml"})
		wantLines(t, err, want)
	}
}

func TestOneNameOneImage(t *testing.T) {
	const eks = "602401143452.dkr.ecr."
	other := "sha256:" + strings.Repeat("cd", 32)
	for name, s := range map[string]Spec{
		"the pause name":  {Images: []Image{{Source: "localhost/kubernetes/pause"}}},
		"an adopted name": {Pause: Pause{Adopt: true}, Images: []Image{{Source: "a", Aliases: []string{DefaultPauseName}}}},
		"two digests":     {Images: []Image{{Source: "a:1"}, {Source: "a:1@" + someDigest}, {Source: "a:1@" + other}}},
		"a region":        {Images: []Image{{Source: eks + "us-west-2.amazonaws.com/a:1", EKSRegions: []string{"all"}}, {Source: eks + "us-east-1.amazonaws.com/a:1"}}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.Normalize()
			wantLines(t, err, "…claims the name")
		})
	}
}

func TestFindingTheLock(t *testing.T) {
	lock := "version: 1\nimages:\n  - {source: docker.io/library/a:1, digest: " + someDigest + "}\n"
	inFolder(t, DefaultFile, "pause: {adopt: true}\nimages: [a:1]", DefaultLockFile, lock, "cut.lock", lock[:len(lock)-9]+"}", "new.lock", "version: 2")
	adopt := func(in Input, sources ...string) Input {
		for _, source := range sources {
			in.Images = append(in.Images, Image{Source: source})
		}
		in.AdoptPause = true
		return in
	}
	for _, c := range []struct {
		in     Input
		locked bool
	}{
		{Input{Discover: true}, true},
		{Input{File: DefaultFile}, true},
		{Input{File: DefaultFile, IgnoreLock: true}, false},
		{adopt(Input{}, "b:1"), false},
		{adopt(Input{Discover: true}, "a:1@"+someDigest, "b@"+someDigest), true},
	} {
		if got := mustLoad(t, c.in); (got.Lock != nil) != c.locked || len(got.Images) == 0 {
			t.Errorf("%+v gave %+v", c.in, got)
		}
	}
	_, err := Load(Input{Discover: true, AdoptPause: true, ImagesFrom: []string{"-"}, Stdin: strings.NewReader("b:1")})
	wantLines(t, err, `prebake.lock: …lacks "docker.io/library/b:1"`)
	_, err = Load(Input{Discover: true, AdoptPause: true, Images: []Image{{Source: "b:1"}}})
	wantLines(t, err, `prebake.lock: …lacks "docker.io/library/b:1"`)
	_, err = Load(Input{File: DefaultFile, LockFile: "cut.lock"})
	wantLines(t, err, "cut.lock:3: …whole digest")
	if _, err = Load(Input{LockFile: "absent.lock"}); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if _, err = ReadLock("new.lock"); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestLockKeysHoldFromAnyFolder(t *testing.T) {
	inFolder(t, "repo/ci/prebake.yaml", "images: [../../build/a.tar, 'oci:layout:1']")
	absolute, _ := filepath.Abs("repo/ci/prebake.yaml")
	for _, file := range []string{"repo/ci/prebake.yaml", absolute} {
		s := mustLoad(t, Input{File: file})
		var keys []string
		for _, source := range sources(s) {
			keys = append(keys, s.LockKey(source))
		}
		if want := []string{"../../build/a.tar", "oci:layout:1"}; !slices.Equal(keys, want) {
			t.Errorf("%s: got %q, want %q", file, keys, want)
		}
	}
}
