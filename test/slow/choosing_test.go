//go:build linux

package slow_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

const receipt = "/var/lib/prebake/receipt.json"

// judgeSuggestAndCoverage runs pods with baked images and with pulled images, and compares what both commands make of
// kubectl's dump with what the test did.
func (c cluster) judgeSuggestAndCoverage(registry *testnode.Registry) {
	t := c.t
	host := registry.Host + "/"
	for _, name := range []string{"pulled:1", "retagged:2", "fresh:1", "once:1", "idle:1"} {
		registry.Push(name, testnode.PauseImage(t, "pulled "+name))
	}

	c.WriteFile("/root/workloads.yaml", "---\n"+strings.Join([]string{
		workload("DaemonSet", "baked", host+"baked:1", ""),
		workload("Deployment", "pulled", host+"pulled:1", ""),
		workload("Deployment", "retagged", host+"retagged:2", ""),
		workload("Deployment", "fresh", host+"fresh:1", "imagePullPolicy: Always"),
		workload("Job", "once", host+"once:1", "command: [/absent]"),
	}, "\n---\n"))
	c.Must(kubectl + "apply -f /root/workloads.yaml")
	for _, name := range []string{"daemonset/baked", "deployment/pulled", "deployment/retagged", "deployment/fresh"} {
		c.await(kubectl + "rollout status --timeout 20s " + name)
	}
	c.await(kubectl + "wait --timeout 20s --for condition=Failed job/once")
	c.await(kubectl + "get node node -o jsonpath={.status.images} | grep -q pulled:1")
	c.dump()

	coverage := c.coverage()
	saved := map[string]int{}
	for _, saving := range coverage.Outcome.Saved {
		saved[saving.Image] = saving.Nodes
	}
	pulled := map[string]string{}
	for _, pull := range coverage.Outcome.Pulled {
		pulled[pull.Image] = fmt.Sprint(pull.Reason, " on ", pull.Nodes, ", timed: ", pull.Seconds > 0)
	}
	c.compare("pulls", map[string]string{
		host + "pulled:1":   "not_baked on 1, timed: true",
		host + "once:1":     "not_baked on 1, timed: true",
		host + "retagged:2": "other_tag on 1, timed: true",
		host + "fresh:1":    "always on 1, timed: true",
	}, pulled)
	if saved[host+"baked:1"] != 1 || len(saved) != 5 || len(coverage.Drifted) > 0 {
		t.Errorf("want baked:1 and the four images of the control plane saved, and no other digest; got %+v, %+v", saved, coverage.Drifted)
	}
	if unused := coverage.Outcome.Unused; !slices.Contains(unused, host+"idle:1") || !slices.Contains(unused, host+"retagged:1") || len(unused) != 4 {
		t.Errorf("want idle:1, retagged:1, coredns and kube-proxy unused, got %q", unused)
	}
	lacking := map[string]string{}
	for _, place := range coverage.Lacking {
		lacking[place.Image] += place.Workload
	}
	c.compare("lacking", map[string]string{host + "pulled:1": "Deployment/pulled", host + "retagged:2": "Deployment/retagged", host + "fresh:1": "Deployment/fresh"}, lacking)

	var suggestion builder.Suggestion
	check(t, json.Unmarshal([]byte(c.Must("/opt/prebake suggest --json -l kubernetes.io/hostname=node /root/cluster.json")), &suggestion))
	got, want := map[string]string{}, map[string]string{}
	for _, image := range slices.Concat(suggestion.Images, suggestion.LeftOut) {
		got[image.Image] = fmt.Sprintf("%s, size %d, pulls %d", image.Reason, image.Size, image.Pulls)
	}
	for _, image := range append(slices.Collect(maps.Keys(saved)), slices.Collect(maps.Keys(lacking))...) {
		size, err := strconv.Atoi(c.Must("crictl inspecti -o go-template --template '{{.status.size}}' " + image))
		check(t, err)
		switch {
		case image == host+"fresh:1":
			want[image] = fmt.Sprintf("always, size %d, pulls 0", size)
		case lacking[image] != "":
			want[image] = fmt.Sprintf(", size %d, pulls 1", size)
		default:
			want[image] = fmt.Sprintf(", size %d, pulls 0", size)
		}
	}
	c.compare("suggestion", want, got)
	if asJSON, asYAML := c.Must("/opt/prebake suggest /root/cluster.json"), c.Must("/opt/prebake suggest /root/cluster.yaml"); asJSON != asYAML {
		t.Errorf("from JSON:\n%s\nfrom YAML:\n%s", asJSON, asYAML)
	}

	c.judgeANodeWithoutABakedImage(host, testregistry.Digest(t, testnode.PauseImage(t, "pulled idle:1")))
	c.Must(kubectl + "delete -f /root/workloads.yaml --wait=false")
}

