//go:build linux

package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/space"
)

// snapshotters returns the node's own, and then the others that this bake unpacks into.
func (s *site) snapshotters() []string {
	own := s.Node.Snapshotter()
	others := slices.DeleteFunc(slices.Clone(s.AlsoUses), func(name string) bool { return name == own })
	return append([]string{own}, others...)
}

// lacksSOCI reports whether this bake unpacks into a SOCI that the running containerd cannot use.
func (s *site) lacksSOCI(ctx context.Context) bool {
	if !s.Node.Running || !slices.Contains(s.snapshotters()[1:], distro.SOCI) {
		return false
	}
	return s.Connect(ctx) == nil && s.Store.CheckSnapshotter(ctx, distro.SOCI) != nil
}

// reachSnapshotters gets the site a daemon that has SOCI, if it needs one. containerd loads a proxy plugin only at
// its start, so a service that lacks it makes way for a private daemon, unless pods run.
func (s *site) reachSnapshotters(ctx context.Context) error {
	if !s.lacksSOCI(ctx) {
		return nil
	}
	if err := s.whyNotBorrow(ctx); err != nil {
		if slices.Contains(s.Snapshotters, distro.SOCI) {
			return err
		}
		// Only an earlier bake asked for it, and this node has booted without.
		s.AlsoUses = slices.DeleteFunc(slices.Clone(s.AlsoUses), func(name string) bool { return name == distro.SOCI })
		s.warnf("nothing is unpacked into %s, which is left to the guard of a node that switches to it: %v", distro.SOCI, err)
		return nil
	}
	if s.DryRun {
		return nil
	}
	s.Infof("stopping containerd for the time of the bake, as it runs without the snapshotter %s", distro.SOCI)
	s.restarted = true
	return s.Borrow(ctx)
}

func (s *site) whyNotBorrow(ctx context.Context) error {
	if err := s.Node.CheckSOCI(ctx); err != nil {
		return err
	}
	runsPods, err := s.CRI.RunsPods(ctx)
	switch {
	case err != nil:
	case runsPods:
		err = errors.New("pods are running on it")
	case !s.Node.Managed(ctx):
		err = errors.New("it runs outside systemd")
	default:
		return nil
	}
	return fmt.Errorf("containerd runs without the snapshotter %q, and cannot be stopped for the bake, as %w: stop it, then run this again", distro.SOCI, err)
}

// warnOfSwitch says what it costs if the boot turns on a snapshotter that this bake leaves empty.
func (b *bake) warnOfSwitch(sizes receipt.Sizes) {
	snapshotter, setting := b.Node.Kind.MaySwitchTo()
	isChosen := len(b.want.Snapshotters) > 0 || snapshotter == b.Node.Snapshotter()
	applications := slices.DeleteFunc(b.want.Merged(), func(image receipt.Image) bool { return image.Pause })
	if snapshotter == "" || isChosen || len(applications) == 0 {
		return
	}
	for i := range applications {
		applications[i].Unpack = true
	}
	usage := space.Whole(applications, sizes)
	unpacker := "the guard"
	if !b.want.Guard {
		unpacker = "prebake repair"
	}
	b.warnf("a node with %s must unpack these images again, which takes about %s more of its disk, and their pods go to the registry until %s has done that: for such nodes pass --snapshotter %s",
		setting, space.Text(usage.Likely-usage.Blobs), unpacker, snapshotter)
}
