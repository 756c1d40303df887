//go:build linux

package bundle_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

// ctr itself writes this archive, of images that were pulled by digest.
func TestNamesByDigestThatCtrTakesAreTaken(t *testing.T) {
	testnode.RequireRoot(t)
	node := testnode.New(t, testnode.Options{Containerd: "2.4"})
	node.Bind(testnode.CLI(t), "/opt/prebake")
	node.Boot()
	node.Await("crictl images")
	registry := node.Registry()
	pause := registry.Push("pause:1", testnode.PauseImage(t, ""))

	single := testnode.PauseImage(t, "single")
	index := crowded(t, "index")
	withTag := testnode.PauseImage(t, "with-tag")
	pulled := []string{
		strings.TrimSuffix(registry.Push("single:1", single), ":1") + "@" + testregistry.Digest(t, single),
		strings.TrimSuffix(registry.Push("index:1", index), ":1") + "@" + testregistry.Digest(t, index),
		registry.Push("with-tag:1", withTag) + "@" + testregistry.Digest(t, withTag),
	}
	for _, name := range pulled {
		node.Must("ctr -n saved images pull --plain-http " + name)
	}
	node.Must("ctr -n saved images export /root/saved.tar " + strings.Join(pulled, " "))

	node.Must("ctr -n k8s.io images import /root/saved.tar; systemctl restart containerd")
	node.Await("crictl images")
	theirs := lookUp(node, pulled)
	node.Await(emptyStore)
	node.Must("/opt/prebake bake --no-guard --pause-image " + pause + " /root/saved.tar")
	ours := lookUp(node, pulled)

	for _, name := range pulled {
		differs := theirs[name] != "" && ours[name] != theirs[name]
		if ours[name] == "" || differs {
			t.Errorf("ctr makes %q of %s, and prebake %q", theirs[name], name, ours[name])
		}
	}
	if len(theirs) == 0 {
		t.Error("CRI finds nothing that ctr imported, so nothing was compared")
	}
	t.Logf("CRI finds %d of %d names after ctr's import", len(theirs), len(pulled))
}

// lookUp returns the image ID of each name that CRI finds.
func lookUp(node *testnode.Node, names []string) map[string]string {
	ids := map[string]string{}
	for _, name := range names {
		if result := node.Run("crictl inspecti -o go-template --template '{{.status.id}}' " + name); result.Code == 0 {
			ids[name] = strings.TrimSpace(result.Stdout)
		}
	}
	return ids
}
