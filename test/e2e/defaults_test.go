//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// planOf runs a bake, and returns the lines of its plan.
func (r *rig) planOf(args string) string {
	r.t.Helper()
	return strings.Join(decode[struct{ Plan []string }](r.t, r.Must(r.bakeCommand(args))).Plan, "\n")
}

func TestADryRunPrintsThePlanThatIsThenApplied(t *testing.T) {
	r := booted(t, "2.4")
	newer := r.registry.Push("app:2", testnode.PauseImage(t, "newer"))
	for _, c := range []struct {
		script, args string
		want         []string
	}{
		{"true", r.app, []string{"import " + r.app, "keep a copy", "write the receipt", "edit " + testnode.ConfigFile, "prebake-guard.service"}},
		{"rm /etc/systemd/system/prebake-guard.service", r.app, []string{"write /etc/systemd/system/prebake-guard.service"}},
		{"rm -r /var/lib/prebake/blobs", r.app, []string{"keep a copy"}},
		{"true", "--dockershim-socket " + newer, []string{"unpin " + r.app, "delete " + r.app, "drop 3 kept blobs", "prebake-dockershim.conf"}},
		{"true", "--no-guard " + newer, []string{"stop the guard", "remove /usr/local/bin/prebake-guard"}},
	} {
		r.Must(c.script)
		planned := r.planOf("--dry-run " + c.args)
		r.contains(planned, c.want...)
		r.equal("the applied plan", r.planOf(c.args), planned)
		r.equal("the plan of a second run", r.planOf("--dry-run "+c.args), "")
	}
	r.equal("kept blobs that others can reach", r.Must("setpriv --reuid 1000 find /var/lib/prebake/blobs -type f 2>/dev/null || true"), "")
}

func TestABakeDeletesWhatItReleases(t *testing.T) {
	r := booted(t, "2.4")
	push := func(name string) string { return r.registry.Push(name, testnode.PauseImage(t, name)) }
	dropped, remapped, team := push("dropped:1"), push("remapped:1"), push("team:1")
	r.bake(strings.Join([]string{r.app, dropped, remapped}, " "))
	r.contains(r.Must(ctr+"content ls"), "containerd.io/distribution.source.")

	before := r.fingerprint()
	r.refuses(r.bakeCommand(team), "--group", "--prune", r.app)
	r.equal("the node", r.fingerprint(), before)

	// A container in a user namespace lies on a remapped copy of its image's snapshot. It need not be able to start here.
	r.Run(ctr + "run --detach --uidmap 0:100000:65536 --gidmap 0:100000:65536 " + remapped + " remapped")
	r.contains(r.Must(ctr+"containers ls -q"), "remapped")
	oldPause := r.pause
	r.pause = push("pause:3.11")
	r.contains(r.Must(prebake+" bake --pause-image "+r.pause+" "+r.app),
		"released and deleted "+dropped, "released and deleted "+oldPause, "which stays, as a container uses it", "replaced the pause image "+oldPause)
	r.Await("! crictl inspecti " + dropped)
	r.mustRunPod(r.app, remapped)

	r.Must("crictl pull " + team)
	r.contains(r.Must("prebake inventory | tr -d ' \\n'"), team, `"name":"prebake:baked","value":"false"`)
	r.refuses("prebake forget "+team, "--prune")
	r.contains(r.Must("prebake forget --prune "+team), "deleted "+team)
	r.Await("! crictl inspecti " + team)
	r.Must("prebake doctor")
}

func TestABakeLeavesNoDiskTooFull(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("systemctl stop containerd; mount -t tmpfs -o size=100m tmpfs " + storeRoot + "; systemctl start containerd")
	r.bake("--no-guard")
	r.Must("fallocate -l 70m " + storeRoot + "/filler; " + collect)
	before := r.Must(bakedState)

	// The size of the first is known from its layers. That of the second shows only once it is unpacked.
	large := r.registry.Push("large:1", testnode.Image(t, testnode.Layer(t, testnode.File("noise", noise(7<<20)))))
	zeros := r.registry.Push("zeros:1", testnode.Image(t, testnode.Layer(t, testnode.File("zeros", strings.Repeat("0", 14<<20)))))
	for _, image := range []string{large, zeros} {
		r.refuses(r.bakeCommand("--no-guard "+image), "85%", "to 1 GiB", "--max-disk")
		r.equal("the node", r.Must(bakedState), before)
	}
	r.bake("--no-guard --max-disk 99 " + zeros)
	if r.bake("--no-guard " + zeros).Changed {
		t.Error("a second run changed something")
	}

	// The kept copy has a small disk of its own, and needs room there even for blobs that containerd has.
	r.Must("rm " + storeRoot + "/filler; crictl pull " + large + "; mount -t tmpfs -o size=6m tmpfs /var/lib/prebake")
	r.refuses(r.bakeCommand("--no-guard --dry-run "+large), "the kept copy needs")
}

