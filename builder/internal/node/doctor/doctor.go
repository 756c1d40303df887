//go:build linux

// Package doctor says what is wrong with a node, and what it holds. It observes and compares, and changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/systemd"
)

// Severity says how bad a finding is.
type Severity int

const (
	// Error stops pods now or at the next boot, or is a check that could not run.
	Error Severity = iota
	// Warning may stop them later.
	Warning
)

func errorIf(stopsPods bool) Severity {
	if stopsPods {
		return Error
	}
	return Warning
}

// Finding is one reason why a node cannot, or soon may not, start a pod.
type Finding struct {
	// ID never changes, and docs/troubleshooting.md lists it.
	ID            string
	Severity      Severity
	Evidence, Fix string
}

// Diagnosis is all that was found. Node is nil if the node could not be inspected, and Receipt if it was never baked.
type Diagnosis struct {
	Node    *host.Node
	Receipt *receipt.Receipt
	Notes   receipt.Notes
	// Whole counts the baked images that were seen to be as baked.
	Whole    int
	Findings []Finding
}

type doctor struct {
	*host.Session
	// given are the options that the user gave, which a fix must repeat.
	given host.Options
	deep  bool
	out   Diagnosis
	// service is how containerd's unit stood, if systemd was asked.
	service systemd.Status
	// listed has the store's records, once they have been read.
	listed *state.Observed
	// guarded means that the node has a guard, in which no fault was found.
	guarded bool
}

func (d *doctor) find(id string, severity Severity, fix, format string, args ...any) {
	d.out.Findings = append(d.out.Findings, Finding{ID: id, Severity: severity, Evidence: fmt.Sprintf(format, args...), Fix: fix})
}

// Diagnose looks at any node, baked or not, with containerd up or down. With deep, and after an unclean shutdown,
// it hashes every blob and compares every unpacked file.
func Diagnose(ctx context.Context, t host.Target, deep bool) (Diagnosis, error) {
	d := &doctor{Session: &host.Session{Target: t}, given: t.Options, deep: deep}
	err := d.examine(ctx)
	err = errors.Join(err, d.Close(ctx), context.Cause(ctx))
	slices.SortStableFunc(d.out.Findings, func(a, b Finding) int { return int(a.Severity - b.Severity) })
	return d.out, err
}

func (d *doctor) examine(ctx context.Context) error {
	d.out.Notes = receipt.LoadNotes(d.Root)
	d.checkReceipt()
	d.Target = d.AsBaked(d.out.Receipt)
	d.checkService(ctx)

	n, err := host.Inspect(ctx, d.Options)
	switch {
	case errors.As(err, new(host.ConfigError)):
		d.find("config-invalid", Error, "correct that file"+d.ifBooted(", then: "+restart), "%v", err)
		return nil
	case errors.As(err, new(host.UnitError)):
		d.find("unit-unreadable", Error, d.command("doctor")+" --config FILE  # the one that containerd reads", "%v", err)
		return nil
	case err != nil:
		return err
	}
	d.Node = n
	d.out.Node = n

	listed, err := d.List(ctx)
	d.listed = listed
	d.checkConfig()
	d.checkNode(ctx)
	if err != nil {
		d.findStoreUnreadable(err)
		return nil
	}
	servesCRI := n.Running && d.checkCRI(ctx)
	if n.Running && d.Store.RootHidden() { // what the store says of its images is then not true of the files
		d.find("root-mounted-over", Error, restart, "containerd has its database open in what was %s when it started, and something else is there now", n.DataRoot)
		return nil
	}
	d.checkPinLabels()
	return d.checkImages(ctx, servesCRI)
}

func (d *doctor) findStoreUnreadable(err error) {
	fix := "journalctl -u containerd"
	if d.out.Receipt != nil {
		fix = d.command("repair")
	}
	d.find("store-unreadable", Error, fix, "%v", err)
}

func (d *doctor) checkReceipt() {
	baked, err := receipt.Load(d.Root)
	d.out.Receipt = baked
	const id = "receipt-unreadable"
	switch {
	case errors.Is(err, bundle.ErrNewerFormat):
		d.find(id, Error, "use the prebake that baked this node, or a newer one", "%v", err)
	case err != nil:
		file := quote(d.ourPath(receipt.File))
		fix := fmt.Sprintf("mv %s %[1]s.bad && %s BUNDLE  # the one that this node was baked from", file, d.command("install"))
		d.find(id, Error, fix, "%v, and it has no sound copy, so no baked image can be checked or restored", receipt.Check(d.Root))
	case baked != nil && receipt.Check(d.Root) != nil:
		d.find(id, Warning, d.command("repair"), "%v, so its copy is used", receipt.Check(d.Root))
	}
}

// checkService comes before all else, as a unit that has failed may be why the rest cannot be looked at.
func (d *doctor) checkService(ctx context.Context) {
	if !systemd.Booted(d.Root) || d.given.Address != "" {
		return
	}
	status, err := systemd.StatusOf(ctx, host.Service)
	if err != nil {
		d.find("containerd-failed", Error, "systemctl status containerd", "systemd does not say how %s is: %v", host.Service, err)
	} else if status.Failed() {
		d.find("containerd-failed", Error, "journalctl -u containerd, then: "+restart, "%s has failed (%s)", host.Service, status.Result)
	}
	d.service = status
}

// checkCRI reports whether the running daemon serves CRI.
func (d *doctor) checkCRI(ctx context.Context) bool {
	if file := d.Node.Stale(d.Store.Conn); file != "" {
		d.find("restart-pending", Warning, restart, "%s changed after containerd started, and these findings go by the file", file)
	}
	if other := d.Node.ReadsOtherConfig(); other != "" {
		d.find("config-not-read", Error, d.onConfig(other), "containerd runs on %s, and these findings go by %s", other, d.Node.Config.Path)
	}
	if other := d.WillReadOtherConfig(); other != "" {
		d.find("restart-pending", Warning, "systemctl daemon-reload && "+restart, "%s now names the config %s, and these findings go by %s", host.Service, other, d.Node.Config.Path)
	}
	if !d.Node.ServesCRI() {
		return false
	}
	_ = d.Store.CheckSnapshotter(ctx, d.Node.Snapshotter()) // it clears a folder that a power cut left
	err := d.CRI.Await(ctx)
	if err != nil {
		d.find("cri-unavailable", Error, restart, "%v", err)
	}
	return err == nil
}
