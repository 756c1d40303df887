//go:build linux

package e2e_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

func TestEachRepairIsOneLine(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	r.registry.Stop()
	r.Must("systemctl stop containerd; " + mountVolume + "; systemctl start containerd")
	r.awaitJournal("restored " + r.app)
	r.equal("the journal", r.Must("journalctl -o cat | grep -e ^restored -e ^warning -e ^prebake:"),
		"restored "+pauseName+": the image was missing\n"+
			"restored "+r.app+`: the image was missing; "prebake forget `+r.app+`" releases the image`)
	r.Await("prebake doctor --json | grep '\"repairs\": 2'")

	// The guard has no network, and keeps nothing of the volume open.
	r.equal("network devices", r.Must("nsenter -n -t $(systemctl show -P MainPID prebake-guard) readlink /proc/self/ns/net | grep -cvF \"$(readlink /proc/1/ns/net)\""), "1")
	r.Must("systemctl stop containerd; umount /var/lib/containerd; systemctl start prebake-guard")
	r.awaitJournal("waiting for containerd")
	r.refuses("prebake repair", "a repair never starts it")
	r.equal("containerd", r.Run("systemctl is-active containerd").Stdout, "inactive\n")
}

func TestABrokenGuardNeverStopsContainerd(t *testing.T) {
	r := booted(t, "1.7")
	r.bake("")
	for _, damage := range []string{
		"flock /var/lib/prebake/lock systemctl restart containerd",
		"echo garbage >/var/lib/prebake/receipt.json",
		`rm /usr/local/bin/prebake-guard; printf '#!/bin/sh\ntrap "" TERM; exec sleep 999\n' >/usr/local/bin/prebake-guard; chmod +x /usr/local/bin/prebake-guard`,
		"rm /usr/local/bin/prebake-guard",
		"rm /etc/systemd/system/prebake-guard.service; systemctl daemon-reload",
	} {
		r.Must("systemctl reset-failed containerd\n" + damage + "\n" + restart + "\nsystemctl is-active containerd")
	}
}

func TestTheGuardOutlastsACrashOfContainerd(t *testing.T) {
	r := booted(t, "1.7")
	r.bake("--no-guard " + r.app)
	r.Must("systemd-run --unit by-hand prebake repair --watch")
	r.Await("systemctl is-active by-hand")
	r.Must("systemctl kill -s KILL containerd; " + restart + "; crictl rmi --all")
	r.Await(r.isPinned(r.app))
}

func TestTheGuardLeavesAMovedNameAlone(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.bake(r.app)
		newer := r.registry.Push("newer:1", testnode.PauseImage(t, "newer"))
		id := func(image string) string {
			return r.Must("crictl inspecti -o go-template --template '{{.status.id}}' " + image)
		}
		r.Must(ctr + "images pull --plain-http " + newer + "; " + ctr + "images tag --force " + newer + " " + r.app + " " + pauseName + "; " + restart + "; prebake repair")
		r.equal("the application", id(r.app), id(newer))
		r.equal("the pause name", id(pauseName), id(newer))
		r.contains(r.Must("prebake doctor"), "baked-name-moved")

		// Once the newer image is gone, the baked names come back.
		r.Must("crictl rmi " + newer)
		r.Await(r.isPinned(pauseName))
		r.Await(r.isPinned(r.app))
		r.Must("prebake doctor --strict")
	}, "1.7", "2.4")
}

func TestTheGuardBacksOffFromACleaner(t *testing.T) {
	r := booted(t, "2.2")
	r.bake(r.app)
	r.Must("systemd-run --unit cleaner sh -c 'while sleep 0.2; do crictl rmi " + r.app + "; done'")
	r.awaitJournal("backing off from " + r.app)
	r.Must("crictl rmi " + pauseName)
	r.Await(r.isPinned(pauseName))
	r.Must("systemctl stop cleaner")
	r.Await(r.isPinned(r.app))
}

func TestANearlyFullDiskGetsOnlyPause(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	r.Must("systemctl stop containerd; mount -t tmpfs -o size=64m tmpfs /var/lib/containerd; fallocate -l 54m /var/lib/containerd/filler; systemctl start containerd")
	r.mustRunPod()
	r.awaitJournal("cannot restore " + r.app)
	r.contains(r.journal(), "free some space")
	r.Must("rm /var/lib/containerd/filler")
	r.Await(r.isPinned(r.app))
}

func TestDamagedBlobsOfPauseAreReplaced(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		r.bake("")
		r.registry.Stop()
		r.PowerCut()
		r.Must(emptyPause + "; find /var/lib/containerd/*content/blobs -type f -exec truncate -s 0 {} +")
		r.Boot()
		r.mustRunPod()
		r.equal("empty blobs", r.Must("find /var/lib/containerd/*content/blobs -type f -empty"), "")
	})
}

func TestPauseIsReplacedAboveASharedBaseAndUnderDeadContainers(t *testing.T) {
	r := booted(t, "2.2")
	top, err := testnode.PauseImage(t, "pause").Layers()
	if err != nil {
		t.Fatal(err)
	}
	base := testnode.Layer(t, testnode.File("base-file", "x"))
	r.pause = r.registry.Push("layered:1", testnode.Image(t, base, top[0]))
	r.bake(r.registry.Push("cousin:1", testnode.Image(t, base, testnode.Layer(t, testnode.File("other", "x")))))
	r.WriteFile("/root/placeholder.json", `{"metadata": {"name": "placeholder"}, "image": {"image": "`+r.pause+`"},
		"linux": {"security_context": {"namespace_options": {"network": 2, "pid": 1}}}}`)
	placeholder := r.Must("crictl start $(crictl create --no-pull " + r.startPod() + " /root/placeholder.json /root/pod.json)")
	r.PowerCut()
	r.Must(emptyPause + "; find /var/lib/containerd -name base-file -exec truncate -s 0 {} +")
	r.Boot()
	r.mustRunPod()
	r.contains(r.journal(), "/base-file")
	r.contains(r.Must(ctr+"containers ls -q"), placeholder)
}

