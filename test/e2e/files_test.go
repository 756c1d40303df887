//go:build linux

package e2e_test

import (
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// containerd says nothing when its files go, and nobody restarts it.
func TestTheGuardMendsFilesThatGoUnderARunningContainerd(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.app = r.publish("app:2", "app", programLayer(t, "app"), testnode.Layer(t, testnode.File("top", "of the application"))).ref
		r.bake(r.app)
		r.registry.Stop()
		r.Must("sleep 2") // the guard's first looks are over

		snapshotter := storeRoot + "/" + storePaths[snapshotterFolder]
		for _, damage := range []string{
			"rm " + storeRoot + "/" + storePaths[contentFolder] + "/blobs/sha256/*",
			emptyPause,
			"rm " + snapshotter + "/snapshots/*/fs/top",
			"rm -r " + snapshotter + "/snapshots/*",
			"rm " + snapshotter + "/snapshots/*/fs/top", // in a folder that the guard has made anew
			"rm -r " + storeRoot + "/" + storePaths[contentFolder],
			"rm -r " + snapshotter,
		} {
			t.Log(damage)
			r.Must(damage)
			r.Await("prebake doctor")
			r.mustRunPod(r.app)
		}
		r.Reboot()
		r.Await("prebake doctor")
		r.mustRunPod(r.app)
	}, "1.7", "2.4")
}

func TestADatabaseThatContainerdCannotReadIsSetAside(t *testing.T) {
	t.Parallel()
	for version, database := range map[string]part{"1.7": snapshotterDB, "2.4": metaDB} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, version, "")
			r.Boot()
			r.bake(r.app)
			r.registry.Stop()
			r.Shutdown()
			file := storeRoot + "/" + storePaths[database]
			r.Must("head -c 65536 /dev/zero | tr '\\0' x >" + file)
			r.bootAndRecover(r.app)
			r.Must("grep -q xxxx " + file + ".corrupt")
		})
	}
}
