//go:build linux

package testnode_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// Every end-to-end test trusts RunPod, so it must be able to say both no and yes.
func TestTheJudgeNeedsAWorkingPauseImage(t *testing.T) {
	for _, version := range testnode.Versions() {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			n := testnode.New(t, testnode.Options{Containerd: version})
			n.Boot()
			if err := n.RunSandbox(); err == nil || !strings.Contains(err.Error(), "registry.invalid/pause") {
				t.Fatalf("with no pause image: %v", err)
			}

			registry := n.Registry()
			use := func(ref string) {
				n.Must("ctr -n k8s.io images pull --plain-http " + ref + "; ctr -n k8s.io images tag --force " + ref +
					" registry.invalid/pause:3.10; systemctl restart containerd")
			}
			use(registry.Push("empty:1", testnode.Image(t, testnode.Layer(t, testnode.File("pause", "")))))
			if err := n.RunSandbox(); err == nil {
				t.Fatal("an empty /pause passed")
			}

			good := registry.Push("pause:1", testnode.PauseImage(t, "a"))
			use(good)
			registry.Stop()
			n.Reboot()
			if err := n.RunPod(good); err != nil {
				t.Fatal(err)
			}
		})
	}
}

func TestAPowerCutLosesWhatWasNotSynced(t *testing.T) {
	t.Parallel()
	original := testnode.New(t, testnode.Options{Containerd: "2.4", XFS: true})
	original.WriteFile("/var/lib/cloned", "kept")
	n := original.Clone(t)
	n.Boot()
	n.Must("for dir in /etc /var/lib; do echo lost >$dir/unsynced; echo kept >$dir/synced; sync $dir/synced $dir; done")
	n.PowerCut()
	n.Boot()
	n.Must("grep kept /var/lib/cloned; for dir in /etc /var/lib; do grep kept $dir/synced; [ ! -s $dir/unsynced ]; done")
}
