//go:build linux

package e2e_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// These look for harm that prebake itself could do to a node.

const listKept = "ls /var/lib/prebake/blobs/sha256"

// followAdvice runs each of doctor's fixes, whether or not it works.
func (r *rig) followAdvice() {
	r.t.Helper()
	findings := r.doctor().Findings
	if len(findings) == 0 {
		r.t.Fatal("doctor found nothing")
	}
	for _, finding := range findings {
		r.WriteFile("/root/fix", finding.Fix+"\n")
		r.t.Logf("%s: %s", finding.Fix, r.Run("bash /root/fix"))
	}
}

func TestADamagedReceiptCostsNoKeptBlob(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	r.registry.Stop()
	kept := r.Must(listKept)
	receipt := r.ReadFile("/var/lib/prebake/receipt.json")

	r.Must("systemctl stop prebake-guard; echo { >/var/lib/prebake/receipt.json")
	r.followAdvice()
	r.equal("the kept blobs", r.Must(listKept), kept)
	r.equal("the receipt", r.ReadFile("/var/lib/prebake/receipt.json"), receipt)

	for _, damage := range []string{"truncate -s 0", "rm"} {
		r.whileStopped(damage + " /var/lib/prebake/receipt.json; " + mountVolume)
		r.Await(r.isPinned(r.app))
		r.mustRunPod(r.app)
		r.Must("prebake repair")
	}

	r.Must("systemctl stop prebake-guard; echo { | tee /var/lib/prebake/receipt.json /var/lib/prebake/receipt.copy")
	r.followAdvice()
	r.contains(r.Must("find /var/lib/prebake* -type f"), strings.Fields(kept)...)
}

func TestTheGuardKnowsAnImagesTrueSize(t *testing.T) {
	r := booted(t, "2.4")
	layers := value[[]v1.Layer](t)(testnode.PauseImage(t, "zeros").Layers())
	zeros := testnode.Layer(t, testnode.File("zeros", string(make([]byte, 24<<20))))
	r.app = r.registry.Push("zeros:1", testnode.Image(t, layers[0], zeros))
	r.bake(r.app)
	r.registry.Stop()

	// The image would fit, and leave less than 15% free. Its files may have a volume of their own.
	for _, volume := range []string{storeRoot, storeRoot + "/" + storePaths[snapshotterFolder]} {
		r.whileStopped(fmt.Sprintf(`journalctl --rotate --vacuum-time=1us; V=%s
			mount -t tmpfs -o size=1g tmpfs %s; mkdir -p $V
			mount -t tmpfs -o size=100m tmpfs $V; fallocate -l 62m $V/filler`, volume, storeRoot))
		r.awaitJournal(r.app)
		used := value[int](t)(strconv.Atoi(r.Must("df --output=pcent " + volume + " | tr -dc 0-9")))
		if used >= 85 {
			t.Fatalf("%s is %d%% full:\n%s", volume, used, r.journal())
		}
		r.Must("rm " + volume + "/filler; prebake repair")
		r.mustRunPod(r.app)
	}
}

func TestTheGuardDoesNotFillADiskWithLayersThatNoContainerNeeds(t *testing.T) {
	r := booted(t, "2.4")
	app := r.publish("app:1", "app", testnode.Layer(t, testnode.File("noise", noise(8<<20))), programLayer(t, "app"))
	r.whileStopped("mount -t tmpfs -o size=100m tmpfs " + storeRoot)
	r.bake(app.ref)
	r.registry.Stop()

	layer := app.paths(t, layerBlob)
	r.whileStopped("rm " + layer + "; fallocate -l $(($(df --output=avail " + storeRoot + " | tail -n 1) - 18000))K " + storeRoot + "/filler")
	r.awaitJournal("free some space")
	r.Must("[ ! -e " + layer + " ]")
	r.mustRunPod(app.ref)
	r.Must("rm " + storeRoot + "/filler; prebake repair; [ -e " + layer + " ]")
}

func TestTheGuardOutlastsQuickRestarts(t *testing.T) {
	r := booted(t, "1.7")
	// A long interval makes the restarts quick ones on any machine.
	r.Must("echo DefaultStartLimitIntervalSec=1h >>/etc/systemd/system.conf; systemctl daemon-reexec")
	r.bake(r.app)
	r.Must("for _ in $(seq 7); do " + restart + "; done; crictl rmi --all")
	r.Await(r.isPinned(pauseName) + " && " + r.isPinned(r.app))
}

func TestTheJournalTellsWhatTheGuardMet(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("")
	const tagged = "journalctl --sync; journalctl -o cat -t prebake"

	// On a busy node, journald reads the hook's lines only when the hook has gone.
	r.Must("systemctl kill --signal=STOP systemd-journald")
	r.whileStopped(mountVolume)
	r.Must("systemctl kill --signal=CONT systemd-journald")
	r.Await(tagged + " | grep -F 'restored " + pauseName + "'")
	r.equal("repairs that the hook left to the service", r.Must(tagged+" -u prebake-guard | grep restored || true"), "")
	if lines := r.Must(tagged); strings.Contains(lines, "forget") {
		t.Errorf("it suggests giving up pause:\n%s", lines)
	}

	const other = "other.invalid/pause:1"
	r.whileStopped("sed -i s," + pauseName + "," + other + ", " + testnode.ConfigFile)
	r.Await(tagged + " | grep -F " + other)
	r.contains(r.Run("prebake repair").Stderr, other)
}

