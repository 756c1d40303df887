//go:build linux

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// These run the real SOCI in EKS's mode. Offline, it creates a container only from an image that is unpacked in it.

// sociRig is an AL2023 build instance with SOCI, and a spec of images with every setting.
type sociRig struct {
	*rig
	large, small string
	images       []string
}

func newSOCIRig(t *testing.T, version, flavor string) sociRig {
	t.Helper()
	r := sociRig{rig: newRig(t, version, flavor)}
	r.AddSOCI()
	publish := func(name string, more ...v1.Layer) string {
		return r.publish(name+":1", name, append([]v1.Layer{programLayer(t, name)}, more...)...).ref
	}
	r.large = publish("a-large", testnode.Layer(t, testnode.File("noise", noise(4<<20))))
	r.small = publish("z-small")
	unpinned, packed := publish("unpinned"), publish("packed")
	r.images = []string{r.large, r.small, unpinned, packed}
	r.WriteFile("/root/prebake.yaml", fmt.Sprintf("version: 1\nimages: [%s, %s, {source: %s, pin: false}, {source: %s, unpack: false}]\n",
		r.large, r.small, unpinned, packed))
	return r
}

func (r sociRig) launch(userData string) {
	r.t.Helper()
	r.contains(r.LaunchWithFastImagePull(userData).String(), "exit 0")
}

// runsEveryImageOnceHealthy holds doctor to its first "healthy".
func (r sociRig) runsEveryImageOnceHealthy() {
	r.t.Helper()
	r.contains(r.awaitHealthy().String(), "exit 0")
	r.mustRunPod(r.images...)
}

func TestANodeThatSwitchesToSOCIAtBoot(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.7", "2.4"} {
		t.Run(version, func(t *testing.T) {
			r := newSOCIRig(t, version, "al2023")
			r.Boot()
			r.contains(r.Run(r.bakeCommand("-f /root/prebake.yaml")).String(), "exit 0", "FastImagePull", "--snapshotter soci")
			r.registry.Stop()

			r.launch("mv /etc/systemd/system/prebake-guard.service /root; systemctl daemon-reload")
			r.mustRunPod()
			r.contains(r.unhealthy(""), r.images...)
			r.Must("mv /root/prebake-guard.service /etc/systemd/system; systemctl daemon-reload; systemctl start prebake-guard")
			r.runsEveryImageOnceHealthy()
			r.awaitJournal(r.large)
			if journal := r.journal(); strings.Index(journal, r.large) < strings.Index(journal, r.small) {
				t.Errorf("the large image came first:\n%s", journal)
			}

			// SOCI's root is on an instance store, which is blank after a stop.
			r.startPod() // containerd goes on listing it, and its snapshot
			r.launch("systemctl stop soci-snapshotter; mount -t tmpfs tmpfs " + testnode.SOCIRoot)
			r.runsEveryImageOnceHealthy()
		})
	}
}

func TestABakeIntoSOCILeavesNoWindow(t *testing.T) {
	t.Parallel()
	const flags = "--no-guard --snapshotter soci"
	const services = "systemctl is-active containerd soci-snapshotter.socket | xargs || true"
	onNode := func(script string) func(sociRig) {
		return func(r sociRig) {
			r.Boot()
			r.Must(script)
			before := r.Must(services)
			r.contains(r.Run(r.bakeCommand("--dry-run "+flags+" -f /root/prebake.yaml")).String(), "exit 0", "import "+r.small+" and unpack it into soci")
			r.bake(flags + " -f /root/prebake.yaml")
			r.equal("services", r.Must(services), before)
			if r.bake(flags + " -f /root/prebake.yaml").Changed {
				r.t.Error("a second run changed something")
			}
			r.Must(prebake + " doctor")
		}
	}
	for _, c := range []struct {
		name, version string
		bake          func(sociRig)
	}{
		{"as-built", "1.7", onNode("true")},
		{"as-built", "2.4", onNode("true")},
		{"containerd-runs-and-SOCI-is-off", "2.2", onNode("systemctl stop soci-snapshotter.socket; systemctl start containerd")},
		{"mounted-tree", "2.4", func(r sociRig) {
			args := append(strings.Fields("bake "+flags), "--pause-image", r.pause, "-f", r.Root+"/root/prebake.yaml")
			r.contains(r.onTree(args...).String(), "exit 0")
		}},
	} {
		t.Run(c.name+"/"+c.version, func(t *testing.T) {
			r := newSOCIRig(t, c.version, "al2023")
			c.bake(r)
			r.registry.Stop()
			r.equal("unpacked into overlayfs", r.Must("cat /var/lib/containerd/*overlayfs/snapshots/*/fs/variant"), "pause")

			r.launch("")
			r.mustRunPod(r.images...)
			r.Must(prebake + " doctor --deep")
		})
	}
}

