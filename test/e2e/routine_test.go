//go:build linux

package e2e_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

const guardPID = "$(systemctl show -P MainPID prebake-guard)"

func TestPullsAreRoutineToTheGuard(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	for range 8 {
		r.Must("crictl pull " + r.app)
		r.Await(ctr + "images ls name==" + r.app + " | grep pinned=pinned")
	}
	r.Must("crictl rmi " + r.app)
	r.awaitJournal("the image was missing")
	r.Await("prebake doctor --json | grep '\"repairs\": 1,'")
	if journal := r.journal(); strings.Contains(journal, "backing off") {
		t.Errorf("the journal:\n%s", journal)
	}

	// Every pass reads the whole pause image, so the guard's count of bytes read shows whether it made one.
	const bytesRead = "awk '/^rchar/ { print $2 }' /proc/" + guardPID + "/io"
	const settle = "before=$(" + bytesRead + "); sleep 1.5; [ $before = $(" + bytesRead + ") ]"
	r.Await(settle)
	before := value[int](t)(strconv.Atoi(r.Must(bytesRead)))
	r.Must("crictl pull " + r.registry.Push("unrelated:1", testnode.PauseImage(t, "unrelated")))
	r.Await(settle)
	if read := value[int](t)(strconv.Atoi(r.Must(bytesRead))) - before; read > 100_000 {
		t.Errorf("an unrelated pull made the guard read %d bytes", read)
	}
}

func TestARepairAsksTheRunningDaemon(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		r.Must(`sed -i '1a root = "/var/lib/moved"' ` + testnode.ConfigFile + "; " + restart)
		r.bake("--no-guard " + r.app)
		r.registry.Stop()
		config := r.ReadFile(testnode.ConfigFile)
		for _, unread := range []string{"version = 99\n", config + "[plugins\n", strings.Replace(config, "/var/lib/moved", "/var/lib/next", 1)} {
			r.WriteFile(testnode.ConfigFile, unread)
			r.Must("crictl rmi --all; " + prebake + " repair")
			r.mustRunPod(r.app)
		}
		r.Must("crictl rmi --all; echo 'version = 99' >" + testnode.ConfigFile + "; systemd-run --unit by-hand prebake repair --watch")
		r.Await(r.isPinned(r.app))
	})
}

func TestTheGuardLeavesADiskItsLastInodes(t *testing.T) {
	r := booted(t, "2.4")
	var files []testnode.Entry
	for i := range 930 {
		files = append(files, testnode.File(fmt.Sprint("file", i), ""))
	}
	many := r.registry.Push("many:1", testnode.Image(t, programLayer(t, "many"), testnode.Layer(t, files...)))
	r.bake(many)
	r.Must("systemctl stop containerd; mount -t tmpfs -o nr_inodes=1000 tmpfs " + storeRoot + "; systemctl start containerd")
	r.Await(showJournal + " | grep -F -e 'restored " + many + "' -e 'cannot restore " + many + "'")
	r.contains(r.journal(), "inodes")
	r.mustRunPod()
	r.Must("sleep 2.5; mount -o remount,nr_inodes=5000 " + storeRoot) // after a second try
	r.Await(r.isPinned(many))
	r.equal("lines about the trouble", r.Must(showJournal+" | grep -c 'cannot restore'"), "1")
}

func TestWhatAKilledMendLeftDoesNotCountAgainstTheNext(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("systemctl stop containerd; mount -t tmpfs -o size=64m tmpfs " + storeRoot + "; systemctl start containerd")
	r.bake("--no-guard " + r.app)
	r.Must("folder=$(dirname $(grep -lx app " + storeRoot + `/*/snapshots/*/fs/variant))
		rm $folder/pause; mkdir $folder.prebake-new; fallocate -l 52m $folder.prebake-new/large`)
	r.Must(prebake + " repair")
	r.mustRunPod(r.app)
}

func TestAnImageOfARunningBuilderIsNoCrash(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	const noted, crash = "grep -xF $(cat /proc/sys/kernel/random/boot_id) /var/lib/prebake/running", "not shut down cleanly"
	r.Await(noted)
	r.PowerCut()
	r.WriteFile("/etc/machine-id", strings.Repeat("1", 32)+"\n")
	r.Boot()
	r.Await(noted)
	if journal := r.journal(); strings.Contains(journal, crash) {
		t.Errorf("on another machine, the journal has:\n%s", journal)
	}
	r.PowerCut()
	r.Boot()
	r.awaitJournal(crash)
}