func TestAHookThatRunsOutOfTimeSaysSo(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("")
	// A read from these never ends, as on a disk that has all but stopped.
	r.whileStopped(`rm /etc/systemd/system/prebake-guard.service; systemctl daemon-reload
		cd /var/lib/prebake; rm receipt.*; mkfifo receipt.json receipt.copy`)
	r.Await("journalctl -o cat -t prebake | grep -F 'the start hook failed or was killed'")
	r.Must("systemctl is-active containerd")
}

func TestAReadOnlyUsrIsFoundFirst(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("mount --rbind /usr /usr; mount -o remount,bind,ro /usr")
	before := r.fingerprint()
	r.refuses(r.bakeCommand(r.app), "/usr/local/bin", "--guard-path")
	r.equal("the node", r.fingerprint(), before)

	r.Must("mount -t tmpfs -o ro tmpfs /etc/tmpfiles.d")
	r.refuses(r.bakeCommand("--no-guard --dockershim-socket"), "/etc/tmpfiles.d")
	r.equal("the node", r.fingerprint(), before)

	r.contains(r.Run(r.bakeCommand("--guard-path '/opt/100% mine/$bin/prebake'")).Stderr, "is not valid")
	const program = "/opt/bin/prebake"
	r.bake("--guard-path '" + program + "' " + r.app)
	r.registry.Stop()
	r.whileStopped(mountVolume)
	r.mustRunPod()
	r.Await(r.isPinned(r.app))
	r.Await(prebake + " doctor --strict")
	r.Must(prebake + " uninstall --force; [ ! -e '" + program + "' ]")
}

const containerdPID = "systemctl show -P MainPID containerd"

func TestUninstallDoesNotRiskAnUnreadConfigUnderPods(t *testing.T) {
	r := booted(t, "2.2")
	r.Must(ctr + "images pull --plain-http " + r.app + "; " + ctr + "images tag " + r.app + " registry.invalid/pause:3.10")
	r.bake("")
	r.startPod()
	daemon := r.Must(containerdPID)
	r.Must(`sleep 0.1; sed -i '1a root = "/var/lib/moved"' ` + testnode.ConfigFile)

	r.contains(r.Run(prebake+" uninstall").Stderr, "pods")
	r.equal("containerd", r.Must(containerdPID), daemon)
	r.mustRunPod()
}

func TestPodsThatCannotBeListedMayBeRunning(t *testing.T) {
	r := booted(t, "2.2")
	r.bake("--no-guard")
	r.startPod()
	r.whileStopped(`sed -i '1a disabled_plugins = ["io.containerd.grpc.v1.tasks", "io.containerd.grpc.v1.containers"]' ` + testnode.ConfigFile)
	r.Must("! " + ctr + "tasks ls")
	daemon := r.Must(containerdPID)
	r.Must(`sleep 0.1; sed -i '1a root = "/var/lib/moved"' ` + testnode.ConfigFile)

	t.Log(r.Run(r.bakeCommand("--no-guard")))
	r.equal("containerd", r.Must(containerdPID), daemon)
}

func TestFixesForATreeNameTheTree(t *testing.T) {
	r := newRig(t, "2.4", "")
	r.contains(r.onTree("bake", "--no-guard", "--pause-image", r.pause, r.app).String(), "exit 0")
	r.Must("rm -r /var/lib/containerd; sed -i s," + pauseName + ",other.invalid/pause:1, " + testnode.ConfigFile)
	out := r.onTree("doctor")
	r.contains(out.Stdout, "fix: prebake")
	for line := range strings.Lines(out.Stdout) {
		if strings.Contains(line, "fix: ") && !strings.Contains(line, r.Root) {
			t.Errorf("this would change the machine that it is typed on: %s", line)
		}
	}
}

func TestAMaskedGuardIsFoundInATreeWithNoDevices(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("systemctl stop containerd; ln -s /dev/null /etc/systemd/system/prebake-guard.service")
	r.Must("mkdir /mnt/tree; mount --rbind / /mnt/tree; mount --make-rprivate /mnt/tree; mount -t tmpfs tmpfs /mnt/tree/dev")
	r.refuses(r.bakeCommand("--root /mnt/tree"), "prebake-guard.service")
	r.equal("the tree's devices", r.Must("ls /mnt/tree/dev"), "")
}

func TestTheSpaceCheckCountsTheDownload(t *testing.T) {
	r := booted(t, "2.4")
	large := r.registry.Push("large:1", testnode.Image(t, testnode.Layer(t, testnode.File("noise", noise(12<<20)))))
	// There is room for the layer and its files, and not for a third copy.
	r.whileStopped("mount -t tmpfs -o size=36m tmpfs /var/lib")
	if result := r.Run(r.bakeCommand(large)); result.Code != 0 {
		r.contains(result.Stderr, "need at least")
		r.equal("the store", r.Must(ctr+"content ls -q"), "")
	}
}

func TestAMissingGuardBinaryIsFoundFirst(t *testing.T) {
	r := newRig(t, "2.4", "")
	r.Bind(testnode.Build(t, "./test/e2e/installer"), "/opt/stage/installer")
	r.Boot()
	bundle := r.fetch(r.app)
	before := r.fingerprint()
	r.refuses("/opt/stage/installer "+bundle+" /opt/absent", "/opt/absent")
	r.equal("the node", r.fingerprint(), before)
}
