package cli

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

const operatorManifest = `kind: Deployment
metadata: {name: operator, namespace: ops}
spec:
  containers:
    - {name: main, image: ~/operator:1, args: [--agent-image, ~/agent:1]}
    - {name: proxy, image: auto}
`

func TestImagesWithAll(t *testing.T) {
	g := newTags(t)
	g.write("operator.yaml", g.in(operatorManifest))
	if got := g.run("images operator.yaml", 0, g.in(`operator.yaml:5: left out ~/agent:1, which flag "--agent-image"`), "operator.yaml:6: skipped"); got != g.in("~/operator:1\n") {
		t.Errorf("got %q", got)
	}
	var got imagesReport
	if err := json.Unmarshal([]byte(g.run("images --all --json operator.yaml", 0)), &got); err != nil {
		t.Fatal(err)
	}
	want := []spec.Mention{{
		Image: g.in("~/agent:1"), File: "operator.yaml", Line: 5, Object: "Deployment/operator", Namespace: "ops", Container: "main", Kind: "flag", Key: "--agent-image",
	}}
	if diff := cmp.Diff(want, got.Mentions); diff != "" || len(got.Images) != 2 || len(got.Uses) != 1 || got.Skipped[0].Reason != "placeholder" {
		t.Errorf("got %+v: %s", got, diff)
	}

	g.write("broken.yaml", "a: [")
	if got := g.run("images broken.yaml operator.yaml", 1, "broken.yaml:1: not valid YAML"); got != g.in("~/operator:1\n") {
		t.Errorf("beside a broken file, got %q", got)
	}
	g.write("template.yaml", "containers:\n- image: {{ .Values.image }}")
	g.run("images template.yaml operator.yaml", 0, "template.yaml:2: skipped")
	g.run("images template.yaml", 1, "helm template")
}

func TestFromManifestsToACoveredBundle(t *testing.T) {
	g := newTags(t, "operator:1", "agent:1")
	g.write("operator.yaml", g.in(operatorManifest))
	g.run("fetch --adopt-pause --manifests operator.yaml -o pods.tar", 0, g.in("left out ~/agent:1"))
	g.run("coverage --against pods.tar operator.yaml", 0, "has 1 of 1", g.in("~/agent:1 is lacking too"))
	g.run("coverage --against pods.tar --all operator.yaml", 1, g.in("lacking  ~/agent:1\n    operator.yaml:5: Deployment/operator in ops"), "lacks 1 of 2")
	g.run("fetch --adopt-pause --manifests-all operator.yaml -o all.tar", 0)
	g.run("coverage --against all.tar --all operator.yaml", 0, "has 2 of 2")
}

func TestCoverageGoesByNameAndPlatform(t *testing.T) {
	g := newTags(t, "app:1", "gpu:1")
	g.write("prebake.yaml", g.in(`
pause: {adopt: true}
platforms: [amd64, arm64]
images: [{source: ~/app:1, aliases: example.com/app:1}, {source: ~/gpu:1, platforms: amd64}]`))
	g.run("lock", 0)
	g.run("fetch -o both.tar", 0)
	g.run("fetch -o amd64.tar --platform amd64", 0)

	const onARM = "\nnodeSelector: {kubernetes.io/arch: arm64}"
	const onAMD = "\nnodeSelector: {kubernetes.io/arch: amd64}"
	for _, c := range []struct {
		against, image, more string
		code                 int
		want                 string
	}{
		{"both.tar", "~/app:1", "", 0, "has 1 of 1"},
		{"both.tar", "example.com/app:1", "", 0, "has 1 of 1"},
		{"both.tar", "~/app:other@" + g.now["app:1"], "", 0, "has 1 of 1"},
		{"both.tar", "~/app:1@" + g.now["gpu:1"], "", 1, "lacks 1 of 1"},
		{"both.tar", "~/app:2", "", 1, "there is only ~/app:1\n"},
		{"both.tar", "mirror.example.com/hub/gpu:1", "", 1, "there is only ~/gpu:1\n"},
		{"both.tar", "~/app:1, imagePullPolicy: Always", "", 0, "always pulled  ~/app:1"},
		{"both.tar", "~/gpu:1", "", 1, "for linux/arm64\n"},
		{"both.tar", "~/gpu:1", onAMD, 0, "has 1 of 1"},
		{"amd64.tar", "~/app:1", onARM, 1, "for linux/arm64\n"},
		{"amd64.tar --platform amd64", "~/absent:1", onARM, 0, "runs only on arm64"},
		{"amd64.tar --platform arm64", "~/app:1", "", 1, "for linux/arm64\n"},
		{"both.tar --platform all", "~/app:1", "", 0, "has 1 of 1"},
		{"prebake.lock", "~/gpu:1", "", 0, "Platforms were not checked"},
		{"prebake.lock", "example.com/app:1", "", 1, "A lock holds no aliases"},
		{"both.tar", "'${APP}'", "", 1, "unrendered"},
	} {
		g.stdin = g.in("containers: [{image: " + c.image + "}]" + c.more)
		g.run("coverage - --against "+c.against, c.code, g.in(c.want))
	}
	g.stdin = g.in("containers: [{image: ~/agent:1}]" + onARM + "\n---\ncontainers: [{image: ~/app:1, args: [--agent-image, ~/agent:1]}]")
	g.run("coverage - --all --against amd64.tar --platform amd64", 1, g.in("lacking  ~/agent:1"))
	g.stdin = g.in("kind: Prometheus\nspec: {image: ~/absent:1}")
	g.run("coverage --against both.tar -", 1, "nothing was checked", "--all")
	g.stdin = "kind: List\nitems: []"
	g.run("coverage --against both.tar -", 1, "nothing was checked")
	g.stdin = ""
	g.write("pod.yaml", g.in("containers: [{image: ~/app:1}]"))
	g.run("coverage --against both.tar pod.yaml -", 1, "<stdin>: it is empty")
	g.run("images pod.yaml -", 1, "<stdin>: it is empty", g.in("~/app:1\n"))
	for _, line := range []string{"images absent.yaml", "coverage --against both.tar absent.yaml", "lock -f absent.yaml", "diff absent.lock both.tar"} {
		g.run(line+" --json", 1, `"not_found"`)
	}
	g.run("coverage -", 2, "against")
}

func TestCoverageGoesByTheNodesPlatform(t *testing.T) {
	receipts := map[string]string{}
	for _, name := range []string{"receipt-v1.json", "receipt-v2.json"} {
		text, err := os.ReadFile("../../../builder/internal/node/receipt/testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		receipts[name] = string(text)
	}
	g := newTags(t)
	for name, text := range receipts {
		g.write(name, text)
	}

	const app = "containers: [{image: '127.0.0.1:34849/app:1'}]"
	g.stdin = app
	if got := g.run("coverage - --against receipt-v2.json", 0); got != "receipt-v2.json has 1 of 1 images.\n" {
		t.Errorf("got %q", got)
	}
	g.run("coverage - --against receipt-v2.json --platform arm64", 1, "for linux/arm64\n")
	g.stdin = app + "\nnodeSelector: {kubernetes.io/arch: arm64}"
	g.run("coverage - --against receipt-v2.json", 1, "for linux/arm64\n")

	g.stdin = "containers: [{image: 'example.com/app:1'}]"
	g.run("coverage - --against receipt-v1.json --platform arm64", 0, "Platforms were not checked")
}
