package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testdump"
)

const mb = 1_000_000

// shopCluster returns the nodes, the pods and the events of a cluster of twelve Linux nodes, two of them with GPUs.
func shopCluster() (nodes, pods, events []string) {
	// This image has so many names that a node lists only digests of it.
	const cniID = "a.io/mirror/cni@sha256:1111111111111111111111111111111111111111111111111111111111111111"
	sizes := map[string]int64{"a.io/agent:1": 100 * mb, cniID: 40 * mb, "a.io/web:1": 50 * mb, "a.io/rare:1": 900 * mb, "a.io/fresh:1": 10 * mb, "a.io/cuda:1": 3000 * mb}
	run := func(pod testdump.Pod, first, last int) {
		for i := first; i <= last; i++ {
			pod.Node = fmt.Sprint("node-", i)
			pods = append(pods, pod.String())
		}
	}
	for i := 1; i <= 12; i++ {
		pool := map[bool]string{false: "general", true: "gpu"}[i > 10]
		nodes = append(nodes, testdump.Node{Name: fmt.Sprint("node-", i), Labels: map[string]string{"pool": pool}, Sizes: sizes}.String())
	}
	nodes = append(nodes,
		testdump.Node{Name: "node-13", Labels: map[string]string{"kubernetes.io/os": "windows"}}.String(),
		testdump.Node{Name: "node-14", Labels: map[string]string{"eks.amazonaws.com/compute-type": "fargate"}}.String())
	run(testdump.Pod{Workload: "DaemonSet/agent", Image: "a.io/agent:1"}, 1, 12)
	run(testdump.Pod{Workload: "DaemonSet/cni", Image: "a.io/cni:1", ImageID: cniID}, 1, 12)
	run(testdump.Pod{Workload: "Deployment/web", Image: "a.io/web:1"}, 1, 6)
	run(testdump.Pod{Workload: "Deployment/web", Image: "a.io/web:1", Replica: 1}, 1, 6)
	run(testdump.Pod{Workload: "Deployment/small", Image: "a.io/small:1"}, 1, 3)
	run(testdump.Pod{Workload: "Deployment/rare", Image: "a.io/rare:1"}, 1, 2)
	run(testdump.Pod{Workload: "DaemonSet/fresh", Image: "a.io/fresh:1", Policy: "Always"}, 1, 12)
	run(testdump.Pod{Workload: "Job/import", Image: "a.io/import:1", Phase: "Succeeded"}, 1, 12)
	run(testdump.Pod{Workload: "DaemonSet/cuda", Image: "a.io/cuda:1"}, 11, 12)
	run(testdump.Pod{Workload: "Deployment/elsewhere", Image: "a.io/elsewhere:1"}, 13, 14)
	events = []string{
		testdump.Pulled("node-1", "a.io/agent:1", 4*time.Second),
		testdump.Pulled("node-2", "a.io/agent:1", 5*time.Second),
		testdump.Pulled("node-3", "a.io/agent:1", 90*time.Second),
		testdump.Pulled("node-1", "a.io/web:1", 20*time.Second),
		testdump.Pulled("node-1", "a.io/fresh:1", 200*time.Millisecond),
	}
	return nodes, pods, events
}

// suggested returns the images that a command suggests, in order, and then each that it leaves out, with the reason.
func (s shell) suggested(arguments string) string {
	s.Helper()
	var got builder.Suggestion
	if err := json.Unmarshal([]byte(s.run("suggest --json "+arguments, 0)), &got); err != nil {
		s.Fatal(err)
	}
	var names, leftOut []string
	for _, image := range got.Images {
		names = append(names, image.Image)
	}
	for _, image := range got.LeftOut {
		leftOut = append(leftOut, image.Image+"="+image.Reason)
	}
	slices.Sort(leftOut)
	return strings.NewReplacer("a.io/", "", ":1", "").Replace(strings.Join(append(names, leftOut...), " "))
}

