//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

// Outcome is what an install did, or would do.
type Outcome struct {
	Node    *node.Node
	Receipt *receipt.Receipt
	// Images are those of this bake's group, and the pause image.
	Images             []receipt.Image
	Released           []Released
	Changes            []config.Change
	Changed, Restarted bool
	Proof              verify.Proof
	Warnings           []string
}

// Install makes the node have a bundle's images and use its pause image.
//
// It stages blobs and snapshots under a lease, and then commits in an order that leaves a working node
// wherever it is killed: kept blobs, receipt, names, config. If it fails before the result is verified,
// it takes those back.
func Install(ctx context.Context, t node.Target, open Opener, opts Options) (Outcome, error) {
	s, err := openSite(ctx, t, opts)
	if err != nil {
		return Outcome{}, err
	}
	out, err := s.install(ctx, open)
	err = errors.Join(err, s.close(ctx))
	if containerd.IsDiskFull(err) {
		err = failure.DiskFull.Mark(fmt.Errorf("%w\nthe disk is full: enlarge the volume, or bake fewer images", err))
	}
	return out, err
}

func (s *site) install(ctx context.Context, open Opener) (Outcome, error) {
	// First comes all that can refuse without a daemon.
	if other := s.WillReadOtherConfig(); other != "" {
		return Outcome{}, fmt.Errorf("containerd runs on %s, but %s now names %s, which it will read from its next start: restart containerd, then run this again",
			s.Node.Config.Path, node.Service, other)
	}
	if other := s.ServiceConfig(); other != "" && !s.Root.Exists(s.Node.Config.Path) {
		return Outcome{}, fmt.Errorf("the node's %s does not exist, and %s reads %s: name that with --config, or leave the flag out",
			s.Node.Config.Path, node.Service, other)
	}
	program, guarded, err := s.planGuard()
	if err != nil {
		return Outcome{}, err
	}
	source, room, err := s.openSource(ctx, open)
	if err != nil {
		return Outcome{}, err
	}
	want, err := s.planReceipt(ctx, source, program, guarded)
	if err != nil {
		return Outcome{}, err
	}
	changes, err := s.planConfig(want)
	if err != nil {
		return Outcome{}, err
	}
	if err := s.checkFiles(want, changes); err != nil {
		return Outcome{}, err
	}

	s.AlsoUses = want.Snapshotters
	if !s.DryRun {
		if err := s.connect(ctx); err != nil {
			return Outcome{}, err
		}
	}
	if err := s.reachSnapshotters(ctx); err != nil {
		return Outcome{}, err
	}
	b, err := s.newBake(ctx, source, want)
	if err != nil {
		return Outcome{}, err
	}
	work, err := b.plan(ctx)
	if err != nil {
		return Outcome{}, err
	}
	if err := b.checkRoom(work.plans, room); err != nil {
		return Outcome{}, err
	}
	if s.DryRun {
		return b.preview(ctx, work, changes)
	}
	return b.apply(ctx, work, program)
}

// result is what a commit leaves for the steps after it.
type result struct {
	changes []config.Change
	proof   verify.Proof
	// unloaded, if set, says why the daemon is not using the new config.
	unloaded string
}

func (b *bake) outcome(r result) Outcome {
	return Outcome{
		Node:      b.Node,
		Receipt:   b.want,
		Images:    b.own,
		Released:  b.released,
		Changes:   r.changes,
		Changed:   b.changed,
		Restarted: b.restarted,
		Proof:     r.proof,
		Warnings:  b.warnings,
	}
}
