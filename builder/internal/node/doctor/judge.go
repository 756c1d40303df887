package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// Severity says how bad a finding is.
type Severity int

const (
	// Error stops pods now or at the next boot, or is a check that could not run.
	Error Severity = iota
	// Warning may stop pods later.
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
	// ID never changes, and docs/reference/findings.md lists it.
	ID            string
	Severity      Severity
	Evidence, Fix string
}

// report collects the findings about one node. Each of its rules reads only the facts.
type report struct {
	Facts
	findings []Finding
}

func (r *report) add(id string, severity Severity, fix, format string, args ...any) {
	r.findings = append(r.findings, Finding{ID: id, Severity: severity, Evidence: fmt.Sprintf(format, args...), Fix: fix})
}

// Judge returns the findings about a node, with the errors first.
// If containerd runs, they include an error unless a sandbox has started.
func Judge(facts Facts) []Finding {
	r := &report{Facts: facts}
	r.checkReceipt()
	r.checkService()
	switch {
	case r.ConfigErr != nil:
		r.add("config-invalid", Error, "correct that file"+r.ifBooted(", then: "+restart), "%v", r.ConfigErr)
	case r.UnitErr != nil:
		r.add("unit-unreadable", Error, r.command("doctor")+" --config FILE  # the one that containerd reads", "%v", r.UnitErr)
	default:
		r.checkConfig()
		r.checkContainerd()
		r.checkDaemon()
		r.checkStore()
		r.checkTrial()
		r.checkKubelet()
		r.checkDisks()
		r.checkGuard()
	}
	slices.SortStableFunc(r.findings, func(a, b Finding) int { return int(a.Severity - b.Severity) })
	return r.findings
}

func (r *report) checkReceipt() {
	const id = "receipt-unreadable"
	switch seen := r.Receipt; {
	case errors.Is(seen.LoadErr, bundle.ErrNewerFormat):
		r.add(id, Error, "use the prebake that baked this node, or a newer one", "%v", seen.LoadErr)
	case seen.LoadErr != nil:
		fix := fmt.Sprintf("mv %s %[1]s.bad && %s BUNDLE  # the one that this node was baked from", quote(seen.Path), r.command("install"))
		r.add(id, Error, fix, "%v, and it has no sound copy, so no baked image can be checked or restored", cmp.Or(seen.Flaw, seen.LoadErr))
	case seen.Baked != nil && seen.Flaw != nil:
		r.add(id, Warning, r.command("repair"), "%v, so its copy is used", seen.Flaw)
	}
}
