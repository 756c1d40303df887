//go:build linux

package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The programs whose hook and watch are compared. They share a disk, since that decides how much of each is mapped at once.
const (
	smallGuard    = "/usr/local/bin/prebake-guard"
	wholeGuard    = "/usr/local/bin/prebake"
	releasedGuard = "/usr/local/bin/prebake-released"

	startHook = " repair --start-hook"
)

func BenchmarkGuard(b *testing.B) {
	r := newRun(b, func(l *library) *set { return l.small(100) })
	r.heading()
	r.fetchOnce("/var/lib/pause.tar", r.host+"/pause:1")
	r.node.Must(guest + " bake --pause-image " + r.all(r.host) + "; sync; sleep 5")
	r.healthyGuard()
	r.besideTheRelease()
	r.reaction()
	r.restore()
}

func (r *run) healthyGuard() {
	const service = "/proc/$(systemctl show -P MainPID prebake-guard)"
	r.samples.add("idle", r.number(residentMB(service)))
	const written = "$(awk '/^wchar/ { print $2 }' " + service + "/io)"
	sent := r.number("before=" + written + "; sleep 30; echo $((" + written + " - before))")

	// No process has this copy mapped, so it can be dropped from the page cache.
	cold := filepath.Join(filepath.Dir(r.program), "prebake-guard")
	r.check(os.WriteFile(cold, []byte(r.node.ReadFile(smallGuard)), 0o755))
	for range r.rounds {
		r.seconds("hook", smallGuard+startHook)
		r.seconds("all", guest+" repair")
		r.seconds("ctr images ls", ctr+"images ls")
		r.coldRead("read", cold, func() { r.node.Must(hostFolder + "/prebake-guard" + startHook) })
	}
	r.row("the start hook, healthy", "s", "hook", "ctr images ls")
	r.row("checking all images, as the guard then does", "s", "all", "ctr images ls")
	r.row(fmt.Sprintf("what the hook reads of a cold %.0f MB program", r.samples.median("read size")), "MB", "read")
	r.row(fmt.Sprintf("the idle guard, which wrote %.0f bytes to any socket or file in 30 s", sent), "MB", "idle")
}

func residentMB(process string) string {
	return "awk '/^VmRSS/ { print $2 * 1024 / 1e6 }' " + process + "/status"
}

func (r *run) reaction() {
	for range min(r.rounds, 5) { // any more, and the guard would back off
		r.node.Must("sleep 2; crictl rmi " + pauseName)
		r.seconds("reaction", "until crictl inspecti "+pauseName+" 2>&1; do sleep 0.05; done")
	}
	r.row("from `crictl rmi` of pause until CRI has it again", "s", "reaction")
}

// besideTheRelease runs the hook and the watch of each program in turn, on one healthy node.
func (r *run) besideTheRelease() {
	released, err := os.ReadFile(testnode.ReleasedCLI(r.b))
	r.check(err)
	r.node.WriteFile(releasedGuard, string(released))
	r.node.Must("systemctl stop prebake-guard; sync")
	defer r.node.Must("systemctl start prebake-guard")

	const hooksPerRound = 10
	names := map[string]string{smallGuard: "small", wholeGuard: "whole", releasedGuard: "the first release"}
	programs := []string{smallGuard, wholeGuard, releasedGuard}
	for turn := range r.rounds * hooksPerRound * len(programs) {
		program := programs[turn%len(programs)]
		r.wallAndCPU(names[program], program+startHook)
	}
	for turn := range r.rounds * len(programs) {
		program := programs[turn%len(programs)]
		watch := program + " repair --watch >/dev/null 2>&1 & pid=$!; sleep 5; " + residentMB("/proc/$pid") + "; kill $pid; wait $pid"
		r.samples.add(names[program]+", idle", r.number(watch))
	}
	for _, ours := range []struct{ name, title string }{{"small", "`prebake-guard`"}, {"whole", "`prebake`"}} {
		r.row("the start hook of "+ours.title, "ms", ours.name, "the first release")
		r.row("its CPU time", "ms", ours.name+", CPU", "the first release, CPU")
		r.row("its idle memory", "MB", ours.name+", idle", "the first release, idle")
	}
}

// wallAndCPU times a command inside the node, in milliseconds. Its CPU time goes under name + ", CPU".
func (r *run) wallAndCPU(name, command string) {
	r.b.Helper()
	out := r.node.Must("TIMEFORMAT='%3R %3U %3S'; { time " + command + " >/dev/null 2>&1; } 2>&1")
	var wall, user, system float64
	_, err := fmt.Sscan(out, &wall, &user, &system)
	r.check(err)
	r.samples.add(name, 1e3*wall)
	r.samples.add(name+", CPU", 1e3*(user+system))
}

func (r *run) restore() {
	const emptyRoot = "systemctl stop containerd; rm -rf /var/lib/containerd; systemctl reset-failed; systemctl start containerd; until crictl images; do sleep 0.1; done; sync"
	r.node.Must("rm -r /etc/systemd/system/containerd.service.d; systemctl daemon-reload")
	for range r.rounds {
		r.node.Must(emptyRoot)
		r.seconds("restore", smallGuard+startHook+"; sync")
		r.node.Must("crictl inspecti " + pauseName + "; " + emptyRoot)
		r.seconds("ctr import", ctr+"images import /var/lib/pause.tar; sync")
	}
	r.row("restoring pause into an empty root", "s", "restore", "ctr import")
}
