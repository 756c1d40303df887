//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Request says what to install, and how.
type Request struct {
	// Open returns the bundle and a function that ends its use. It may keep files in scratch until then.
	Open             func(ctx context.Context, scratch string) (*bundle.Bundle, func() error, error)
	Verify           Mode
	NoGuard          bool
	Binary           string
	DockershimSocket bool
	DryRun           bool
	Progress         func(done, total int64)
}

// Outcome is what an install did, or would do.
type Outcome struct {
	Node               *node.Node
	Receipt            *receipt.Receipt
	Changes            []config.Change
	Changed, Restarted bool
	Proof              Proof
	Warnings           []string
}

type install struct {
	session
	Request
	out       Outcome
	old, want *receipt.Receipt
	adopting  bool
	blobs     bundle.Blobs
	kept      receipt.Kept
	closers   []func() error
	// suspect are the blobs whose kept copy is worth hashing.
	suspect map[digest.Digest]bool
	// inUse are the pins that must stay for as long as the daemon has not read the new config.
	inUse []receipt.Pin
}

func (in *install) warnf(format string, args ...any) {
	in.out.Warnings = append(in.out.Warnings, fmt.Sprintf(format, args...))
	in.Log.Warn(in.out.Warnings[len(in.out.Warnings)-1])
}

// note takes the result of a step that reports whether it changed anything.
func (in *install) note(changed bool, err error) error {
	in.out.Changed = in.out.Changed || changed
	return err
}

// Install makes the node have a bundle's images and use its pause image.
//
// It stages blobs and snapshots under a lease, and then commits in an order that leaves a working node
// wherever it is killed: kept blobs, receipt, names, config. If it fails before the result is verified,
// it takes those back.
func Install(ctx context.Context, t Target, req Request) (out Outcome, err error) {
	in := &install{session: session{Target: t}, Request: req}
	defer func() {
		for _, closer := range slices.Backward(in.closers) {
			err = errors.Join(err, closer())
		}
		out = in.out
	}()
	if err := in.prepare(ctx); err != nil {
		return Outcome{}, err
	}
	if req.DryRun {
		return Outcome{}, in.preview(ctx)
	}
	return Outcome{}, in.run(ctx)
}

// prepare does all that can refuse without a daemon.
func (in *install) prepare(ctx context.Context) error {
	scratch, err := in.takeTurn(ctx)
	if err != nil {
		return err
	}
	if in.old, err = receipt.Load(in.Root); err != nil {
		return err
	}
	if in.kept, err = receipt.OpenKept(in.Root); err != nil {
		return err
	}
	node.AwaitServiceStart(ctx, in.Root)
	if in.node, err = node.Inspect(ctx, in.Options); err != nil {
		return err
	}
	b, done, err := in.Open(ctx, scratch)
	if err != nil {
		return err
	}
	in.blobs, in.closers = b.Blobs, append(in.closers, done)
	if err := in.node.CheckPauseName(b.PauseName); err != nil {
		return err
	}
	if err := in.planReceipt(ctx, b); err != nil {
		return err
	}
	in.out.Node, in.out.Receipt = in.node, in.want
	return in.planFiles()
}

// takeTurn takes the lock and returns a scratch folder. A dry run writes nothing on the node.
func (in *install) takeTurn(ctx context.Context) (string, error) {
	if in.DryRun {
		dir, err := os.MkdirTemp("", "prebake-")
		in.closers = append(in.closers, func() error { return os.RemoveAll(dir) })
		return dir, err
	}
	lock, err := in.lock(ctx)
	if err != nil {
		return "", err
	}
	dir, remove, err := lock.Scratch()
	in.closers = append(in.closers, func() error {
		remove()
		lock.Release()
		return in.sync()
	})
	return dir, err
}

func (in *install) planReceipt(ctx context.Context, b *bundle.Bundle) (err error) {
	if !slices.ContainsFunc(b.Platforms, func(p ocispec.Platform) bool { return p.OS == "linux" && p.Architecture == hostPlatform().Architecture }) {
		var held []string
		for _, p := range b.Platforms {
			held = append(held, platforms.Format(p))
		}
		return fmt.Errorf("the bundle is for %s, and this node is %s: fetch it again with --platform %[2]s", listed(held), platforms.Format(hostPlatform()))
	}
	in.want = &receipt.Receipt{Flavor: string(in.node.Flavor), PauseName: b.PauseName, DockershimSocket: in.DockershimSocket}
	if in.want.Config, err = node.Absolute(in.Root, in.Config); err != nil {
		return err
	}
	if in.want.Address, err = node.Absolute(in.Root, in.Address); err != nil {
		return err
	}
	for _, image := range b.Images {
		resolved, err := bundle.Resolve(ctx, b.Blobs, image.Target, hostPlatform())
		if err != nil {
			return fmt.Errorf("reading %q: %w", image.Source, err)
		}
		in.want.Images = append(in.want.Images, receipt.NewImage(image, resolved))
	}
	in.adopting = in.want.Pause() == nil
	return nil
}

