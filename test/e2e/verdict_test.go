//go:build linux

package e2e_test

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// These hold "healthy", "restored", "proved" and "guard on" to what crictl then sees.

// unhealthy runs a doctor that must exit 1, and returns what it found.
func (r *rig) unhealthy(flags string) string {
	r.t.Helper()
	result := r.Run(prebake + " doctor " + flags)
	if result.Code != 1 || result.Stdout == "" {
		r.t.Fatalf("doctor %s: want findings and exit 1, got %s", flags, result)
	}
	return result.Stdout
}

// whileStopped runs a script between a stop and a start of containerd.
func (r *rig) whileStopped(script string) {
	r.t.Helper()
	r.Must("systemctl stop containerd\n" + script + "\n" + restart)
}

// With no guard, a person runs doctor and then repair or bake.
func TestRecordsOfWhatIsGoneAreNotBelieved(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		base := programLayer(t, "pause")
		pause := r.publish("pause:1", "pause", base)
		app := r.publish("app:1", "app", programLayer(t, "app"))
		child := r.publish("child:1", "pause", base, testnode.Layer(t, testnode.File("added", "by the child")))
		r.pause = pause.ref
		install := prebake + " install --no-guard " + r.fetch(app.ref+" "+child.ref)
		r.registry.Stop()
		r.Must(install)

		var blobs []string
		for _, p := range []part{indexBlob, manifestBlob, configBlob, layerBlob} {
			blobs = append(blobs, app.paths(t, p))
		}
		for _, damage := range []string{
			"rm -r " + storeRoot + "/" + storePaths[snapshotterFolder],
			"rm " + strings.Join(blobs, " "),
			"truncate -s 0 " + pause.paths(t, snapshotFile),
		} {
			for _, mend := range []string{prebake + " repair", install} {
				t.Logf("%s, and then %s", damage, mend)
				r.whileStopped(damage)
				r.unhealthy("")
				r.Must(mend)
				r.mustRunPod(app.ref, child.ref)
				r.Must(prebake + " doctor --deep")
			}
		}
	}, "2.4")
}

func TestTheDeepCheckReadsEverything(t *testing.T) {
	r := booted(t, "2.4")
	app := r.publish("app:1", "app", programLayer(t, "app"), testnode.Layer(t, testnode.File("top", "of the application")))
	r.bake("--no-guard " + app.ref)
	r.registry.Stop()
	// It leaves a file's size and time, and any hard link to it, as they were.
	const alter = `alter() { cp -a $1 $1~; printf XXXX | dd of=$1~ bs=1 seek=5000 conv=notrunc; touch -r $1 $1~; mv $1~ $1; }; alter `
	layer := value[v1.Hash](t)(value[[]v1.Layer](t)(app.image.Layers())[0].Digest())
	layerIsWhole := "sha256sum " + app.paths(t, layerBlob) + " | grep ^" + layer.Hex

	for _, damage := range []string{
		alter + app.paths(t, snapshotFile),
		alter + app.paths(t, layerBlob),
		"chmod -x " + app.paths(t, snapshotFile),
		"chmod go-rwx " + app.paths(t, snapshotFile),
	} {
		t.Log(damage)
		r.Must(damage)
		r.contains(r.unhealthy("--deep"), app.ref)
		r.Must(prebake + " repair --deep; " + prebake + " doctor --deep; " + layerIsWhole)
		r.mustRunPod(app.ref)
	}

	// With every copy of a layer damaged, there is nothing to mend it from.
	kept := "/var/lib/prebake/blobs/sha256/" + layer.Hex
	r.Must(alter + app.paths(t, snapshotFile) + "; alter " + app.paths(t, layerBlob) + "; alter " + kept)
	result := r.Run(prebake + " repair --deep")
	r.contains(result.String(), "exit 1", app.ref, layer.Hex)
	if strings.Contains(result.String(), "restored "+app.ref) {
		t.Errorf("it claims a repair: %s", result)
	}
	r.unhealthy("--deep")
}