func TestSuggestPrintsAListWithItsReasons(t *testing.T) {
	s := newShell(t)
	nodes, pods, events := shopCluster()
	s.stdin = testdump.List(slices.Concat(nodes, pods, events)...)
	list := s.run("suggest -", 0)

	// Seconds for each MB, times the nodes: web has 0.4 × 6 and agent 0.05 × 12. The others get the median rate of 0.225.
	const want = `# Worth baking for 12 nodes, best first: 4 images, 190.0 MB compressed, not counting 1 image of unknown size.
a.io/cni:1  # on 12 of 12 nodes, 40.0 MB, no pull time; DaemonSet/cni in shop
a.io/web:1  # on 6 of 12 nodes, 50.0 MB, pulled in 20s; Deployment/web in shop
a.io/small:1  # on 3 of 12 nodes, size unknown, no pull time; Deployment/small in shop
a.io/agent:1  # on 12 of 12 nodes, 100.0 MB, pulled in 5s (median of 3); DaemonSet/agent in shop
`
	kept, leftOut, _ := strings.Cut(list, "\n\n")
	if diff := cmp.Diff(want, kept+"\n"); diff != "" {
		t.Error(diff)
	}
	for _, part := range []string{"policy is Always", "# a.io/fresh:1  # on 12 of 12", "few nodes", "# a.io/rare:1  # on 2 of 12 nodes, 900.0 MB"} {
		if !strings.Contains(leftOut, part) {
			t.Errorf("no %q in:\n%s", part, leftOut)
		}
	}
	loaded, err := spec.Load(spec.Input{ImagesFrom: []string{"-"}, Stdin: strings.NewReader(list)})
	if err != nil || len(loaded.Images) != 4 {
		t.Errorf("the list reads as %+v, %v", loaded.Images, err)
	}
}

func TestWhatSuggestChooses(t *testing.T) {
	s := newShell(t)
	nodes, pods, events := shopCluster()
	s.write("nodes.json", strings.ReplaceAll(testdump.List(nodes...), "40000000", "4.0e7")) // as a script may write a number
	s.write("pods.json", testdump.List(pods...))
	s.write("events.json", testdump.List(events...))
	s.write("rollout.json", testdump.DaemonSet("agent", "a.io/agent:2"))
	s.write("mirror.json", testdump.DaemonSet("agent", "b.io/agent:1"))
	s.write("team.yaml", "ignore: [a.io/web]")
	const never = " cuda=few_nodes fresh=always rare=few_nodes"
	for arguments, want := range map[string]string{
		"events.json pods.json nodes.json":             "cni web small agent" + never,
		"events.json pods.json nodes.json events.json": "cni web small agent" + never,
		"nodes.json pods.json":                         "agent cni web small" + never,
		"pods.json":                                    "agent cni web cuda=few_nodes elsewhere=few_nodes fresh=always rare=few_nodes small=few_nodes",
		"nodes.json pods.json --budget 190MB":          "agent cni web" + never + " small=unknown_size",
		"nodes.json pods.json --budget 95MiB":          "cni web agent=over_budget" + never + " small=unknown_size",
		"nodes.json pods.json --budget 96Mi":           "agent cni=over_budget" + never + " small=unknown_size web=over_budget",
		"nodes.json pods.json --selector pool=gpu":     "cuda agent cni fresh=always",
		"nodes.json pods.json -l pool!=general":        "cuda agent cni fresh=always",
		"nodes.json pods.json -f team.yaml":            "agent cni small" + never + " web=ignored",
		"nodes.json pods.json rollout.json":            "cni agent:2 web small" + never,
		"nodes.json pods.json mirror.json":             "agent cni web small" + never,
	} {
		if got := s.suggested(arguments); got != want {
			t.Errorf("%s:\n got %s\nwant %s", arguments, got, want)
		}
	}

	s.write("empty.json", "")
	s.write("cut.json", testdump.List(pods...)[:5000])
	s.run("suggest nodes.json events.json", 1, "no pod", "kubectl get")
	s.run("suggest pods.json empty.json", 1, "empty.json: it is empty")
	s.run("suggest nodes.json cut.json", 1, "cut short")
	s.run("suggest pods.json -l pool=gpu", 1, "add nodes")
	s.run("suggest nodes.json pods.json -l pool=cpu", 1, "none of the input's 14 nodes")
	s.run("suggest nodes.json pods.json -l pool=(", 2, "not a label selector")
	s.run("suggest nodes.json pods.json -l pool=gpu -l zone=a", 2, "only once")
	s.run("suggest nodes.json pods.json --budget lots", 2, "such as 2GB")
}

