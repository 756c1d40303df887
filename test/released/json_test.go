//go:build linux && amd64

package released_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// addKeys notes the path and the JSON type of every value in a document.
func addKeys(keys map[string]bool, path string, value any) {
	keys[fmt.Sprintf("%s (%T)", path, value)] = true
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			addKeys(keys, path+"."+key, member)
		}
	case []any:
		for _, item := range value {
			addKeys(keys, path+"[]", item)
		}
	}
}

// The listing in cmd/internal/surface has the library's keys. This asks the commands themselves.
func TestEachCommandPrintsTheReleasesJSONKeys(t *testing.T) {
	n := newNode(t, testnode.Options{Containerd: "2.4"})
	n.WriteFile("/root/pod.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, image: '"+app+"'}]}\n")
	n.Boot()
	online := n.online()
	registry := n.Registry()
	steps := []struct {
		before, command string
		status          int
	}{
		{command: "images pod.yaml"},
		{before: "rm -f prebake.lock", command: "lock"},
		{command: "lock --check -f prebake.yaml registry.example.com/app:2", status: 1},
		{command: "fetch -o bundle.tar"},
		{command: "inspect bundle.tar"},
		{command: "push bundle.tar " + registry.Host},
		{command: "cache prune"},
		{command: "doctor", status: 1},
		{command: "install --dry-run bundle.tar"},
		{command: "install --no-guard bundle.tar"},
		{command: "bake --no-guard"},
		{command: "verify"},
		{before: "crictl rmi " + app, command: "repair"},
		{command: "doctor"},
		{before: "crictl rmi " + app + "\nrm -r /var/lib/prebake/blobs/*", command: "repair", status: 1},
		{command: "forget " + app},
		{command: "uninstall --force"},
	}
	session := func(program string) []map[string]bool {
		var printed []map[string]bool
		for _, step := range steps {
			n.Must(online + step.before)
			result := n.Run(online + program + " " + step.command + " --json")
			if result.Code != step.status {
				t.Fatalf("%s %s: want exit %d, got %s", program, step.command, step.status, result)
			}
			keys := map[string]bool{}
			addKeys(keys, "", decode[any](t, result.Stdout))
			printed = append(printed, keys)
		}
		return printed
	}

	promised := session(released)
	n.Must(loseTheStore + "\nsystemctl reset-failed containerd\nsystemctl start containerd")
	n.Await("crictl images")
	for i, keys := range session(today) {
		for _, key := range slices.Sorted(maps.Keys(promised[i])) {
			if !keys[key] {
				t.Errorf("prebake %s --json no longer prints %s", steps[i].command, key)
			}
		}
	}
}
