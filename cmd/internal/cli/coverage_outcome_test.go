package cli

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testdump"
)

func TestCoverageSaysWhatTheBakeSaved(t *testing.T) {
	g := newTags(t, "pause:1", "agent:1", "web:1", "fresh:1", "idle:1", "moved:1")
	g.write("prebake.yaml", g.in("pause: ~/pause:1\nplatforms: [amd64]\nimages: [~/agent:1, ~/web:1, ~/fresh:1, ~/idle:1, ~/moved:1]"))
	g.run("lock", 0)
	g.run("fetch -o images.tar", 0)
	other := "sha256:" + strings.Repeat("2", 64)
	pod := func(workload, node, image string) string {
		id := "~/" + strings.TrimSuffix(image, ":1") + "@" + g.now[image]
		return testdump.Pod{Workload: workload, Node: node, Image: "~/" + image, ImageID: id}.String()
	}
	nodes := []string{
		testdump.Node{Name: "new"}.String(),
		testdump.Node{Name: "stale"}.String(),
		testdump.Node{Name: "aged", Age: 48 * time.Hour}.String(),
		testdump.Node{Name: "arm", Labels: map[string]string{"kubernetes.io/arch": "arm64"}}.String(),
	}
	g.write("nodes.json", g.in(testdump.List(nodes...)))
	g.write("pods.json", g.in(testdump.List(
		testdump.DaemonSet("agent", "~/agent:1"),
		pod("DaemonSet/agent", "new", "agent:1"),
		pod("DaemonSet/agent", "stale", "agent:1"),
		pod("DaemonSet/agent", "aged", "agent:1"),
		pod("DaemonSet/agent", "arm", "agent:1"),
		pod("Deployment/web", "new", "web:2"),
		pod("Deployment/web", "stale", "web:2"),
		pod("Deployment/api", "new", "api:1"),
		testdump.Pod{Workload: "Job/report", Node: "new", Image: "~/web:1", Phase: "Succeeded"}.String(),
		testdump.Pod{Workload: "Deployment/fresh", Node: "new", Image: "~/fresh:1", Policy: "Always"}.String(),
		testdump.Pod{Workload: "Deployment/moved", Node: "aged", Image: "~/moved:1", ImageID: "~/moved@" + other}.String(),
	)))
	g.write("events.json", g.in(testdump.List(
		testdump.Present("new", "~/agent:1"),
		testdump.Event("new", `Container image "~/web:1" already present on machine and can be accessed by the pod`),
		testdump.Present("aged", "~/agent:1"),
		testdump.Pulled("stale", "~/agent:1", 9*time.Second),
		testdump.Present("stale", "~/agent:1"), // after a restart of the container
		testdump.Pulled("arm", "~/agent:1", 8*time.Second),
		testdump.Pulled("new", "~/web:2", 3*time.Second),
		testdump.Pulled("stale", "~/web:2", 4*time.Second),
		testdump.Pulled("new", "~/api:1", 2*time.Second),
		testdump.Pulled("new", "~/fresh:1", time.Second),
		testdump.Pulled("in-another-pool", "~/api:1", time.Hour),
		strings.Replace(testdump.Pulled("new", "~/debug:1", time.Second), "spec.containers", "spec.ephemeralContainers", 1),
	)))
	const dump = " nodes.json pods.json events.json"

	var got builder.CoverageReport
	if err := json.Unmarshal([]byte(strings.ReplaceAll(g.run("coverage --json --against images.tar"+dump, 1), g.reg.Host, "~")), &got); err != nil {
		t.Fatal(err)
	}
	agent := []string{"DaemonSet/agent in shop"}
	want := &builder.BakeOutcome{
		Nodes:     4,
		HasEvents: true,
		Saved:     []builder.SavedPulls{{Image: "~/agent:1", Nodes: 1, UnconfirmedNodes: 1}, {Image: "~/web:1", Nodes: 1}},
		Pulled: []builder.ObservedPulls{
			{Image: "~/agent:1", Reason: "older_ami", Nodes: 1, Seconds: 9, Workloads: agent},
			{Image: "~/agent:1", Reason: "other_platform", Nodes: 1, Seconds: 8, Workloads: agent},
			{Image: "~/web:2", Reason: "other_tag", Nodes: 2, Seconds: 7, Workloads: []string{"Deployment/web in shop"}, Similar: []string{"~/web:1"}},
			{Image: "~/api:1", Reason: "not_baked", Nodes: 1, Seconds: 2, Workloads: []string{"Deployment/api in shop"}},
			{Image: "~/fresh:1", Reason: "always", Nodes: 1, Seconds: 1, Workloads: []string{"Deployment/fresh in shop"}},
		},
		Unused: []string{"~/idle:1"},
	}
	if diff := cmp.Diff(want, got.Outcome); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]builder.DigestDrift{{Image: "~/moved:1", Locked: g.now["moved:1"], Running: other, Nodes: 1}}, got.Drifted); diff != "" {
		t.Error(diff)
	}

	text := g.run("coverage --against prebake.lock"+dump, 1, g.in("unused  ~/idle:1\nother digest  ~/moved:1"), "saved 2 pulls and up to 1 more, and 6 pulls happened anyway")
	if !strings.HasSuffix(text, "\nprebake.lock lacks 2 of 5 images.\n") || strings.Contains(text, "pause") {
		t.Errorf("got:\n%s", text)
	}
	g.run("coverage --markdown --against images.tar"+dump, 1,
		g.in("### Pulled anyway\n\n- `~/agent:1`\n  - on 1 node, in 9s altogether: it is baked, but"), "\n\n**images.tar lacks 2 of 5 images.**\n")
	g.run("coverage --against images.tar --platform amd64"+dump, 1, "On 3 nodes, the bake saved 2 pulls and up to 1 more, and 5 pulls")
	g.run("coverage --against images.tar nodes.json pods.json", 1, "may have saved up to 3 pulls. Add events")
	if text := g.run("coverage --against images.tar pods.json", 1, "other digest"); strings.Contains(text, "saved") {
		t.Errorf("with no nodes and no events, got:\n%s", text)
	}
	g.run("coverage --markdown --json --against images.tar"+dump, 2)
}

