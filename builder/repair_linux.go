package builder

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
)

// Diagnose says why a node, baked or not, cannot or soon will not start a pod. It changes nothing, and works
// with containerd up or down. An unhealthy node is a result, not an error.
func Diagnose(ctx context.Context, opts DiagnoseOptions) (Diagnosis, error) {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err != nil {
		return Diagnosis{}, err
	}
	found, err := reconcile.Diagnose(ctx, target)
	if err != nil {
		return Diagnosis{}, err
	}
	d := Diagnosis{Healthy: true, Baked: found.Receipt != nil, Repairs: found.Notes.Repairs, LastRepair: found.Notes.LastRepair, Findings: []Finding{}}
	if n := found.Node; n != nil {
		d.Flavor, d.Containerd, d.Running = Flavor(n.Flavor), n.Release.String(), n.Running
		d.SandboxImage, d.Snapshotter = n.Config.SandboxImage.Value, n.Snapshotter()
	}
	for _, f := range found.Findings {
		severity := SeverityWarning
		if f.Fatal {
			severity, d.Healthy = SeverityError, false
		}
		d.Findings = append(d.Findings, Finding{ID: f.ID, Severity: severity, Evidence: f.Evidence, Fix: f.Fix})
	}
	return d, nil
}

// Repair restores the pinned images of a bake from the node's own disk. On an EKS node that was never baked,
// it restores the pause image from /etc/eks/pause.tar. It never starts or restarts containerd, never writes
// its config, and never moves back a name that now leads to another image.
//
// An image that cannot be restored does not hold up the others: the result lists it, and the error names it.
func Repair(ctx context.Context, opts RepairOptions) (RepairResult, error) {
	result := RepairResult{Repairs: []ImageRepair{}}
	target, err := newTarget(opts.Node, opts.Reporting)
	if err != nil {
		return result, err
	}
	repairs, err := reconcile.Repair(ctx, target, opts.StartHook)
	for _, r := range repairs {
		repair := ImageRepair{Image: r.Image, Found: r.What, Restored: r.Err == nil}
		if r.Err != nil {
			repair.Error = r.Err.Error()
			err = errors.Join(err, fmt.Errorf("restoring %q: %w", r.Image, r.Err))
		}
		result.Repairs = append(result.Repairs, repair)
	}
	return result, err
}

// Watch is [Repair] after every change that containerd reports, until ctx ends; it then returns nil.
// It outlasts restarts of containerd, backs off from an image that keeps being deleted, and leaves
// a nearly full disk to the pause image alone.
func Watch(ctx context.Context, opts WatchOptions) error {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err != nil {
		return err
	}
	if opts.Root != "" {
		return errors.New("a tree that is not booted has no events to follow: leave out --root or --watch")
	}
	return reconcile.Watch(ctx, target)
}

// Forget stops guarding and pinning images, and frees their kept copy. They stay in containerd until
// kubelet collects them. Any one of an image's names releases all of them.
func Forget(ctx context.Context, images []string, opts ForgetOptions) (ForgetResult, error) {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err != nil {
		return ForgetResult{}, err
	}
	forgotten, err := reconcile.Forget(ctx, target, images)
	for i := range forgotten {
		forgotten[i].Pin = false
	}
	return ForgetResult{Images: installedImages(forgotten)}, err
}

// Uninstall removes the guard, our pins and the kept copy, and reverts those config keys that still hold
// our value. The images stay. Unless forced, it refuses to go back to a sandbox image that is absent.
func Uninstall(ctx context.Context, opts UninstallOptions) (UninstallResult, error) {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err != nil {
		return UninstallResult{}, err
	}
	out, err := reconcile.Uninstall(ctx, target, opts.Force)
	if err != nil {
		return UninstallResult{}, err
	}
	result := UninstallResult{Changed: out.Baked, Edits: fileEdits(out.Changes), Restarted: out.Restarted, Left: []string{}}
	for _, edit := range out.Left {
		result.Left = append(result.Left, edit.String())
	}
	return result, nil
}
