package discover

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

func scan(t *testing.T, text string) Result {
	t.Helper()
	problems := new(input.Problems)
	found := Scan(strings.NewReader(text), []string{input.Stdin}, problems)
	if err := problems.Err(); err != nil {
		t.Fatal(err)
	}
	return found
}

// names returns each image's name once, sorted, and without the usual host.
func names(images []Image) string {
	var short []string
	for _, image := range images {
		short = append(short, strings.TrimPrefix(strings.TrimPrefix(image.Name, "docker.io/"), "library/"))
	}
	slices.Sort(short)
	return strings.Join(slices.Compact(short), " ")
}

func reasons(skips []Skip) string {
	var all []string
	for _, skip := range skips {
		all = append(all, string(skip.Reason))
	}
	return strings.Join(all, " ")
}

// pod returns a pod whose container has more keys.
func pod(keys string) string {
	return "kind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - {name: c, image: 'main:1', " + keys + "}"
}

func resource(spec string) string {
	return "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: t}\nspec: " + spec
}

func configMap(key, text string) string {
	return "kind: ConfigMap\nmetadata: {name: m}\ndata:\n  " + key + ": |\n    " + strings.ReplaceAll(text, "\n", "\n    ")
}

var hex = strings.Repeat("ab", 32)

func TestMentions(t *testing.T) {
	for name, c := range map[string]struct{ manifest, want string }{
		"a flag with =":                 {pod(`args: ["--reloader=quay.io/a/b:v1"]`), "quay.io/a/b:v1"},
		"a flag and its value":          {pod(`command: [run, -helper-image, "helper:1"]`), "helper:1"},
		"a script":                      {pod(`args: [-c, "exec run --agent-image a/b:1 --port 80"]`), "a/b:1"},
		"a flag from variables":         {pod(`env: [{name: V, value: v2}], args: ["--image=a/b:$(V)"]`), "a/b:v2"},
		"a related image":               {pod(`env: [{name: RELATED_IMAGE_REGISTRY, value: "a/b@sha256:` + hex + `"}]`), "a/b@sha256:" + hex},
		"a list in a variable":          {pod(`env: [{name: IMAGES, value: "1=a/b:1\n2=a/b:2,c/d:3"}]`), "a/b:1 a/b:2 c/d:3"},
		"split variables":               {pod(`env: [{name: A_IMAGE_REPOSITORY, value: a/a}, {name: B_IMAGE, value: b/b}, {name: A_IMAGE_TAG, value: "1"}, {name: B_TAG, value: "2"}]`), "a/a:1 b/b:2"},
		"a field":                       {resource(`{image: "postgres:17"}`), "postgres:17"},
		"a field with no tag":           {resource(`{image: example.com/a}`), "example.com/a:latest"},
		"split fields":                  {resource(`{image: {registry: example.com, repository: a/b, tag: 1.10}}`), "example.com/a/b:1.10"},
		"repository, image, version":    {resource(`{driver: {repository: nvcr.io/n, image: driver, version: "5"}}`), "nvcr.io/n/driver:5"},
		"a digest of its own":           {resource(`{image: {repository: a/b, digest: "sha256:` + hex + `"}}`), "a/b@sha256:" + hex},
		"a map of images":               {resource(`{images: {web: "a/web:blue", db: "db:2.1"}}`), "a/web:blue db:2.1"},
		"a list of images":              {resource(`{images: ["redis:7", example.com/a, {name: dns, repository: example.com/b, tag: "1"}]}`), "example.com/a:latest example.com/b:1 redis:7"},
		"a version for all bases":       {resource(`{version: v4, a: {baseImage: a/a}, b: {baseImage: a/b, version: v5}}`), "a/a:v4 a/b:v5"},
		"a version for a shorter key":   {pod(`env: [{name: ACME_DB_IMAGE, value: a/db}, {name: DB_VERSION, value: "2"}]`), "a/db:2"},
		"a prefix for all":              {resource(`{base: example.com/a, web: {image: web, tag: "1"}}`), "example.com/a/web:1"},
		"a prefix that is a path":       {resource(`{prefix: api, web: {image: a/web, tag: "1"}}`), "a/web:1"},
		"a repository for all":          {resource(`{imageRepository: example.com/a, web: {image: web, tag: "1"}, init: {image: "busybox:1"}}`), "busybox:1 example.com/a/web:1"},
		"a chart's global values":       {resource(`{pilot: {image: pilot}, global: {hub: example.com/a, tag: 1.2}}`), "example.com/a/pilot:1.2"},
		"a replaced image":              {resource(`{images: [{name: app, newName: example.com/app, newTag: v2}]}`), "example.com/app:v2"},
		"a container with a tag key":    {resource(`{containers: [{image: a/b, tag: v2}]}`), "a/b:v2"},
		"a map with no tags":            {resource(`{images: {web: a/web, pullPolicy: a/b, mode: fast}}`), "a/web:latest"},
		"a resource's version":          {resource(`{version: "2", serverImage: nats, initImage: busybox}`), "busybox:latest nats:2"},
		"a step with no tag":            {resource(`{steps: [{image: ubuntu}], templates: [{container: {image: python}}]}`), "python:latest ubuntu:latest"},
		"a container's version":         {pod(`args: [-version, v2, -nop-image, a/nop]`), "a/nop:latest"},
		"YAML in a ConfigMap":           {configMap("values.yaml", "proxy:\n  image:\n    repository: a/b\n    tag: v1"), "a/b:v1"},
		"JSON in a ConfigMap":           {configMap("agent", `{"image": "a/b:v1", "memory": "1Gi"}`), "a/b:v1"},
		"TOML in a ConfigMap":           {configMap("config.toml", "[runner]\nhelper_image = \"a/b:v1\" # a/b:v0.9"), "a/b:v1"},
		"a pod in a ConfigMap":          {configMap("pod.yaml", "kind: Pod\nspec:\n  containers:\n  - image: busybox"), "busybox:latest"},
		"a key with an odd subject":     {pod(`env: [{name: TOKEN_REFRESHER_IMAGE, value: "a/t:blue"}, {name: EXCLUDED_IMAGE, value: "a/x:1"}]`), "a/t:blue"},
		"a subject with an odd start":   {pod(`env: [{name: PATTERNS_OPERATOR_IMAGE, value: "a/p:1"}, {name: ALLOWED_BASE_IMAGE, value: "a/x:1"}]`), "a/p:1"},
		"lists that will not run":       {resource(`{image: "a/p:1", ignoredTeamImages: ["a/x:1"], excludedSidecarImage: "a/y:1"}`), "a/p:1"},
		"an image under an odd key":     {resource(`{module: {image: "a/m:1"}, ignore: {image: "a/x:1"}}`), "a/m:1"},
		"a replaced official image":     {resource(`{images: [{name: nginx, newName: example.com/nginx, newTag: "1.27"}]}`), "example.com/nginx:1.27"},
		"a namespace between":           {resource(`{image: {registry: quay.io, namespace: acme, repository: app, tag: v1}}`), "quay.io/acme/app:v1"},
		"a second image of a container": {pod(`sidecarImage: "a/side:1"`), "a/side:1"},
		"images as keys":                {resource(`{images: {"a/b:v2": {cmd: [run]}}}`), "a/b:v2"},
		"a file of images with no tags": {configMap("images.json", `{"controller": "quay.io/a/b", "proxy": "a/c"}`), "a/c:latest quay.io/a/b:latest"},
		"a list file with no tags":      {configMap("images.txt", "quay.io/a/b\nquay.io/a/c:1"), "quay.io/a/b:latest quay.io/a/c:1"},
		"a sidecar with no tag":         {pod(`args: [--sidecar=quay.io/a/b, --helper=quay.io/a/c, --helper-tag=v2]`), "quay.io/a/b:latest quay.io/a/c:v2"},
		"a Linux step among Windows'":   {resource(`{nodeSelector: {kubernetes.io/os: windows}, step: {nodeSelector: {kubernetes.io/os: linux}, image: "a/b:1"}}`), "a/b:1"},
		"an image for logging in":       {pod(`env: [{name: IMAGE_AUTH, value: "a/auth:1.2"}, {name: LOGIN_IMAGE, value: "login:blue"}]`), "a/auth:1.2 login:blue"},
		"a CRD's default": {`{kind: CustomResourceDefinition, spec: {versions: [{schema: {openAPIV3Schema: {properties: {spec: {properties: {
			image: {default: "a/b:1", description: "such as c/d:1.2"}}}}}}}]}}`, "a/b:1"},

		"addresses":              {pod(`args: ["--peer=db.default.svc:5432", "--push=https://example.com/m:9091", "--listen=0.0.0.0:80", "--redis=redis:6379", "10.0.0.1/a:1.2"]`), ""},
		"users":                  {pod(`args: ["--user=system:operator", "--role=arn:aws:iam::1:role/a", "--time=12:30"]`), ""},
		"credentials":            {pod(`args: ["--image-pull-credentials=ci:a1"], env: [{name: IMAGE_REGISTRY_AUTH, value: "ci:a2"}, {name: IMAGE_CREDS, value: "ci:a3"}]`), ""},
		"taints":                 {pod(`args: ["--taint=example.com/gpu:NoSchedule", "node.kubernetes.io/a:1.2"]`), ""},
		"image settings":         {resource(`{imagePullPolicy: Always, imagePullSecret: a/b, image: true, icon: {image: a/logo.png}}`), ""},
		"a chart":                {resource(`{chart: "ghcr.io/a/b:1.2.3", repo: {repository: example.com/charts/a, version: 1.2.3}}`), ""},
		"a status":               {resource("{}\nstatus: {image: 'a/b:1'}"), ""},
		"a kindless status":      {"kind: PodList\nitems: [{metadata: {}, status: {containerStatuses: [{image: 'a/b:1'}]}}]", ""},
		"a list of secrets":      {"kind: SecretList\nmetadata: {}\nitems: [{stringData: {image: 'a/b:1'}}]", ""},
		"what helm pulled":       {"Pulled: public.ecr.aws/a/b:1.0.6\nDigest: sha256:" + hex, ""},
		"a path on a registry":   {resource(`{registry: quay.io/, imagePath: calico}`), ""},
		"a registry and a tag":   {resource(`{imageRepository: registry.k8s.io, etcd: {imageRepository: registry.k8s.io, imageTag: 3.5.12-0}}`), ""},
		"a machine's image":      {resource(`{image: projects/a/global/images/ubuntu-2204}`), ""},
		"ports":                  {pod(`env: [{name: DB_CONTAINER, value: "postgres:5432"}]`), ""},
		"an operator's examples": {`metadata: {annotations: {alm-examples: '[{"image": "a/b:1"}]'}}`, ""},
		"a repository to watch":  {"kind: ImageRepository\nmetadata: {name: r}\nspec: {image: ghcr.io/a/b}", ""},
		"a secret":               {"kind: Secret\nmetadata: {name: s}\nstringData: {image: 'a/b:1'}", ""},
	} {
		if got := names(scan(t, c.manifest).Mentions); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALongTextIsReadOnceHoweverManyAliasesItHas(t *testing.T) {
	text := "run --image a/b:1 " + strings.Repeat("--flag ", 100)
	if found := scan(t, "a: &a "+text+"\nb: {c: *a, d: *a}"); len(found.Mentions) != 1 {
		t.Errorf("got %+v", found.Mentions)
	}
}

func TestAWindowsImageIsNamedWhenItIsSkipped(t *testing.T) {
	skipped := scan(t, pod(`args: [-shell-image-win, "a/shell:1"]`)).Skipped
	if len(skipped) != 1 || !strings.Contains(skipped[0].Message(), `"a/shell:1" is for Windows`) {
		t.Errorf("got %+v", skipped)
	}
}

func TestPlacesOfMentions(t *testing.T) {
	found := scan(t, pod("args: [--agent-image, 'a/b:1']")+"\n---\n"+configMap("values", "first: 1\nsidecarImage: c/d:2"))
	var got []string
	for _, mention := range found.Mentions {
		got = append(got, fmt.Sprintf("%s %s", mention.At, mention.Where()))
	}
	want := []string{`<stdin>:5 flag "--agent-image" in Pod/p`, `<stdin>:12 key "sidecarImage" in ConfigMap/m`}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestOneOddValueLosesNothingElse(t *testing.T) {
	const affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, %s}]}]}}}"
	const containers = "\ncontainers: [{image: 'a/b:1'}]"
	for _, c := range []struct {
		manifest string
		want     Reason
		hides    bool
	}{
		{"containers: [{image: auto}]", Placeholder, false},
		{"containers: [{image: 'example.com/*'}]", Pattern, false},
		{"apiVersion: kyverno.io/v1\nkind: Policy\nmetadata: {}\nspec: {validate: {pattern: {containers: [{image: 'a:1'}]}}}", Pattern, false},
		{"kind: Pod\nmetadata: {annotations: {helm.sh/hook: test}}" + containers, HelmTest, false},
		{"os: {name: windows}" + containers, Windows, false},
		{"nodeSelector: {kubernetes.io/os: windows}" + containers, Windows, false},
		{fmt.Sprintf(affinity, "operator: In, values: [windows]") + containers, Windows, false},
		{fmt.Sprintf(affinity, "operator: NotIn, values: [linux]") + containers, Windows, false},
		{"containers:\n- image: {{ .Values.image }}", Template, true},
		{"containers:\n- image: '${REGISTRY}/a:1'", Template, true},
		{"kind: Pod\n{{- if .Values.x }}", Template, true},
		{"containers: [{image: 'app:'}]", InvalidName, true},
		{"containers: [{image: IMAGE_NAME}]", InvalidName, true},
		{resource("{image: {repository: example.com/a}}"), NoTag, false},
		{"env: [{name: DB_IMAGE, value: a/db}, {name: DB_REPO_URL, value: example.com}]", NoTag, false},
		{resource("{machine: {image: ubuntu}}"), NoTag, false},
		{resource("{controller: quay.io/a/b}"), NoTag, false},
		{"args: [--reloader=ghcr.io/a/b]", NoTag, false},
		{resource("{agent: {image: agent, tag: v1}}"), NoRegistry, false},
		{"args: [-shell-image-win, 'example.com/shell:1']", Windows, false},
		{resource("{image: 'example.com/shell:1-nanoserver'}"), Windows, false},
		{resource("{image: 'mcr.microsoft.com/windows/servercore:1809'}"), Windows, false},
		{resource("{templates: [{nodeSelector: {kubernetes.io/os: windows}, container: {image: 'a/b:1'}}]}"), Windows, false},
	} {
		found := scan(t, pod("")+"\n---\n"+c.manifest+"\n---\ncontainers: [{image: 'last:1'}]")
		if names(found.Uses) != "last:1 main:1" || len(found.Mentions) > 0 || reasons(found.Skipped) != string(c.want) || found.Skipped[0].Hides != c.hides {
			t.Errorf("%q: got %+v", c.manifest, found)
		}
	}
}