// slowRunc hands over to a container's program a second after it has said so, as runc does on a slow CPU.
const slowRunc = `#!/bin/sh
case " $* " in
*" start "*) (sleep 1; exec /usr/lib/runc "$@") </dev/null >/dev/null 2>&1 & ;;
*) exec /root/runc "$@" ;;
esac
`

func TestAProofWaitsForThePauseProgramItself(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("mv /usr/sbin/runc /root")
	r.WriteFile("/usr/sbin/runc", slowRunc)
	if result := r.bake("--no-guard"); result.Verified.Proved != builder.VerifySandbox {
		t.Fatalf("got %+v", result)
	}
	r.Must(emptyPause)
	r.refuses(prebake + " verify")
	r.equal("pods", r.Must("crictl pods -q"), "")
}

func TestAUnitThatHidesItsConfigIsNotGuessedAt(t *testing.T) {
	r := booted(t, "2.2")
	r.Must("systemctl stop containerd; cp /etc/containerd/config.toml /etc/containerd/containerd.toml")
	r.WriteFile("/opt/wrapper/containerd", "#!/bin/sh\nexec /usr/bin/containerd --config /etc/containerd/containerd.toml \"$@\"\n")
	unread := r.ReadFile(testnode.ConfigFile)
	const files = "find /etc/containerd /var/lib -type f -printf '%p %T@\n' | sort"
	for _, start := range []string{
		"/opt/wrapper/containerd",
		"/usr/bin/containerd --config /etc/containerd/%N.toml",
		"/bin/sh -c 'exec containerd --config /etc/containerd/containerd.toml'",
	} {
		r.WriteFile("/etc/systemd/system/containerd.service.d/start.conf", "[Service]\nExecStart=\nExecStart="+start+"\n")
		r.Must("systemctl daemon-reload")
		before := r.Must(files)
		r.refuses(r.bakeCommand(""), "--config")
		r.equal("after "+start, r.Must(files), before)
	}

	// A daemon that runs shows which it is.
	r.Must(restart)
	r.bake("")
	r.equal("the config that it never reads", r.ReadFile(testnode.ConfigFile), unread)
	r.registry.Stop()
	r.whileStopped(mountVolume)
	r.mustRunPod()
}

func TestAWrongConfigFlagIsFoundOnceContainerdRuns(t *testing.T) {
	r := booted(t, "2.4")
	const other = "/etc/containerd/other.toml"
	r.Must("systemctl stop containerd; cp " + testnode.ConfigFile + " " + other)
	r.WriteFile("/etc/systemd/system/containerd.service.d/start.conf", "[Service]\nExecStart=\nExecStart=/bin/sh -c 'exec containerd --config "+other+"'\n")
	r.Must("systemctl daemon-reload")
	r.bake("--config " + testnode.ConfigFile)
	r.Must(restart)

	r.contains(r.unhealthy(""), "config-not-read", other)
	r.refuses(prebake+" verify --verify sandbox", other)
	r.awaitJournal(other)
	r.followAdvice()
	r.Must(prebake + " doctor")
	r.mustRunPod()
}

func TestAnEmptyStoreIsHealthyOnlyWithAKeptCopy(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	kept := func(name string) string {
		return "/var/lib/prebake/blobs/sha256/" + value[v1.Hash](t)(testnode.PauseImage(t, name).ConfigName()).Hex
	}
	r.Must("systemctl -q disable --now containerd; rm -r " + storeRoot)
	for _, name := range []string{"pause", "app"} {
		r.Must(prebake + " doctor; mv " + kept(name) + " /root/blob")
		r.unhealthy("")
		r.Must("mv /root/blob " + kept(name))
	}
}

func TestAnInstallSaysWhenItSawNoFiles(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard")
	elsewhere := "unshare --mount sh -ec 'mount -t tmpfs tmpfs " + storeRoot + "; " + r.bakeCommand("--no-guard --verify image") + "'"
	result := decode[builder.InstallResult](t, r.Must(elsewhere))
	r.contains(strings.Join(result.Verified.Unproved, "\n"), "files were not looked at")
}

