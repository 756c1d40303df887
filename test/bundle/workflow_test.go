//go:build linux

package bundle_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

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

// nightlyScript returns the steps of the nightly workflow that follow the install, as one script.
func nightlyScript(t *testing.T) string {
	data, err := os.ReadFile(filepath.Join(testnode.Checkout(t), "templates/github-actions/update-lock.yml"))
	check(t, err)
	var workflow struct {
		Env  map[string]string
		Jobs map[string]struct{ Steps []struct{ Name, Run string } }
	}
	check(t, yaml.Unmarshal(data, &workflow))
	t.Setenv("BRANCH", workflow.Env["BRANCH"])
	steps := map[string]string{}
	for _, step := range workflow.Jobs["update"].Steps {
		steps[step.Name] = step.Run
	}
	return standInForGitHub + `git switch -q main; : >"$GITHUB_OUTPUT"` + "\n" + steps["Move the lock"] +
		`if grep -q ^moved= "$GITHUB_OUTPUT"; then` + "\n" + steps["Open a pull request"] + "fi"
}

func TestTheNightlyWorkflowOpensAPullRequest(t *testing.T) {
	d := newDesk(t)
	runner := t.TempDir()
	t.Setenv("RUNNER_TEMP", runner)
	t.Setenv("GITHUB_OUTPUT", filepath.Join(runner, "output"))
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	night := nightlyScript(t)
	d.run(`git init -q --bare "$RUNNER_TEMP/origin"; git init -q -b main; git remote add origin "$RUNNER_TEMP/origin"
		git add .; git -c user.name=test -c user.email=test@example.com commit -qm 'Add the spec'`, 0)
	const showPull = `cat "$RUNNER_TEMP/pull"`

	d.run(night, 0)
	d.run(showPull, 0, "create\nImages: 2 added.")
	d.run(`git switch -q main; git merge -q "$BRANCH"; rm "$RUNNER_TEMP/pull"`, 0)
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
