//go:build linux

package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/kubelet"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/units"
)

func (d *doctor) checkNode(ctx context.Context) {
	n := d.Node
	shouldRun := d.service.Active == "active" || d.service.Starting()
	if !n.Running && shouldRun && d.Address == "" && d.Config == "" {
		d.find("containerd-failed", Error, "journalctl -u containerd", "%s is %s (%s), and nothing listens at %s", host.Service, d.service.Active, d.service.Sub, n.Address)
	} else if !n.Running && n.Booted() && !n.AwaitsBootConfig() {
		d.find("containerd-not-running", Warning, "systemctl start containerd", "nothing listens at %s, so its store was read from disk", n.Address)
	}
	d.checkUnheeded()
	if !n.CanPin() {
		d.find("containerd-cannot-pin", Warning, "upgrade containerd to 1.6.22, 1.7.3 or later", "containerd %s does not report pins, so kubelet may delete any image", n.Release)
	}
	d.checkKubelet(ctx)
	if err := distro.CheckEndpoint(d.Root, n.Address); err != nil {
		d.find("kubelet-other-runtime", Error, "set kubelet's runtime endpoint to unix://"+n.Address, "%v", err)
	}
	if d.out.Receipt == nil {
		return
	}
	d.checkPullRecords()
	if d.out.Receipt.DockershimSocket {
		d.checkDockershim()
	}
	trouble := d.guardTrouble(ctx)
	d.guarded = d.out.Receipt.Guard && trouble == nil
	if trouble != nil {
		fix := d.rebake()
		if trouble.Stopped {
			fix = "systemctl start " + units.Service
		}
		d.find("guard-not-running", Warning, fix, "%s, so a deleted image would stay deleted", trouble.Evidence)
	}
}

func (d *doctor) checkKubelet(ctx context.Context) {
	const removed = "--pod-infra-container-image"
	place, found := distro.KubeletSetting(d.Root, removed)
	if !found {
		return
	}
	release, known := d.Node.KubeletRelease(ctx)
	fix := fmt.Sprintf(`sed -i -E 's/%s[= ][^ "'\'']*//' %s`, removed, quote(d.ourPath(place.File)))
	fix += d.ifBooted(" && systemctl daemon-reload && systemctl restart kubelet")
	d.find("kubelet-removed-flag", errorIf(known && release.AtLeast(1, 35, 0)), fix,
		"%s passes %s, which protects nothing from kubelet 1.29, and stops 1.35 from starting", place, removed)
}

// checkPullRecords finds baked names that kubelet would fetch from the registry, because of its record of another pull.
func (d *doctor) checkPullRecords() {
	shut := kubelet.ShutNames(d.Root, d.out.Receipt.Merged())
	for _, file := range slices.Sorted(maps.Keys(shut)) {
		fix := "rm " + quote(d.ourPath(file)) + d.ifBooted(" && systemctl restart kubelet")
		d.find("kubelet-record-shuts-name", Warning, fix, "kubelet has pulled the same image under another name or with a secret (%s), so a pod that names %s needs its registry", file, reconcile.Listed(shut[file]))
	}
}

func (d *doctor) checkDockershim() {
	why := d.Node.WhyNoDockershim()
	if why == "" {
		return
	}
	fix := "systemd-tmpfiles --create " + host.DockershimRule
	if !d.Root.Exists(host.DockershimRule) {
		fix = d.rebake()
	}
	d.find("dockershim-link-missing", Error, fix, "%s, so an older VPC CNI cannot reach containerd", why)
}

// guardTrouble returns nil if the node's guard is sound, or if it is meant to have none.
func (d *doctor) guardTrouble(ctx context.Context) *units.Trouble {
	if !d.out.Receipt.Guard {
		return nil
	}
	return units.Check(ctx, d.Root, d.out.Receipt.ProgramPath(), d.Node.Managed(ctx))
}

// restoresAtStart reports whether containerd is down, and has a guard that will fill its store when it starts.
func (d *doctor) restoresAtStart() bool {
	return !d.Node.Running && d.guarded
}

// checkUnheeded finds a --config or an --address, given now or to the bake, that containerd.service does not use.
func (d *doctor) checkUnheeded() {
	if file := d.ServiceConfig(); file != "" && !d.Node.Running {
		d.find("config-not-read", Error, d.onConfig(file), "%s reads %s, and these findings go by %s", host.Service, file, d.Node.Config.Path)
	}
	if socket := d.ServiceAddress(); socket != "" {
		d.find("address-not-served", Warning, d.withoutAddress(), "%s will listen at %s, and these findings go by %s", host.Service, socket, d.Node.Address)
	}
}