func TestAnImageTooSmallToBeListedFitsABudgetByItsBound(t *testing.T) {
	s := newShell(t)
	sizes := map[string]int64{}
	for i := range 50 {
		sizes[fmt.Sprint("a.io/large:", i)] = int64(30+i) * mb
	}
	s.write("dump.json", testdump.List(
		testdump.Node{Name: "n", Sizes: sizes}.String(),
		testdump.Pod{Workload: "DaemonSet/tiny", Node: "n", Image: "a.io/tiny:1", ImageID: "sha256:" + strings.Repeat("1", 64)}.String(),
		testdump.Pod{Workload: "DaemonSet/pulling", Node: "n", Image: "a.io/pulling:1", Phase: "Pending"}.String()))
	s.run("suggest dump.json", 0, "size unknown but at most 30.0 MB")
	for budget, want := range map[string]string{"30MB": "tiny pulling=unknown_size", "29MB": "pulling=unknown_size tiny=over_budget"} {
		if got := s.suggested("dump.json --budget " + budget); got != want {
			t.Errorf("%s: got %s", budget, got)
		}
	}
}

func TestSuggestReadsEachWordingOfAPull(t *testing.T) {
	s := newShell(t)
	pod := testdump.Pod{Workload: "DaemonSet/web", Node: "n", Image: "nginx:1"}.String()
	for event, want := range map[string]string{
		testdump.Event("n", `Successfully pulled image "nginx:1"`):                                                              "size unknown, no pull time",
		testdump.Event("n", `Successfully pulled image "nginx:1" in 1m2.345678s`):                                               "size unknown, pulled in 1m2.3s",
		testdump.Event("n", `Successfully pulled image "nginx:1" in 850ms (9s including waiting)`):                              "size unknown, pulled in 850ms",
		testdump.Event("n", `Successfully pulled image "nginx:1" in 2s (9s including waiting). Image size: 7000000 bytes.`):     "7.0 MB, pulled in 2s",
		testdump.Event("n", `(combined from similar events): Successfully pulled image "nginx:1" in 3s (3s including waiting)`): "pulled in 3s",
		`{"apiVersion": "events.k8s.io/v1", "kind": "Event", "reason": "Pulled", "deprecatedSource": {"host": "n"},
			"note": "Successfully pulled image \"nginx:1\" in 4s (4s including waiting)"}`: "pulled in 4s",
	} {
		s.stdin = testdump.List(pod, event)
		s.run("suggest -", 0, "\ndocker.io/library/nginx:1  # on 1 of 1 node, ", want)
	}
}

func TestASuggestedListAlwaysLoads(t *testing.T) {
	s := newShell(t)
	s.stdin = testdump.List(
		testdump.Pod{Workload: "Deployment/old", Node: "n", Image: "a.io/a:1@sha256:" + strings.Repeat("1", 64)}.String(),
		testdump.Pod{Workload: "Deployment/new", Node: "n", Image: "a.io/a:1@sha256:" + strings.Repeat("2", 64)}.String(),
		`{"kind": "Pod", "metadata": {"name": "x\nforged.io/b:1 #"}, "spec": {"nodeName": "n", "containers": [{"image": "a.io/c:1"}]}}`)
	list := s.run("suggest -", 0)
	loaded, err := spec.Load(spec.Input{ImagesFrom: []string{"-"}, Stdin: strings.NewReader(list)})
	if err != nil || len(loaded.Images) != 3 {
		t.Errorf("got %+v, %v from:\n%s", loaded.Images, err, list)
	}
}

func TestTheFoldersSpecSaysWhatToIgnore(t *testing.T) {
	g := newTags(t, "app:1")
	g.write("pods.json", g.in(testdump.List(
		testdump.Pod{Workload: "DaemonSet/app", Node: "n", Image: "~/app:1"}.String(),
		testdump.Pod{Workload: "DaemonSet/scratch", Node: "n", Image: "a.io/scratch/x:1"}.String(),
		testdump.Pulled("n", "a.io/scratch/x:1", time.Second))))
	g.write("prebake.yaml", "pause: {adopt: true}\nimages_from: [images.txt]\nignore: [a.io/scratch/**]")
	g.write("images.txt", "") // as the shell leaves it while `prebake suggest > images.txt` runs

	g.write("images.txt", g.run("suggest pods.json", 0))
	g.run("lock", 0)
	for _, command := range []string{"coverage --against prebake.lock pods.json", "images pods.json"} {
		if got := g.run(command, 0); strings.Contains(got, "scratch") {
			t.Errorf("%s printed:\n%s", command, got)
		}
	}
	g.run("suggest --no-spec pods.json", 0, "\na.io/scratch/x:1")
	g.run("images --no-spec pods.json", 0, "a.io/scratch/x:1")
	g.run("coverage --no-spec --against prebake.lock pods.json", 1, "lacking  a.io/scratch/x:1")
}