func TestADaemonThatItsUnitHasLeftBehindIsNotProved(t *testing.T) {
	r := booted(t, "2.4")
	const other = "/etc/containerd/other.toml"
	// Its sandbox image is within reach, so that a sandbox would start on it.
	r.Must("sed s,registry.invalid/pause:3.10," + r.app + ", " + testnode.ConfigFile + " >" + other)
	unread := r.ReadFile(testnode.ConfigFile)
	for _, start := range []string{"/usr/bin/containerd --config " + other, "/bin/sh -c 'exec containerd --config " + other + "'"} {
		r.Must("rm -rf /etc/systemd/system/containerd.service.d; systemctl daemon-reload; " + restart)
		r.WriteFile("/etc/systemd/system/containerd.service.d/start.conf", "[Service]\nExecStart=\nExecStart="+start+"\n")
		r.Must("systemctl daemon-reload")
		if strings.HasPrefix(start, "/usr") {
			r.contains(r.Run(prebake+" doctor").Stdout, "restart-pending", other)
		}
		r.refuses(r.bakeCommand(""), other, "run this again")
		r.equal("the config that it no longer reads", r.ReadFile(testnode.ConfigFile), unread)
	}
	r.bake("")
	r.contains(r.ReadFile(other), pauseName)
}

func TestAGuardThatCannotRunIsNotOn(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("mount -t tmpfs -o noexec tmpfs /usr/local/bin")
	result := r.Run(prebake + " bake --pause-image " + r.pause)
	r.contains(result.String(), "exit 1", "/usr/local/bin/prebake")
	if strings.Contains(result.String(), "guard on") {
		t.Errorf("got %s", result)
	}

	r.Must("mount -o remount,exec /usr/local/bin")
	r.contains(r.Must(prebake+" bake --pause-image "+r.pause), "guard on")
	r.Must("systemctl stop containerd; mount -o remount,noexec /usr/local/bin")
	r.contains(r.Run(prebake+" doctor").Stdout, "guard-not-running")
	r.Must("mount -o remount,exec /usr/local/bin")

	// With containerd stopped, nothing else would show that the units do not work.
	for unit, setting := range map[string]string{"prebake-guard": "InaccessiblePaths=/usr/local/bin", "containerd": "ExecStartPost="} {
		dropIn := "/etc/systemd/system/" + unit + ".service.d/site.conf"
		r.WriteFile(dropIn, "[Service]\n"+setting+"\n")
		r.Must("systemctl daemon-reload")
		r.refuses(r.bakeCommand(""), "the images are baked, but", unit)
		r.Must("rm " + dropIn + "; systemctl daemon-reload")
	}
	r.bake("")
	r.Must("! systemctl is-active prebake-guard containerd")
}

func TestVerifyContainers(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		lazy := r.registry.Push("lazy:1", testnode.PauseImage(t, "lazy"))
		r.WriteFile("/root/prebake.yaml", "version: 1\nimages: ["+r.app+", {source: "+lazy+", pin: false, unpack: false}]\n")
		result := r.bake("--no-guard --verify containers -f /root/prebake.yaml")
		r.equal("proved", string(result.Verified.Proved), "containers")
		r.equal("leftovers", r.Must("crictl pods -q; crictl ps -aq; "+ctr+"containers ls -q"), "")

		r.Must("crictl rmi " + lazy)
		requests := r.registry.Requests()
		r.refuses(prebake+" verify --verify containers", lazy)
		if r.registry.Requests() != requests {
			t.Error("the registry was asked")
		}
		r.Must(prebake + " verify --verify sandbox")

		// Another group's bake does not answer for what kubelet was free to collect.
		added := r.bakeGroup("team", "--verify containers "+r.registry.Push("team:1", testnode.PauseImage(t, "team")))
		r.contains(strings.Join(added.Verified.Unproved, "\n"), lazy)
	}, "1.7", "2.4")
}

