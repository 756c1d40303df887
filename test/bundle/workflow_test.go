//go:build linux

package bundle_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testdump"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// standInForGitHub keeps the one open pull request in a file: the verb that wrote it, and then its text.
const standInForGitHub = `gh() {
  if [ "$2" = list ]; then
    if [ -e "$RUNNER_TEMP/pull" ]; then echo 1; fi
  else
    { echo "$2"; cat "${@: -1}"; } >"$RUNNER_TEMP/pull"
  fi
}
`

// workflowScript returns the named steps of a workflow as one script, followed by the step that opens the pull request.
// As in the workflow, that step runs only if an earlier step has set an output.
func workflowScript(t *testing.T, file string, names ...string) string {
	data, err := os.ReadFile(filepath.Join(testnode.Checkout(t), "templates/github-actions", file))
	check(t, err)
	var workflow struct {
		Env  map[string]string
		Jobs map[string]struct{ Steps []struct{ Name, Run string } }
	}
	check(t, yaml.Unmarshal(data, &workflow))
	for name, value := range workflow.Env {
		t.Setenv(name, value)
	}
	steps := map[string]string{}
	for _, job := range workflow.Jobs {
		for _, step := range job.Steps {
			steps[step.Name] = step.Run
		}
	}
	script := standInForGitHub + `git switch -q main; : >"$GITHUB_OUTPUT"` + "\n"
	for _, name := range names {
		script += steps[name]
	}
	return script + `if [ -s "$GITHUB_OUTPUT" ]; then` + "\n" + steps["Open a pull request"] + "fi"
}

// newRunner sets the variables of a GitHub runner, and returns its temporary folder.
func newRunner(t *testing.T) string {
	runner := t.TempDir()
	t.Setenv("RUNNER_TEMP", runner)
	t.Setenv("GITHUB_OUTPUT", filepath.Join(runner, "output"))
	t.Setenv("GITHUB_STEP_SUMMARY", filepath.Join(runner, "summary"))
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	return runner
}

const (
	commitAll = `git init -q --bare "$RUNNER_TEMP/origin"; git init -q -b main; git remote add origin "$RUNNER_TEMP/origin"
		git add .; git -c user.name=test -c user.email=test@example.com commit -qm 'Add the spec'`
	showPull  = `cat "$RUNNER_TEMP/pull"`
	mergePull = `git switch -q main; git merge -q "$BRANCH"; rm "$RUNNER_TEMP/pull"`
)

func TestTheWeeklyWorkflowProposesTheNewList(t *testing.T) {
	d := newDesk(t)
	dump := filepath.Join(newRunner(t), "cluster.json")
	week := workflowScript(t, "suggest-images.yml", "Report what the bake saved", "Make the new list")
	older, newer := d.reg.Push("agent:1", testregistry.Multi(t, "older")), d.reg.Push("agent:2", testregistry.Multi(t, "newer"))
	d.run("echo 'images_from: [images.txt]' >>prebake.yaml; echo "+older+" >images.txt; prebake lock\n"+commitAll, 0)
	node := testdump.Node{Name: "n", Sizes: map[string]int64{newer: 1000}}.String()
	pod := testdump.Pod{Workload: "DaemonSet/agent", Node: "n", Image: newer}.String()

	check(t, os.WriteFile(dump, []byte(testdump.List(node, pod, testdump.Pulled("n", newer, time.Second))), 0o600))
	d.run(week, 0)
	d.run(`cat "$GITHUB_STEP_SUMMARY"`, 0, "### Pulled anyway", "another tag is baked")
	d.run(showPull, 0, "create\nImages: 1 moved.", "`"+older+"` to `"+newer+"`")
	d.run(mergePull+"; cat images.txt; prebake lock --check", 0, newer+"  # on 1 of 1 node")

	check(t, os.WriteFile(dump, []byte(testdump.List(node, pod, testdump.Present("n", newer))), 0o600))
	d.run(week, 0)
	d.run(`cat "$GITHUB_STEP_SUMMARY"`, 0, "the bake saved 1 pull")
	d.run(showPull, 1)

	check(t, os.WriteFile(dump, nil, 0o600))
	d.run(week, 1, "it is empty")
}

func TestTheNightlyWorkflowOpensAPullRequest(t *testing.T) {
	d := newDesk(t)
	newRunner(t)
	night := workflowScript(t, "update-lock.yml", "Move the lock")
	d.run(commitAll, 0)

	d.run(night, 0)
	d.run(showPull, 0, "create\nImages: 2 added.")
	d.run(mergePull, 0)
	d.run(night, 0, "up to date")
	d.run(showPull, 1)

	for _, verb := range strings.Fields("create edit") {
		moved := testregistry.Multi(t, verb)
		app := d.reg.Push("app:1", moved)
		d.run(night, 0)
		d.run(showPull, 0, verb+"\nImages: 1 moved.", "- moved `"+app+"`", "now `"+testregistry.Digest(t, moved)+"`")
		d.run(`git -C "$RUNNER_TEMP/origin" show "$BRANCH:prebake.lock"`, 0, testregistry.Digest(t, moved))
	}
}