func (in *install) planFiles() error {
	changes, err := in.node.PlanConfig(in.want.PauseName)
	if err != nil {
		return err
	}
	templates, err := in.node.PlanTemplates(in.want.PauseName, changes)
	if err != nil {
		return err
	}
	in.out.Changes = append(changes, templates...)
	if in.old != nil {
		in.want.Edits, in.want.Created = in.old.Edits, slices.Clone(in.old.Created)
	}
	for _, change := range in.out.Changes {
		in.want.Edits = config.Merge(in.want.Edits, change.Edits)
	}

	if in.want.Guard = !in.NoGuard && in.node.HasService(); !in.NoGuard && !in.want.Guard {
		in.warnf("the node has no containerd.service, so it gets no guard: run prebake repair after each start of containerd")
	}
	if in.Binary == "" && in.want.Guard {
		if in.Binary, err = in.node.FindBinary(); err != nil {
			return err
		}
	}
	if in.Binary != "" && !in.Root.Exists(node.Binary) {
		in.want.Created = appendNew(in.want.Created, node.Binary)
	}
	if in.node.Flavor != node.Generic && !in.Root.Exists(node.PauseTar) {
		in.want.Created = appendNew(in.want.Created, node.PauseTar)
	}
	for _, warning := range in.node.BootWarnings() {
		in.warnf("%s", warning)
	}
	return nil
}

// planImages returns the images that containerd does not have as wanted.
func (in *install) planImages(ctx context.Context, have *containerd.State) ([]difference, error) {
	if in.adopting {
		if err := in.adopt(ctx, have); err != nil {
			return nil, err
		}
	}
	in.planPins(ctx, have)
	in.suspect = map[digest.Digest]bool{}
	checkKept(ctx, in.kept, in.want.Guarded(), func(_ receipt.Image, blob ocispec.Descriptor, err error) {
		in.suspect[blob.Digest] = errors.Is(err, bundle.ErrCorrupt)
	})
	var todo []difference
	for _, image := range in.want.Images {
		d := compare(ctx, image, have, nil)
		for _, blob := range image.Blobs() { // a kept blob may be containerd's own file
			if !image.Pause && in.suspect[blob.Digest] && have.Has(blob) && receipt.CheckBlob(ctx, have.Blobs, blob) != nil {
				d.damagedBlobs = append(d.damagedBlobs, blob)
			}
		}
		if image.Pause {
			if err := d.findDamage(ctx, in.client, have, in.blobs); err != nil {
				return nil, err
			}
		}
		if d.repairable() || len(outdated(image, have)) > 0 {
			todo = append(todo, d)
		}
	}
	return todo, in.checkSpace(have)
}

// outdated returns the names whose record is not exactly ours. Unlike a repair, an install takes a name over.
func outdated(image receipt.Image, have *containerd.State) []string {
	return slices.DeleteFunc(slices.Clone(image.Names), func(name string) bool {
		r, ok := have.Records[name]
		return ok && r.Target.Digest == image.Target().Digest && r.Labels[containerd.SourceLabel] == image.Source && (r.Pinned() || !image.Pin)
	})
}

// preview is the dry run. It starts no daemon, as even that would write to the store.
func (in *install) preview(ctx context.Context) error {
	have, err := in.peek(ctx)
	in.closers = append(in.closers, in.disconnect)
	if err != nil {
		return err
	}
	todo, err := in.planImages(ctx, have)
	for _, d := range todo {
		in.infof("would import %s as %s", d.image.Source, listed(d.image.Names))
	}
	in.out.Proof = Proof{Proved: None, SandboxImage: in.want.PauseName}
	in.out.Changed = len(todo)+len(in.out.Changes)+len(in.want.Retiring) > 0 || in.old == nil ||
		in.old.Guard != in.want.Guard || in.old.DockershimSocket != in.want.DockershimSocket
	return err
}

// peek reads the store through the daemon if one runs, and else from its files.
func (s *session) peek(ctx context.Context) (*containerd.State, error) {
	if !s.node.Running {
		return containerd.ReadState(s.dataRoot(), s.node.Snapshotter())
	}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	return s.state(ctx)
}

// sync writes everything out, as a snapshot of the disk comes next.
func (in *install) sync() error {
	if in.node == nil {
		return nil
	}
	synced := map[uint64]bool{}
	for _, name := range []string{in.node.DataRoot, "/var/lib", "/etc", "/usr/local"} {
		dir, err := in.Root.Path(name)
		if err != nil || !in.Root.Exists(name) {
			continue
		}
		if d, err := diskOf(dir); err == nil && !synced[d.device] {
			synced[d.device] = true
			if err := rootfs.SyncFS(dir); err != nil {
				return fmt.Errorf("syncing %s: %w", name, err)
			}
		}
	}
	return nil
}