func TestWhatOnlyLooksSkippable(t *testing.T) {
	for _, manifest := range []string{
		"kind: Job\nmetadata: {annotations: {helm.sh/hook: 'pre-install,test'}}\ncontainers: [{image: 'a:1'}]",
		"apiVersion: kyverno.io/v1\nkind: Policy\nmetadata: {}\nspec: {mutate: {patchStrategicMerge: {containers: [{image: 'a:1'}]}}}",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: " +
			"[{key: kubernetes.io/os, operator: In, values: [linux, windows]}]}]}}}\ncontainers: [{image: 'a:1'}]",
		"apiVersion: image.openshift.io/v1\nmirror: quay.io/acme\nchart: ghcr.io/a/b\nsource: github.com/a/b\ncontainers: [{image: 'a:1'}]",
		"scheduling: {nodeSelector: {kubernetes.io/os: windows}}\ncontainers: [{image: 'a:1'}]",
	} {
		if found := scan(t, manifest); names(found.Uses) != "a:1" || len(found.Skipped) > 0 {
			t.Errorf("%q: got %+v", manifest, found)
		}
	}
}

func TestKubectlLists(t *testing.T) {
	const asJSON = `{"apiVersion": "v1", "items": [
{"kind": "DaemonSet", "metadata": {"name": "d", "namespace": "kube-system", "annotations": {
  "kubectl.kubernetes.io/last-applied-configuration": "{\"containers\":[{\"image\":\"a/old:1.0\"}]}"}},
 "spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/arch": "arm64"}, "containers": [{"name": "c", "image": "a/d:1"}]}}}},
{"kind": "Pod", "metadata": {"name": "p"}, "spec": {"initContainers": [{"name": "i", "image": "a/p:1"}]},
 "status": {"containerStatuses": [{"image": "a/other-tag:1.0", "imageID": "sha256:00"}]}}
], "kind": "List"}`
	// With a comment before it, it is YAML.
	for text, lines := range map[string][2]int{asJSON: {4, 5}, "# as YAML\n" + asJSON: {5, 6}} {
		want := []Image{
			{
				Origin: Origin{At: input.Place{File: "<stdin>", Line: lines[0]}, Object: "DaemonSet/d", Workload: "DaemonSet/d", Namespace: "kube-system", Container: "c"},
				Name:   "docker.io/a/d:1", Kind: Container, PullPolicy: "IfNotPresent", Architectures: []string{"arm64"},
			},
			{
				Origin: Origin{At: input.Place{File: "<stdin>", Line: lines[1]}, Object: "Pod/p", Workload: "Pod/p", Container: "i"},
				Name:   "docker.io/a/p:1", Kind: Container, PullPolicy: "IfNotPresent",
			},
		}
		found := scan(t, text)
		if diff := cmp.Diff(want, found.Uses, cmp.AllowUnexported(Image{})); diff != "" || len(found.Mentions)+len(found.Skipped) > 0 {
			t.Error(diff, found)
		}
	}
}