func TestAFailedContainerdIsNotHealthy(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("")
	// systemd either tries again for ever, or gives up.
	for _, policy := range []string{"always", "no"} {
		r.WriteFile("/etc/systemd/system/containerd.service.d/fails.conf", "[Service]\nExecStartPre=/bin/false\nRestartSec=1h\nRestart="+policy+"\n")
		r.Must("systemctl stop containerd; systemctl daemon-reload; ! systemctl start containerd")
		r.contains(r.unhealthy(""), "containerd.service")
	}

	// Nor has it failed while its start hangs.
	r.WriteFile("/etc/systemd/system/containerd.service.d/fails.conf", "[Service]\nExecStartPre=/bin/sleep 1h\n")
	r.Must("systemctl daemon-reload; systemctl start --no-block containerd")
	r.Await("systemctl show -P SubState containerd | grep -x start-pre")
	r.contains(r.unhealthy(""), "containerd.service")
}

// CRI misreads the name that "ctr images import --digests" makes up, and then finds no image to create a container from.
func TestAnEarlierImportByDigestIsNoObstacle(t *testing.T) {
	onEach(t, func(_ *testing.T, r *rig) {
		// Names that sort after docker.io's are the ones that lose to it.
		const tagged = "registry.example/app:1"
		const importByDigest = ctr + "images import --local --digests "
		r.Must(ctr + "images pull --plain-http " + r.app + "; " + ctr + "images tag " + r.app + " " + tagged)
		r.Must(ctr + r.export() + "/root/app.tar " + tagged + "; crictl rmi " + tagged + "; " + importByDigest + "/root/app.tar")
		r.contains(r.Must(ctr+"images ls -q"), "import-")

		r.bake("oci-archive:/root/app.tar")
		r.registry.Stop()
		r.mustRunPod(tagged)

		// Someone does it again after the bake.
		r.Must("crictl rmi " + tagged + "; " + importByDigest + "--base-name other /root/app.tar")
		r.Await(r.isPinned(tagged) + " && run-pod " + tagged)
		r.Must(restart)
		r.mustRunPod(tagged)
	}, "1.7", "2.4")
}

func TestAConfigThatTheUnitDoesNotNameIsRefused(t *testing.T) {
	r := booted(t, "2.4")
	const mistyped = "/etc/containerd/config.tml"
	r.refuses(r.bakeCommand("--config "+mistyped), "does not exist", testnode.ConfigFile)
	r.Must("systemctl stop containerd")
	r.refuses(r.bakeCommand("--config "+mistyped), "does not exist", testnode.ConfigFile)
	r.Must("test ! -e " + mistyped)

	const other = "/etc/containerd/other.toml"
	r.Must("cp " + testnode.ConfigFile + " " + other)
	r.refuses(r.bakeCommand("--config "+other), "reads "+testnode.ConfigFile)
	r.Must("cmp " + testnode.ConfigFile + " " + other + "; test ! -e /var/lib/prebake")
	r.contains(r.unhealthy("--config "+other), "config-not-read", testnode.ConfigFile)

	r.WriteFile("/etc/systemd/system/containerd.service.d/start.conf", "[Service]\nExecStart=\nExecStart=/usr/bin/containerd --config "+other+"\n")
	r.Must("systemctl daemon-reload")
	r.bake("--config " + other)
	r.Must(restart + "; " + prebake + " doctor")
	r.registry.Stop()
	r.mustRunPod()
}

func TestASocketThatContainerdWillNotServeIsRefused(t *testing.T) {
	r := booted(t, "2.4")
	r.Must("systemctl stop containerd")
	const served = "will listen at /run/containerd/containerd.sock"
	if linked := r.bake("--address /var/run/containerd/containerd.sock"); strings.Contains(strings.Join(linked.Verified.Unproved, "\n"), served) {
		t.Errorf("got %+v", linked.Verified)
	}
	r.refuses(r.bakeCommand("--address /run/containerd.sock"), served)
	r.contains(r.unhealthy("--strict --address /run/containerd.sock"), "address-not-served", served)

	r.Must(restart + "; " + prebake + " doctor --strict")
}
