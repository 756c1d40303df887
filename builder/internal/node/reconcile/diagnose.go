//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// Finding is one reason why a node cannot, or soon may not, start a pod. Its ID never changes.
type Finding struct {
	ID string
	// Fatal marks what stops pods now, or at the next boot. The rest are warnings.
	Fatal         bool
	Evidence, Fix string
}

// Diagnosis is all that was found. Node is nil if the node could not be inspected, and Receipt if it was never baked.
type Diagnosis struct {
	Node     *node.Node
	Receipt  *receipt.Receipt
	Notes    receipt.Notes
	Findings []Finding
}

const (
	fatal   = true
	warning = false
)

type doctor struct {
	session
	Diagnosis
	have *containerd.State
}

func (d *doctor) find(id string, isFatal bool, fix, format string, args ...any) {
	d.Findings = append(d.Findings, Finding{id, isFatal, fmt.Sprintf(format, args...), fix})
}

// Diagnose looks at any node, baked or not, with containerd up or down, and changes nothing.
func Diagnose(ctx context.Context, t Target) (Diagnosis, error) {
	d := &doctor{session: session{Target: t}}
	err := errors.Join(d.examine(ctx), d.disconnect())
	rank := map[bool]int{fatal: 0, warning: 1}
	slices.SortStableFunc(d.Findings, func(a, b Finding) int { return rank[a.Fatal] - rank[b.Fatal] })
	return d.Diagnosis, err
}

func (d *doctor) examine(ctx context.Context) (err error) {
	d.Notes = receipt.LoadNotes(d.Root)
	if d.Receipt, err = receipt.Load(d.Root); err != nil {
		d.find("receipt-unreadable", warning, "mv "+receipt.File+" "+receipt.File+".bad && prebake bake --adopt-pause", "%v", err)
	}
	if d.node, err = d.inspect(ctx, d.Receipt); errors.As(err, new(node.ConfigError)) {
		d.find("config-invalid", fatal, "correct that file, then: systemctl restart containerd", "%v", err)
		return nil
	} else if err != nil {
		return err
	}
	d.Node = d.node
	d.have, err = d.peek(ctx)
	d.checkConfig()
	d.checkNode(ctx)
	if err != nil {
		d.find("store-unreadable", fatal, "journalctl -u containerd", "%v", err)
		return context.Cause(ctx)
	}
	if d.client != nil && !d.checkDaemon(ctx) {
		return nil // what the store says of its images is not true of the files
	}
	d.checkSandboxImage(ctx)
	d.checkPinLabels()
	return d.checkBakedImages(ctx)
}

// checkDaemon reports whether the daemon and its root agree.
func (d *doctor) checkDaemon(ctx context.Context) bool {
	const restart = "systemctl restart containerd"
	if file := d.node.Stale(d.client); file != "" {
		d.find("restart-pending", warning, restart, "%s changed after containerd started, and these findings go by the file", file)
	}
	if d.node.Config.CRIDisabled.Value == "" {
		if err := d.client.AwaitCRI(ctx); err != nil {
			d.find("cri-unavailable", fatal, restart, "%v", err)
		}
	}
	if d.checkRoot() != nil {
		d.find("root-mounted-over", fatal, restart, "containerd has its database open in what was %s when it started, and something else is there now", d.node.DataRoot)
		return false
	}
	return true
}

func (d *doctor) checkNode(ctx context.Context) {
	n := d.node
	if !n.Running && n.Booted() && !n.AwaitsNodeadm() {
		d.find("containerd-not-running", warning, "systemctl start containerd", "nothing listens at %s, so its store was read from disk", n.Address)
	}
	if !n.CanPin() {
		d.find("containerd-cannot-pin", warning, "upgrade containerd to 1.6.22, 1.7.3 or later", "containerd %s does not report pins, so kubelet may delete any image", n.Release)
	}
	const flag = "--pod-infra-container-image"
	if where := node.KubeletSetting(d.Root, flag); where != "" {
		release, known := n.KubeletRelease(ctx)
		file, _, _ := strings.Cut(where, ":")
		d.find("kubelet-removed-flag", known && release.AtLeast(1, 35, 0),
			fmt.Sprintf(`sed -i -E 's/%s[= ][^ "'\'']*//' %s && systemctl daemon-reload && systemctl restart kubelet`, flag, quote(file)),
			"%s passes %s, which protects nothing from kubelet 1.29, and stops 1.35 from starting", where, flag)
	}
	if d.Receipt == nil {
		return
	}
	if why := n.WhyNoDockershim(); d.Receipt.DockershimSocket && why != "" {
		fix := "systemd-tmpfiles --create " + node.DockershimRule
		if !d.Root.Exists(node.DockershimRule) {
			fix = d.rebake()
		}
		d.find("dockershim-link-missing", fatal, fix, "%s, so an older VPC CNI cannot reach containerd", why)
	}
	if why := n.WhyNoGuard(ctx); d.Receipt.Guard && why != "" {
		fix := "systemctl start " + node.GuardUnit
		if strings.HasSuffix(why, "missing") {
			fix = d.rebake()
		}
		d.find("guard-not-running", warning, fix, "%s, so a deleted image would stay deleted", why)
	}
}

// quote makes text one word of a shell command.
func quote(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._:@=-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
