package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/containerd/platforms"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
)

// Install puts the bundle in a file into the node's containerd, makes its pause image the sandbox image,
// proves that, and adds the guard. It needs root and no network.
//
// It replaces an earlier bake, and a second run changes nothing. If it fails before the proof is complete,
// the node's images and config are as they were. A running containerd is restarted only if its config changed.
func Install(ctx context.Context, file string, opts InstallOptions) (InstallResult, error) {
	return install(ctx, opts, func(ctx context.Context, scratch string) (*bundle.Bundle, func() error, error) {
		f, err := bundle.Open(ctx, file, bundle.OpenOptions{SpoolDir: scratch, SHA256: opts.SHA256})
		if err != nil {
			return nil, nil, err
		}
		return &f.Bundle, f.Close, nil
	})
}

// Bake is [Fetch] and [Install] in one go, with no file between them: layers are unpacked while they arrive.
// It leaves no cache unless fetch.CacheDir names one. Of the spec's platforms it takes this machine's,
// and if fetch has no Reporting it uses that of opts.
func Bake(ctx context.Context, fetch FetchOptions, opts InstallOptions) (InstallResult, error) {
	if opts.SHA256 != "" {
		return InstallResult{}, errors.New("a bake has no bundle file for SHA256 to check: use a lock, or Install")
	}
	if fetch.Logger == nil && fetch.Progress == nil {
		fetch.Reporting = opts.Reporting
	}
	own := slices.DeleteFunc(slices.Clone(fetch.Spec.Platforms), func(name string) bool {
		p, err := platforms.Parse(name)
		return err == nil && p.Architecture != runtime.GOARCH
	})
	if len(own) == 0 && len(fetch.Spec.Platforms) > 0 {
		return InstallResult{}, fmt.Errorf("the spec is for %s, and this node is linux/%s: add that platform, or fetch a bundle and install it on a node that fits",
			strings.Join(fetch.Spec.Platforms, " and "), runtime.GOARCH)
	}
	fetch.Spec.Platforms = own
	return install(ctx, opts, func(ctx context.Context, scratch string) (*bundle.Bundle, func() error, error) {
		fetch.CacheDir = cmp.Or(fetch.CacheDir, scratch)
		return openRemote(ctx, fetch)
	})
}

func install(ctx context.Context, opts InstallOptions, open func(context.Context, string) (*bundle.Bundle, func() error, error)) (InstallResult, error) {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err = cmp.Or(opts.Validate(), err); err != nil {
		return InstallResult{}, err
	}
	out, err := reconcile.Install(ctx, target, reconcile.Request{
		Open: open, Verify: verifyMode(opts.Verify), NoGuard: opts.NoGuard, Binary: opts.GuardBinary,
		DockershimSocket: opts.DockershimSocket, DryRun: opts.DryRun, Progress: opts.meter("installing"),
	})
	if err != nil {
		return InstallResult{}, err
	}
	return InstallResult{
		Flavor: Flavor(out.Node.Flavor), Containerd: out.Node.Release.String(), Snapshotter: out.Node.Snapshotter(),
		PauseName: out.Receipt.PauseName, Images: installedImages(out.Receipt.Images), Edits: fileEdits(out.Changes),
		Guard: out.Receipt.Guard, Changed: out.Changed, Restarted: out.Restarted, DryRun: opts.DryRun,
		Verified: verifyResult(out.Proof), Warnings: append([]string{}, out.Warnings...),
	}, nil
}

// Verify asks CRI whether the configured sandbox image is present and pinned, then starts a sandbox on the
// host's network, sees that its process stays alive, and removes it. The node need not have been baked.
// If containerd is not running, it is started privately and stopped again.
func Verify(ctx context.Context, opts VerifyOptions) (VerifyResult, error) {
	target, err := newTarget(opts.Node, opts.Reporting)
	if err = cmp.Or(opts.Mode.Validate(), err); err != nil {
		return VerifyResult{}, err
	}
	proof, err := reconcile.Verify(ctx, target, verifyMode(opts.Mode))
	return verifyResult(proof), err
}

func newTarget(n Node, r Reporting) (reconcile.Target, error) {
	if err := n.Flavor.Validate(); err != nil {
		return reconcile.Target{}, err
	}
	if os.Geteuid() != 0 {
		return reconcile.Target{}, errors.New("containerd's socket and store are root's: run this as root, as with sudo")
	}
	if n.Flavor == FlavorAuto {
		n.Flavor = ""
	}
	root, err := node.NewRoot(n.Root)
	return reconcile.Target{
		Options: node.Options{Root: root, Config: n.Config, Address: n.Address, Flavor: node.Flavor(n.Flavor)},
		Log:     r.logger(),
	}, err
}

func verifyMode(m VerifyMode) reconcile.Mode { return reconcile.Mode(cmp.Or(m, VerifyAuto)) }

func verifyResult(p reconcile.Proof) VerifyResult {
	return VerifyResult{
		Proved: cmp.Or(VerifyMode(p.Proved), VerifyNone), SandboxImage: p.SandboxImage, Pinned: p.Pinned,
		Unproved: append([]string{}, p.Unproved...),
	}
}

func installedImages(images []receipt.Image) []InstalledImage {
	list := []InstalledImage{}
	for _, i := range images {
		list = append(list, InstalledImage{
			Source: i.Source, Digest: i.Target().Digest.String(), ID: i.ID().String(), Names: i.Names,
			Pause: i.Pause, Pinned: i.Pin, Unpacked: i.Unpack, Size: i.Size(),
		})
	}
	return list
}

// fileEdits shows no lines of context: a config's other lines may hold a registry's password.
func fileEdits(changes []config.Change) []FileEdit {
	edits := []FileEdit{}
	for _, c := range changes {
		before := string(c.Before)
		diff, _ := udiff.ToUnified(c.File, c.File, before, udiff.Lines(before, string(c.After)), 0)
		edits = append(edits, FileEdit{File: c.File, Diff: diff})
	}
	return edits
}