func TestABakeIntoSOCIServesANodeThatNeverSwitches(t *testing.T) {
	r := newSOCIRig(t, "2.2", "al2023")
	r.Boot()
	r.bake("--snapshotter soci -f /root/prebake.yaml")
	r.mustLaunch("")
	r.runsEveryImageOnceHealthy()

	// containerd is not stopped under pods.
	r.startPod()
	daemon := r.Must(containerdPID)
	r.refuses(r.bakeCommand("--prune --snapshotter soci "+r.app), "pods are running")
	r.contains(r.Run(prebake+" bake --group more "+r.app).String(), "exit 0", "nothing is unpacked into soci")
	r.equal("containerd", r.Must(containerdPID), daemon)

	r.registry.Stop()
	r.images = append(r.images, r.app)
	r.launch("")
	r.runsEveryImageOnceHealthy()
}

func TestATreeWhoseConfigNamesSOCI(t *testing.T) {
	r := newSOCIRig(t, "1.7", "")
	r.SwitchToSOCI()
	r.contains(r.onTree("bake", "--no-guard", "--pause-image", r.pause, "-f", r.Root+"/root/prebake.yaml").String(), "exit 0")
	r.registry.Stop()
	r.Must("rm -r " + testnode.SOCIRoot)
	r.contains(r.onTree("doctor").String(), "exit 1")
	r.contains(r.onTree("repair").String(), "exit 0")
	r.Boot()
	r.mustRunPod(r.images...)
}

func TestASnapshotterThatTheNodeLacksIsRefused(t *testing.T) {
	r := booted(t, "2.4")
	before := r.fingerprint()
	for _, name := range []string{"soci", "overlay"} {
		r.refuses(r.bakeCommand("--snapshotter "+name+" "+r.app), name)
		r.equal("the node", r.fingerprint(), before)
	}
}

func TestDamageToSOCIsRootIsFoundAndMended(t *testing.T) {
	r := newSOCIRig(t, "2.4", "")
	r.SwitchToSOCI()
	r.Boot()
	r.bake("--no-guard --verify containers -f /root/prebake.yaml")
	r.registry.Stop()
	for _, damage := range []string{
		"rm -r snapshotter/snapshots/*",
		"rm snapshotter/metadata.db",
		"truncate -s 0 snapshotter/snapshots/*/fs/pause",
		"rm -r ./*",
	} {
		t.Log(damage)
		// containerd runs on, and hears nothing of it.
		r.Must("systemctl stop soci-snapshotter.{socket,service}; cd " + testnode.SOCIRoot + "; " + damage + "; systemctl start soci-snapshotter.{socket,service}")
		r.Await(`! grep dialing <<<"$(` + ctr + `snapshots --snapshotter soci ls 2>&1)"`) // containerd reconnects in its own time
		r.unhealthy("")
		r.Must(prebake + " repair; " + prebake + " doctor --deep")
		r.mustRunPod(r.images...)
	}
}

func TestAGroupThatAsksForSOCIKeepsTheBaseInOverlayfs(t *testing.T) {
	r := newSOCIRig(t, "2.4", "")
	r.Boot()
	r.bake(r.app)
	result := r.bakeGroup("team", "--snapshotter soci --verify containers "+r.small)
	r.contains(strings.Join(result.Verified.Unproved, "\n"), "none in soci")
	r.registry.Stop()
	r.whileStopped("rm -r " + storeRoot)
	r.Await("prebake doctor; grep -x app " + storeRoot + "/*overlayfs/snapshots/*/fs/variant")
}
