package spec

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestScanManifests(t *testing.T) {
	const pods = "\n[{\n\t\"kind\": \"Pod\", \"metadata\": {\"name\": \"json\", \"note\": \"\\ud83d\\ude00\"},\n\t\"spec\": {\"containers\": [{\"name\": \"c\", \"image\": \"a\\/b:1\"}]}\n}]"
	uses, err := ScanManifests(strings.NewReader(pods), "testdata/workloads.yaml", "-")
	var got []string
	for _, u := range uses {
		got = append(got, fmt.Sprint(u.Line, " ", u.Object, " ", u.Container, " ", u.PullPolicy, " ", u.Image))
	}
	want := []string{
		"14 Deployment/web init Always docker.io/library/busybox:latest",
		"17 Deployment/web web IfNotPresent docker.io/library/nginx:1.27",
		"14 Deployment/web sidecar Never docker.io/library/busybox:latest",
		"25 Deployment/web model Always example.com/model:3",
		"41 CronJob/nightly job Always example.com:5000/job:latest",
		"59 RayCluster/ray worker IfNotPresent docker.io/rayproject/ray:2.9.0",
		"4 Pod/json c IfNotPresent docker.io/a/b:1",
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestScanManifestsReportsEveryMistake(t *testing.T) {
	inFolder(t,
		"a.yaml", "containers:\n- image: {{ .Values.image }}\n- image: 'app:'\n",
		"deep/b.yml", "kind: Pod\n{{- if .Values.x }}\n",
		"list.yaml", "nginx:1\n",
		"README.md", "not: [yaml",
	)
	_, err := ScanManifests(nil, ".")
	wantLines(t, err, "a.yaml:2: …helm template", `a.yaml:3: …"app:"`, "deep…helm template", "list.yaml:1: …plain text")
}

func TestScanManifestsRefusesAliasBombs(t *testing.T) {
	text := "l0: &l0 {containers: [{image: 'a:1'}]}\n"
	for i := range 60 {
		text += fmt.Sprintf("l%d: &l%[1]d {<<: [*l%d, *l%[2]d], a%[1]d: [*l%[2]d, *l%[2]d]}\n", i+1, i)
	}
	_, err := ScanManifests(strings.NewReader(text), "-")
	wantLines(t, err, "<stdin>:1: …over the limit")
}

const operator = `kind: Pod
metadata: {name: operator}
spec:
  containers:
    - {name: main, image: "example.com/operator:1", env: [{name: AGENT_IMAGE, value: "example.com/agent:1"}]}
    - {name: proxy, image: auto}
`

func TestManifestsAsASource(t *testing.T) {
	inFolder(t,
		"team/deploy/operator.yaml", operator,
		"team/pods.yaml", "manifests: deploy\nimages: [{source: example.com/operator:1, pin: false}]",
		"team/all.yaml", "manifests_all: [deploy/operator.yaml]",
	)
	var log strings.Builder
	got := mustLoad(t, Input{File: "team/pods.yaml", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if diff := cmp.Diff([]Image{{Source: "example.com/operator:1", Pin: new(false)}}, got.Images); diff != "" {
		t.Error(diff)
	}
	if !strings.Contains(log.String(), "left out example.com/agent:1") || !strings.Contains(log.String(), "injected later") {
		t.Errorf("logged:\n%s", &log)
	}
	for _, in := range []Input{{File: "team/all.yaml"}, {ManifestsAll: []string{"-"}, Stdin: strings.NewReader(operator)}} {
		if diff := cmp.Diff([]string{"example.com/agent:1", "example.com/operator:1"}, sources(mustLoad(t, in))); diff != "" {
			t.Error(diff)
		}
	}
}

func TestManifestsThatMayHideAnImageAreRefusedAsASource(t *testing.T) {
	inFolder(t,
		"half.yaml", operator+"    - {name: app, image: '${APP}'}",
		"empty.yaml", "",
		"prebake.yaml", "\nmanifests: [half.yaml, empty.yaml, absent]",
	)
	_, err := Load(Input{File: "prebake.yaml"})
	wantLines(t, err, "absent: …", "half.yaml:7: …unrendered", "prebake.yaml:2: empty.yaml: …no image")
}

func TestIgnoredImagesAreNotTakenFromManifests(t *testing.T) {
	inFolder(t,
		"base/operator.yaml", operator,
		"base/prebake.yaml", "manifests_all: [operator.yaml]\nignore: [Example.com/scratch/**]",
		"job.yaml", "containers: [{name: job, image: example.com/scratch/job}, {name: kept, image: 'example.com/kept:1'}]",
		"prebake.yaml", "include: [base/prebake.yaml]\nignore: [example.com/agent]\nimages: [example.com/scratch/named:1]",
	)
	var log strings.Builder
	got := mustLoad(t, Input{File: "prebake.yaml", Manifests: []string{"job.yaml"}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if diff := cmp.Diff([]string{"example.com/kept:1", "example.com/operator:1", "example.com/scratch/named:1"}, sources(got)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"example.com/agent", "example.com/scratch/**"}, got.Ignore); diff != "" {
		t.Error(diff)
	}
	if strings.Contains(log.String(), "scratch/job") {
		t.Errorf("warned of an ignored image:\n%s", &log)
	}
}

func TestAnIgnorePatternThatMatchesNothingIsRefused(t *testing.T) {
	inFolder(t, "prebake.yaml", "ignore:\n- example.com/app:1\n- busybox")
	_, err := Load(Input{File: "prebake.yaml"})
	wantLines(t, err, "prebake.yaml:2: …no scheme, tag or digest", "prebake.yaml:3: …names no registry")
}
