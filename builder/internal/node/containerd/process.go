//go:build linux

package containerd

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is what /proc/PID/stat says. The zero value is a process that does not exist.
type process struct {
	pid   int
	state string
	flags uint64
	// started counts clock ticks since boot.
	started int64
}

func readProcess(pid int) process {
	return readStat(strconv.Itoa(pid))
}

func readStat(entry string) process {
	data, _ := os.ReadFile("/proc/" + entry + "/stat")
	stat := string(data)
	// The program's name, in brackets, may hold anything.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	const stateField, flagsField, startField = 0, 6, 19
	if len(fields) <= startField {
		return process{}
	}
	p := process{state: fields[stateField]}
	number, _, _ := strings.Cut(stat, " ")
	p.pid, _ = strconv.Atoi(number)
	p.flags, _ = strconv.ParseUint(fields[flagsField], 10, 64)
	p.started, _ = strconv.ParseInt(fields[startField], 10, 64)
	return p
}

func (p process) alive() bool    { return p.state != "" && p.state != "Z" && p.state != "X" }
func (p process) sleeping() bool { return p.state == "S" }

// hasExecuted reports whether the process has replaced the program that forked it.
func (p process) hasExecuted() bool {
	const forkedButNotExecuted = 0x40 // the kernel's PF_FORKNOEXEC
	return p.flags&forkedButNotExecuted == 0
}

// owner tells one process from every other, in this boot or another.
type owner struct {
	pid     int
	started int64
	boot    string
	// namespace is the PID namespace in which pid means something. The first release wrote none.
	namespace string
}

func self() owner {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/1/ns/pid") // that of our /proc, which need not be our own
	p := readStat("self")
	return owner{pid: p.pid, started: p.started, boot: strings.TrimSpace(string(boot)), namespace: namespace}
}

// Labels that name the process which holds a lease or a trial's pod, so that a later one can drop what a killed one left.
const (
	// ownerLabel must keep its three fields, as the first release compares all of it.
	ownerLabel          = "prebake.owner"
	ownerNamespaceLabel = "prebake.owner-namespace"
)

func ownerLabels() map[string]string {
	o := self()
	return map[string]string{ownerLabel: fmt.Sprintf("%d %d %s", o.pid, o.started, o.boot), ownerNamespaceLabel: o.namespace}
}

// ownerIsGone reports whether the process that labels name is known to have ended.
func (c *Client) ownerIsGone(labels map[string]string) bool {
	if !readProcess(c.pid).alive() { // we are in a container, which may even have a boot ID of its own
		return false
	}
	o := owner{namespace: labels[ownerNamespaceLabel]}
	_, _ = fmt.Sscan(labels[ownerLabel], &o.pid, &o.started, &o.boot) // what it lacks matches no process
	here := self()
	if o.boot != here.boot {
		return true
	}
	if o.namespace != "" && o.namespace != here.namespace {
		return false
	}
	p := readProcess(o.pid)
	return !p.alive() || p.started != o.started
}

// Started returns when the daemon started, or the zero time if that cannot be seen from here.
func (c *Client) Started() time.Time {
	daemon := readProcess(c.pid)
	var uptime unix.Timespec
	if !daemon.alive() || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	const tick = 10 * time.Millisecond // USER_HZ, on every architecture that containerd has
	return time.Now().Add(time.Duration(daemon.started+1)*tick - time.Duration(uptime.Nano()))
}