func TestBakingAgainMendsAKeptBlob(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	r.Must("for f in $(find /var/lib/prebake/blobs -type f -size +100k); do printf XXXX | dd of=$f bs=1 seek=500 conv=notrunc; done")
	r.contains(r.Must("prebake doctor"), "kept-blob-damaged")
	r.bake(r.app)
	r.registry.Stop()
	r.Must("systemctl stop containerd; " + mountVolume + "; systemctl start containerd; prebake repair")
	r.mustRunPod(r.app)
}

func TestARepairUnderARunningPodLeavesItRunning(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard")
	pod := r.startPod()
	r.Must("find /var/lib/containerd -path '*/fs/variant' -exec truncate -s 0 {} +")
	r.contains(r.Run("prebake repair").Stderr, "restored "+pauseName+": /variant was damaged")
	r.equal("ready pods", r.Must("crictl pods -q --state ready"), pod)
	r.equal("empty files", r.Must("find /var/lib/containerd -path '*/fs/variant' -empty"), "")
}

func TestForget(t *testing.T) {
	r := booted(t, "2.2")
	r.bake(r.app)
	r.refuses("prebake forget "+r.app+" typo:1", `"typo:1" is not a baked image`)
	r.contains(r.pins(), r.app)
	r.contains(r.Must("prebake forget "+r.app), "released "+r.app)
	if pins := r.pins(); strings.Contains(pins, r.app) {
		t.Errorf("pins: %s", pins)
	}
	r.equal("kept blobs", r.Must("find /var/lib/prebake/blobs -type f | wc -l"), "3")
	r.Must("crictl rmi --all")
	r.Await(r.isPinned(pauseName))
	r.contains(r.Must("prebake repair"), "nothing needed repair")
	r.Must("! crictl inspecti " + r.app)
}

func TestUninstall(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		const files = "find /etc /usr/local /var/lib -xdev -not -path '/var/lib/containerd/*' -not -path '/etc/cni*' | sort; cat /etc/containerd/config.toml"
		before := r.Must(files)
		r.bake("--dockershim-socket " + r.app)
		r.refuses("prebake uninstall", "registry.invalid/pause:3.10", "--force")
		r.Must("systemctl is-active prebake-guard")

		old := r.registry.Push("old:1", testnode.PauseImage(t, "old"))
		r.Must(ctr + "images pull --plain-http " + old + "; " + ctr + "images tag " + old + " registry.invalid/pause:3.10; prebake uninstall")
		r.equal("files", r.Must(files), before)
		if pins := r.pins(); regexp.MustCompile(`localhost|/app|/pause@`).MatchString(pins) || r.version != "1.6" && r.Run(r.isPinned(pauseName)).Code == 0 {
			t.Errorf("pins: %s", pins)
		}
		r.Must("! systemctl is-active prebake-guard")
		r.mustRunPod(r.app)
		r.contains(r.Must(prebake+" uninstall"), "not baked")

		r.bake("")
		r.Must("sed -i 's," + pauseName + ",mine.invalid/pause:1,' /etc/containerd/config.toml")
		r.contains(r.Must("prebake uninstall"), "someone has changed it since")
		r.contains(r.ReadFile(testnode.ConfigFile), "mine.invalid/pause:1")
	})
}

func TestAdoptPause(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"store":   "rm /etc/eks/pause.tar",
		"archive": "crictl rmi --all; " + collect,
		"both":    ctr + "content rm $(find /var/lib/containerd/*content/blobs -type f -size +100k -printf 'sha256:%f '); " + collect,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "2.2", "al2023")
			r.Boot()
			r.refuses(prebake+" bake --adopt-pause", "no pause image to adopt")
			r.pause = r.registry.Push("pause:3.10", multiPlatform(t, "stock"))
			r.bakeLikeAL2023()
			r.registry.Stop()
			r.Must(damage + "; systemctl stop containerd")
			for _, changes := range []bool{true, false} {
				if result := decode[builder.InstallResult](t, r.Must(prebake+" bake --json --adopt-pause")); result.Changed != changes {
					t.Fatalf("got %+v", result)
				}
			}
			r.mustLaunch(mountVolume)
			r.Must("ctr -n default images import /etc/eks/pause.tar")
		})
	}
}

func TestRepairRescuesAStockAL2023Node(t *testing.T) {
	t.Parallel()
	for _, version := range oldAndNew(t) {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, version, "al2023")
			r.Boot()
			r.pause = r.registry.Push("pause:3.10", multiPlatform(t, "stock"))
			r.bakeLikeAL2023()
			r.registry.Stop()
			r.Launch(mountVolume)
			r.contains(r.Run(prebake+" doctor").Stdout, "sandbox-image-absent", "fix: prebake repair")
			r.Must(prebake + " repair; [ ! -e /var/lib/prebake ]")
			r.mustRunPod()
			r.Must(r.isPinned(pauseName))
		})
	}
}