// kubectl prints these as they are, and YAML forbids them or takes them for line ends.
func TestJSONMayHoldAnyCharacter(t *testing.T) {
	for _, character := range []rune{0x7f, 0x80, 0x85, 0x9f, 0x2028, 0x2029, 0xfffe, 0xffff, 0x1f600} {
		found := scan(t, fmt.Sprintf("{\"note\": \"a%c--- b\",\n\"containers\": [{\"image\": \"a:1\"}]}", character))
		if len(found.Uses) != 1 || found.Uses[0].At.Line != 2 {
			t.Errorf("%U: got %+v", character, found)
		}
	}
}

func TestJSONThatIsCutShort(t *testing.T) {
	problems := new(input.Problems)
	Scan(strings.NewReader(`{"items": [{"containers": [{"image": "a:1"}]}, {"note": "{{`), []string{input.Stdin}, problems)
	if err := problems.Err(); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %v", err)
	}
}

func TestALargeListInYAMLKeepsItsLines(t *testing.T) {
	item := "- kind: Pod\n  note: |\n    " + strings.Repeat("a", 1<<19) + "\n\n  containers:\n  - image: a:1\n"
	var lines []int
	for _, use := range scan(t, pod("")+"\n---\napiVersion: v1\nitems:\n"+strings.Repeat(item, 3)+"kind: List\n").Uses {
		lines = append(lines, use.At.Line)
	}
	if diff := cmp.Diff([]int{5, 14, 20, 26}, lines); diff != "" {
		t.Error(diff)
	}
}

