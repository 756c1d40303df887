//go:build linux

package e2e_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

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
			"chmod -x $(grep -lx pause " + snapshotter + "/snapshots/*/fs/variant | sed s,variant,pause,)",
			"for file in " + snapshotter + "/snapshots/*/fs/top; do touch /var/lib/empty; mv /var/lib/empty $file; done",
			"rm " + snapshotter + "/snapshots/*/fs/top",
			"rm -r " + snapshotter + "/snapshots/*",
			"rm " + snapshotter + "/snapshots/*/fs/top", // in a folder that the guard has made anew
			"rm -r " + storeRoot + "/" + storePaths[contentFolder],
			"rm -r " + snapshotter,
		} {
			t.Log(damage)
			// Both are paused, so that no passing snapshot comes or goes while the shell lists and deletes the folders.
			const both = " $(systemctl show -P MainPID containerd) $(systemctl show -P MainPID prebake-guard)"
			r.Must("pids=\"" + both + "\"; kill -STOP $pids; " + damage + "; kill -CONT $pids")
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
	garble := func(data []byte) []byte { return bytes.Repeat([]byte("x"), len(data)) }
	misorder := func(data []byte) []byte { return bytes.ReplaceAll(data, []byte("snapshots"), []byte("Anapshots")) }
	for _, c := range []struct {
		name, version string
		database      part
		harm          func([]byte) []byte
	}{
		{"garbled", "1.7", snapshotterDB, garble},
		{"garbled", "2.4", metaDB, garble},
		{"keys-out-of-order", "2.4", metaDB, misorder},
		{"no-free-list", "1.7", snapshotterDB, zeroFreeLists},
	} {
		t.Run(c.name+"/"+c.version, func(t *testing.T) {
			r := newRig(t, c.version, "")
			r.Boot()
			r.bake(r.app)
			r.registry.Stop()
			r.Shutdown()
			file := storeRoot + "/" + storePaths[c.database]
			r.WriteFile(file, string(c.harm([]byte(r.ReadFile(file)))))
			r.bootAndRecover(r.app)
			r.Must("[ -s " + file + ".corrupt ]")
		})
	}
}

// zeroFreeLists wipes those pages of a bolt database, which only a writer reads.
func zeroFreeLists(data []byte) []byte {
	const flagsOffset, freeList = 8, 0x10
	for page := range slices.Chunk(data, os.Getpagesize()) {
		if binary.NativeEndian.Uint16(page[flagsOffset:]) == freeList {
			clear(page)
		}
	}
	return data
}

// The older database still has each name, and leads it to an image whose files were pruned.
func TestANameThatLeadsToNothingIsTakenBack(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		database := storeRoot + "/" + storePaths[metaDB]
		r.bake(r.app)
		r.whileStopped("cp " + database + " /root/older.db")
		r.pause = r.publish("pause:3.10", "pause 2", programLayer(t, "pause 2")).ref
		r.app = r.publish("app:1", "app 2", programLayer(t, "app 2")).ref
		r.bake("--prune " + r.app)
		r.registry.Stop()
		r.Shutdown()
		r.Must("cp /root/older.db " + database)
		r.bootAndRecover(r.app)
	}, "1.7", "2.4")
}

func TestFilesThatCRIUnpackedAreCheckedToo(t *testing.T) {
	r := booted(t, "2.4")
	lazy := r.publish("lazy:1", "lazy", programLayer(t, "lazy"))
	r.WriteFile("/root/prebake.yaml", "images: [{source: "+lazy.ref+", unpack: false}]\n")
	r.bake("--no-guard -f /root/prebake.yaml")
	r.registry.Stop()
	r.mustRunPod(lazy.ref)

	r.Must("rm " + lazy.paths(t, snapshotFile))
	r.contains(r.unhealthy(""), lazy.ref)
	r.Must(prebake + " repair")
	r.mustRunPod(lazy.ref)
}

func TestOneImagePastMendingDoesNotProlongTheDeepCheck(t *testing.T) {
	r := booted(t, "2.4")
	config := strings.TrimPrefix(value[v1.Hash](t)(testnode.PauseImage(t, "app").ConfigName()).String(), "sha256:")
	r.bake(r.app)
	r.Must("systemctl stop containerd; rm -r " + storeRoot + " /var/lib/prebake/blobs/sha256/" + config)
	r.Must("echo an earlier boot >/var/lib/prebake/running; " + restart)
	r.awaitJournal("cannot restore " + r.app)
	r.awaitJournal("the deep check is done")
}