// judgeANodeWithoutABakedImage makes the node lack idle:1, as a node from an older AMI would. The registry's tag has moved since the bake.
func (c cluster) judgeANodeWithoutABakedImage(host, movedTo string) {
	c.Must("systemctl stop prebake-guard; crictl rmi " + host + "idle:1")
	c.WriteFile("/root/idle.yaml", "---\n"+workload("Deployment", "idle", host+"idle:1", ""))
	c.Must(kubectl + "apply -f /root/idle.yaml")
	c.await(kubectl + "rollout status --timeout 20s deployment/idle")
	c.dump()
	coverage := c.coverage()
	isOlderAMI := func(pull builder.ObservedPulls) bool {
		return pull.Image == host+"idle:1" && pull.Reason == "older_ami"
	}
	if !slices.ContainsFunc(coverage.Outcome.Pulled, isOlderAMI) || len(coverage.Drifted) != 1 || coverage.Drifted[0].Running != movedTo {
		c.t.Errorf("want idle:1 pulled as on an older AMI, and running as %s; got %+v, %+v", movedTo, coverage.Outcome.Pulled, coverage.Drifted)
	}
	c.Must(kubectl + "delete -f /root/idle.yaml --wait=false")
}

// workload returns a workload whose pods run on the control plane's node, which has no pod network. A Deployment has two replicas.
func workload(kind, name, image, containerKeys string) string {
	group, keys, restart := "apps", "selector: {matchLabels: {app: "+name+"}}", "Always"
	switch kind {
	case "Deployment":
		keys += ", replicas: 2"
	case "Job":
		group, keys, restart = "batch", "backoffLimit: 0", "Never"
	}
	return fmt.Sprintf(`{apiVersion: %s/v1, kind: %s, metadata: {name: %s}, spec: {%s, template: {metadata: {labels: {app: %[3]s}}, spec: {
  hostNetwork: true, automountServiceAccountToken: false, tolerations: [{operator: Exists}], restartPolicy: %[5]s,
  containers: [{name: main, image: %q, %s}]}}}}`, group, kind, name, keys, restart, image, containerKeys)
}

func (c cluster) dump() {
	const get = kubectl + "get nodes,pods,daemonsets,events -A"
	c.Must(get + " -o json >/root/cluster.json\n" + get + " -o yaml >/root/cluster.yaml")
	c.t.Log(c.Must("/opt/prebake suggest /root/cluster.json"))
	c.t.Log(c.Run("/opt/prebake coverage --against " + receipt + " /root/cluster.json").Stdout)
}

func (c cluster) coverage() builder.CoverageReport {
	var report builder.CoverageReport
	result := c.Run("/opt/prebake coverage --json --against " + receipt + " /root/cluster.json")
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || report.Outcome == nil || result.Code != 1 {
		c.t.Fatal(err, result)
	}
	return report
}

func (c cluster) compare(subject string, want, got map[string]string) {
	c.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		c.t.Errorf("%s: %s", subject, diff)
	}
}