func TestCoveragePrintsALineForEachWorkload(t *testing.T) {
	g := newTags(t, "app:1")
	g.run(g.in("lock --adopt-pause ~/app:1"), 0)
	var objects []string
	for _, node := range []string{"a", "b", "c"} {
		objects = append(objects,
			testdump.Pod{Workload: "DaemonSet/agent", Node: node, Image: "a.io/a:1"}.String(),
			testdump.Pod{Workload: "Deployment/web_<b>", Node: node, Image: "a.io/a:1"}.String())
	}
	// This pod is yet to be replaced, and no new node will run its image.
	objects = append(objects, testdump.Pod{Workload: "DaemonSet/agent", Node: "d", Image: "a.io/a:0"}.String(), testdump.DaemonSet("agent", "a.io/a:1"))
	g.stdin = testdump.List(objects...)
	got, _, _ := strings.Cut(g.run("coverage --against prebake.lock -", 1, "lacks 1 of 1"), "Platforms")
	const want = `lacking  a.io/a:1
    <stdin>:8: Deployment/web_<b> in shop, "main"
    <stdin>:31: DaemonSet/agent in shop, "main"
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	g.run("coverage --markdown --against prebake.lock -", 1, `Deployment/web\_\<b\> in shop`)
}

func TestDiffShowsANewTagAsOneChange(t *testing.T) {
	g := newTags(t, "app:1", "app:2")
	g.run(g.in("fetch --adopt-pause ~/app:1 -o old.tar"), 0)
	g.run(g.in("fetch --adopt-pause ~/app:2 -o new.tar"), 0)
	if got := g.run("diff old.tar new.tar", 0, "Images: 1 moved.", g.in("- moved `~/app:1` to `~/app:2`: ")); strings.Contains(got, "gained") {
		t.Errorf("got:\n%s", got)
	}
}