func TestFoldersThatNeedRendering(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"plain/pod.yaml", "chart/Chart.yaml", "chart/templates/pod.yaml", "overlay/kustomization.yaml", "overlay/pod.yaml"} {
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte("containers: [{image: '"+filepath.Dir(name)+":1'}]"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{"chart": "helm template chart", "overlay/kustomization.yaml": "kubectl kustomize overlay"} {
		problems := new(input.Problems)
		found := Scan(nil, []string{name}, problems)
		if err := problems.Err(); len(found.Uses) > 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %+v, %v", name, found, err)
		}
	}
	found := Scan(nil, []string{"."}, new(input.Problems))
	if names(found.Uses) != "plain:1" || reasons(found.Skipped) != "chart kustomization" {
		t.Errorf("got %+v", found)
	}
}

func TestLinkedFoldersAreReadOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, dir := range []string{"deploy", "team"} {
		if err := errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/pod.yaml", []byte("containers: [{image: '"+dir+":1'}]"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for link, target := range map[string]string{"deploy/a": "../team", "deploy/b.yaml": "../team", "team/back": "../deploy", "deploy/dangling": "absent"} {
		if err := os.Symlink(target, link); err != nil {
			t.Skip(err) // Windows may not allow links
		}
	}
	problems := new(input.Problems)
	found := Scan(nil, []string{"deploy"}, problems)
	if err := problems.Err(); err != nil || len(found.Uses) != 2 || names(found.Uses) != "deploy:1 team:1" {
		t.Errorf("got %+v, %v", found, err)
	}
}

