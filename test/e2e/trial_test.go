//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// These hold doctor's "healthy" to a sandbox that has just started.

func TestDoctorNamesWhyNoSandboxStarts(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		r.whileStopped("mkdir -p " + storeRoot + "; mount -t tmpfs -o size=64m tmpfs " + storeRoot + "; mount -t tmpfs -o size=8m,nr_inodes=2000 tmpfs /run/containerd")
		r.bake("--no-guard")
		r.registry.Stop()
		const config = testnode.ConfigFile
		fill := func(dir string) string { return "cat /dev/zero >" + dir + "/filler || true" }
		for _, c := range []struct{ provoke, undo, evidence string }{
			{"mv /usr/sbin/runc /root", "mv /root/runc /usr/sbin", "cannot run its shim or its runtime"},
			{"ln -s $(command -v containerd-shim-runc-v2) /root/shim; mount --bind /dev/null /root/shim", "umount $(readlink /root/shim)", "containerd-shim-runc-v2"},
			{`sed -i '/SystemdCgroup/a BinaryName = "/opt/absent"' ` + config + "; " + restart, "sed -i /BinaryName/d " + config + "; " + restart, "/opt/absent"},
			{fill(storeRoot), "rm " + storeRoot + "/filler", storeRoot + " is full"},
			{fill("/run/containerd"), "rm /run/containerd/filler", "/run/containerd is full"},
			{"mkdir /run/containerd/many; touch /run/containerd/many/{1..2000} 2>/dev/null || true", "rm -r /run/containerd/many", "/run/containerd has no inodes left"},
			{"cp " + config + " /root/good; sed -i s," + pauseName + "," + r.pause + "-gone, " + config + "; " + restart + "; sleep 0.1; cp /root/good " + config, restart, r.pause + "-gone"},
		} {
			r.Must(c.provoke)
			f, _ := find(r.doctor(), "sandbox-does-not-start")
			t.Logf("%s\n  %s\n  fix: %s", c.provoke, f.Evidence, f.Fix)
			if f.Severity != builder.SeverityError || !strings.Contains(f.Evidence, c.evidence) || r.RunSandbox() == nil {
				t.Errorf("after %s: got %+v", c.provoke, f)
			}
			r.Must(c.undo + "; " + prebake + " doctor")
			r.equal("doctor's pods", r.Must("crictl pods -q --namespace prebake"), "")
		}
	})
}

func TestDoctorIsSafeBesideKubelet(t *testing.T) {
	r := newRig(t, "2.4", "")
	addKubelet(r)
	r.Boot()
	r.bake(r.app)
	r.registry.Stop()
	if err := runStaticPod(r, true); err != nil {
		t.Fatal(err)
	}
	const node = `crictl pods -q; crictl ps -aq; systemctl show -P MainPID kubelet containerd prebake-guard; ls /var/lib/kubelet/pods /var/log/pods
		grep -c -e containerd -e kubelet /proc/mounts; ` + listSnapshots + "; " + ctr + "containers ls -q; grep -l ^containerd-shim /proc/*/comm 2>/dev/null | wc -l"
	before := r.Must(node)

	// kubelet stops unknown sandboxes every two seconds, so these meet several of its rounds.
	runs := 10
	if *full {
		runs = 288 // a day's worth, at one every five minutes
	}
	for range runs {
		r.Must(prebake + " doctor")
	}
	t.Logf("%d runs started %s sandboxes", runs, r.Must("journalctl -u containerd | grep -c 'RunPodSandbox for.*prebake-verify.*returns'"))
	r.WriteFile("/root/before", before+"\n")
	r.Await("{ " + node + "; } | diff /root/before -")
	if journal := r.journal(); strings.Contains(journal, "restored") {
		t.Errorf("the guard found work:\n%s", journal)
	}

	// This kubelet has no CNI plugin. Then it gets a threshold that every disk is past, and then a config that stops it.
	r.contains(r.Must(prebake+" doctor"), "warning: cri-not-ready")
	const config = "/etc/kubernetes/kubelet.yaml"
	r.Must(`sed -i 's/"0%"/"99.9%"/' ` + config)
	r.contains(r.unhealthy(""), "error: disk-pressure", "imagefs.available<99.9%")
	r.Must("echo '[' >>" + config + "; systemctl restart kubelet")
	r.Await("systemctl is-failed kubelet")
	r.contains(r.unhealthy(""), "error: kubelet-failed")
}

func TestAStoppedContainerdThatShouldRunIsNotHealthy(t *testing.T) {
	r := booted(t, "2.2")
	r.bake("")
	const metrics = "prebake doctor --metrics"
	r.Must("systemctl stop containerd")
	r.expectMetrics(metrics, 1, map[string]float64{"prebake_healthy": 0})
	r.Must("systemctl -q disable containerd")
	r.expectMetrics(metrics, 0, map[string]float64{"prebake_healthy": 1})
}