func TestABakeMeasuresTheSnapshottersOwnDisk(t *testing.T) {
	r := booted(t, "2.4")
	r.Must(`systemctl stop containerd; mkdir /var/lib/layers; mount -t tmpfs -o size=20m tmpfs /var/lib/layers
		printf '[plugins."io.containerd.snapshotter.v1.overlayfs"]\nroot_path = "/var/lib/layers"\n' >>` + testnode.ConfigFile + `
		systemctl start containerd`)
	r.bake("--no-guard")
	r.Must("fallocate -l $(($(df --output=avail -B1 /var/lib/layers | tail -1) - (8 << 20))) /var/lib/layers/filler")
	before := r.Must(bakedState)

	large := r.registry.Push("large:1", testnode.Image(t, testnode.Layer(t, testnode.File("noise", noise(7<<20)))))
	zeros := r.registry.Push("zeros:1", testnode.Image(t, testnode.Layer(t, testnode.File("zeros", strings.Repeat("0", 7<<20)))))
	for _, image := range []string{large, zeros} {
		r.refuses(r.bakeCommand("--no-guard "+image), "85%", "the disk of the snapshotter overlayfs")
		r.equal("the node", r.Must(bakedState), before)
	}
}

func TestAnAdoptedPauseImageThatOthersPinnedIsNeverDeleted(t *testing.T) {
	r := newRig(t, "2.4", "al2023")
	r.Boot()
	stock := r.registry.Push("stock:1", multiPlatform(t, "stock"))
	ours := r.pause
	r.pause = stock
	r.bakeLikeAL2023(stock)
	r.Must(prebake + " bake --adopt-pause")

	r.contains(r.Must(prebake+" bake --pause-image "+ours), "which stays, as someone else had pinned it")
	r.Must(prebake + " bake --pause-image " + ours + "; " + collect)
	r.Must("crictl inspecti " + stock + "; " + prebake + " uninstall --force")
	r.Await(r.isPinned(stock))
}

func TestTheGuardsProgramNeverReplacesAnothers(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("mkdir -p /opt/bin; cp /bin/true /opt/bin/tool; cp /bin/true /opt/bin/other-guard")
	const files = "md5sum /opt/bin/*; ls /var/lib"
	before := r.Must(files)
	for _, flags := range []string{"/opt/bin/tool", "/opt/bin/other", "/opt/bin/tool --no-guard"} {
		r.refuses(r.bakeCommand("--guard-path "+flags), "is not a prebake program")
		r.equal("the files", r.Must(files), before)
	}
	r.Must("cp " + prebake + " /opt/bin/older; echo >>/opt/bin/older")
	r.bake("--guard-path /opt/bin/older")
	r.Must("cmp " + prebake + " /opt/bin/older")
}

func TestARuntimesOwnSnapshotterIsServed(t *testing.T) {
	r := newSOCIRig(t, "2.4", "")
	r.WriteFile(testnode.ConfigFile, r.ReadFile(testnode.ConfigFile)+`
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.lazy]
runtime_type = "io.containerd.runc.v2"
snapshotter = "soci"
options.SystemdCgroup = true
`+r.ReadFile("/usr/share/soci/proxy.toml"))
	r.WriteFile("/etc/soci-snapshotter-grpc/config.toml", r.ReadFile("/usr/share/soci/config.toml"))
	r.Boot()
	r.bake(r.small)
	r.registry.Stop()
	r.WriteFile("/root/container.json", `{"metadata": {"name": "app"}, "image": {"image": "`+r.small+`"},
		"linux": {"security_context": {"namespace_options": {"network": 2, "pid": 1}}}}`)
	r.Must("crictl rmp -f " + r.startPod())
	const runs = "crictl rmp -fa; pod=$(crictl runp --runtime lazy /root/pod.json); crictl start $(crictl create --no-pull $pod /root/container.json /root/pod.json); crictl rmp -fa"
	r.Must(runs)

	r.whileStopped("systemctl stop soci-snapshotter; rm -r " + storeRoot + " " + testnode.SOCIRoot + "/*")
	r.Await("grep -x z-small " + testnode.SOCIRoot + "/snapshotter/snapshots/*/fs/variant; " + r.isPinned(r.small))
	r.Await(runs)
}