// Each look-up in a mapping allocates its entries, so one in a loop shows in the bytes allocated.
func TestWorkGrowsNoFasterThanTheManifest(t *testing.T) {
	allocated := func(text string) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		scan(t, text)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for _, entry := range []string{
		"name: a", "image: a/b:1", "tag: v1", "status: {}", "global: {tag: v1}", "<<: {name: a}",
		"containers: [{image: 'a:1'}]", "volumes: [{image: {reference: 'a:1'}}]", "env: [{name: a, value: b}]",
	} {
		repeated := func(times int) string { return resource(strings.Repeat("\n  "+entry, times)) }
		if small, large := allocated(repeated(200)), allocated(repeated(2000)); large > 20*small {
			t.Errorf("%s: ten times as many take %d times the memory", entry, large/small)
		}
	}
}

// FuzzScan holds all that a scan finds to being a name in full, which fetch will take.
func FuzzScan(f *testing.F) {
	f.Add(pod(`args: ["--image=a/b:$(V)", -c, "x ${A:-a/b:1}"], env: [{name: V, value: "1"}]`))
	f.Add(configMap("k", `{"image": {"repository": "a/b", "tag": "1"}}`))
	f.Add("a: &a {image: 'a:1'}\ncontainers: [{<<: *a}, *a, null, {image: {{ x }}}]")
	f.Add(`{"kind": "List", "items": [{"volumes": [{"image": {"reference": "a"}}]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		found := Scan(strings.NewReader(text), []string{input.Stdin}, new(input.Problems))
		for _, named := range slices.Concat(found.Uses, found.Mentions) {
			if parsed, err := image.ParseName(named.Name); err != nil || parsed.String() != named.Name {
				t.Errorf("%q is not in full", named.Name)
			}
		}
	})
}
