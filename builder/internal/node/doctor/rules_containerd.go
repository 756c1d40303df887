package doctor

import (
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// checkService needs no config, because a unit that has failed may be the reason why the config cannot be found.
func (r *report) checkService() {
	switch unit := r.Service; {
	case unit.Err != nil:
		r.add("containerd-failed", Error, "systemctl status containerd", "systemd does not say how %s is: %v", unit.Name, unit.Err)
	case unit.Failed():
		r.add("containerd-failed", Error, "journalctl -u containerd, then: "+restart, "%s has failed (%s)", unit.Name, unit.Result)
	}
}

func (r *report) checkContainerd() {
	n, unit := r.Node, r.Service
	wasStarted := unit.Active == "active" || unit.Starting()
	switch {
	case n.Running:
	case wasStarted && r.Effective.Address == "" && r.Effective.Config == "":
		r.add("containerd-failed", Error, "journalctl -u containerd", "%s is %s (%s), and nothing listens at %s", unit.Name, unit.Active, unit.Sub, n.Address)
	case n.Booted && !n.AwaitsBootConfig:
		evidence := "nothing listens at " + n.Address + ", so its store was read from disk"
		why := r.whyContainerdShouldRun()
		if why != "" {
			evidence = "nothing listens at " + n.Address + " although " + why + ", so no pod can start"
		}
		r.add("containerd-not-running", errorIf(why != ""), "systemctl start containerd", "%s", evidence)
	}
	if n.ServiceConfig != "" && !n.Running {
		r.add("config-not-read", Error, r.onConfig(n.ServiceConfig), "containerd.service reads %s, and these findings go by %s", n.ServiceConfig, n.Config.Path)
	}
	if n.ServiceAddress != "" {
		r.add("address-not-served", Warning, r.withoutAddress(), "containerd.service will listen at %s, and these findings go by %s", n.ServiceAddress, n.Address)
	}
	if !n.CanPin {
		r.add("containerd-cannot-pin", Warning, "upgrade containerd to 1.6.22, 1.7.3 or later", "containerd %s does not report pins, so kubelet may delete any image", n.Release)
	}
}

// whyContainerdShouldRun returns "" on a machine that is only being built, where a stopped containerd is normal.
func (r *report) whyContainerdShouldRun() string {
	switch {
	case r.Node.ServiceAddress != "": // the check was pointed at another socket than the service's
		return ""
	case r.Service.Enabled:
		return r.Service.Name + " is enabled"
	case r.Kubelet.Active == "active":
		return "kubelet is running"
	case r.Node.StartedByBoot:
		return "the node has been set up to run pods"
	}
	return ""
}

func (r *report) checkDaemon() {
	daemon := r.Daemon
	if daemon == nil {
		return
	}
	checked := r.Node.Config.Path
	if daemon.ChangedFile != "" {
		r.add("restart-pending", Warning, restart, "%s changed after containerd started, and these findings go by the file", daemon.ChangedFile)
	}
	if daemon.RunsOnConfig != "" {
		r.add("config-not-read", Error, r.onConfig(daemon.RunsOnConfig), "containerd runs on %s, and these findings go by %s", daemon.RunsOnConfig, checked)
	}
	if daemon.NextConfig != "" {
		r.add("restart-pending", Warning, "systemctl daemon-reload && "+restart, "containerd.service now names the config %s, and these findings go by %s", daemon.NextConfig, checked)
	}
	if daemon.CRIErr != nil {
		r.add("cri-unavailable", Error, restart, "%v", daemon.CRIErr)
	}
	if daemon.RootHidden {
		r.add("root-mounted-over", Error, restart, "containerd has its database open in what was %s when it started, and something else is there now", r.Node.DataRoot)
	}
	for _, fault := range daemon.CRIFaults {
		r.checkCondition(fault)
	}
}

// checkCondition reports the two conditions by which kubelet calls a node ready. The others, such as containerd's
// deprecation warnings, stop no pod.
func (r *report) checkCondition(fault state.RuntimeFault) {
	switch fault.Condition {
	case "RuntimeReady":
		r.add("cri-not-ready", Error, "journalctl -u containerd", "CRI reports that its runtime is not ready: %s", fault.Message)
	case "NetworkReady":
		// A CNI's own pod usually writes its config, so a machine has none until kubelet runs.
		if !fault.Unconfigured || r.Kubelet.Active == "active" {
			r.add("cri-not-ready", Warning, "check the pod of the node's CNI plugin, and its config in /etc/cni/net.d",
				"CRI reports that its network is not ready, so only pods on the host's network can start: %s", fault.Message)
		}
	}
}

// rulesOutATrial reports whether a finding already shows that no sandbox can start. A trial would add nothing then,
// and if the sandbox image is missing, it would make containerd go to the registry.
func rulesOutATrial(f Finding) bool {
	ids := []string{"cri-disabled", "cri-unavailable", "root-mounted-over", "sandbox-image-absent", "sandbox-image-damaged", "sandbox-image-not-unpacked"}
	return f.Severity == Error && slices.Contains(ids, f.ID)
}

func (r *report) checkTrial() {
	if r.Daemon == nil {
		return
	}
	const id = "sandbox-does-not-start"
	trial, full := r.Daemon.Trial, r.fullDisks()
	switch {
	case trial.Outcome == Ran:
	case trial.Outcome == NotTried:
		if !slices.ContainsFunc(r.findings, rulesOutATrial) {
			r.add(id, Error, r.command("verify"), "containerd runs, and no sandbox was tried")
		}
	case trial.Outcome == StartedUnseen:
		r.add("sandbox-process-unseen", Warning, "run this in the host's PID namespace", "a sandbox started, but its program was not seen to run, as %v", trial.Err)
	case len(full) > 0:
		r.add(id, Error, "free some space there", "%s: %v", strings.Join(full, ", and "), trial.Err)
	case trial.Outcome == FailedForSpace:
		r.add(id, Error, "free some space there", "a disk or a quota is full: %v", trial.Err)
	case r.Daemon.ChangedFile != "":
		r.add(id, Error, restart, "containerd still has the settings from before %s changed: %v", r.Daemon.ChangedFile, trial.Err)
	case trial.Outcome == FailedForProgram:
		r.add(id, Error, "install that program, or correct its path in "+r.Node.Config.Path, "containerd cannot run its shim or its runtime: %v", trial.Err)
	default:
		r.add(id, Error, "journalctl -u containerd", "%v", trial.Err)
	}
}
