//go:build linux

package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// group returns this bake's group as a receipt's entries have it.
func (o Options) group() string {
	if o.Group == receipt.DefaultGroup {
		return ""
	}
	return o.Group
}

// addsToBake reports whether this is a named group's bake on a baked node, which leaves the node's settings as they are.
func (s *site) addsToBake() bool {
	return s.group() != "" && s.previous != nil
}

func (s *site) mayKeepPause() bool {
	return s.addsToBake() && s.previous.Pause() != nil
}

// planGuard returns the program to copy, if any, and whether the node gets a guard.
// It refuses what could not be written or run.
func (s *site) planGuard() (program *guard.Program, guarded bool, err error) {
	asked := !s.NoGuard
	if s.addsToBake() {
		asked = s.previous.Guard
	}
	if asked && s.NoGuard {
		s.warnf("the guard stays, as it is the whole node's: only a bake of the default group removes it")
	}
	if !asked {
		return s.planSpareProgram(), false, nil
	}
	if !s.Node.HasService() {
		s.warnf("the node has no containerd.service, so it gets no guard: run prebake repair after each start of containerd")
		return s.planSpareProgram(), false, nil
	}

	if err := guard.CheckUnits(s.Root); err != nil {
		return nil, false, err
	}
	program = &guard.Program{Root: s.Root, Source: s.GuardBinary, Place: s.programPlace()}
	if program.Source == "" {
		program.Source, err = guard.FindProgram(s.Root, program.Place)
		if err != nil {
			return nil, false, err
		}
	}
	program, err = program.ForUnits()
	return program, true, err
}

// planSpareProgram returns the program for a node with no guard, where it is only a convenience.
func (s *site) planSpareProgram() *guard.Program {
	if s.GuardBinary == "" {
		return nil
	}
	program := &guard.Program{Root: s.Root, Source: s.GuardBinary, Place: s.programPlace()}
	if err := program.Check(); err != nil {
		s.warnf("the node gets no prebake program: %v", err)
		return nil
	}
	return program
}

// planReceipt returns the receipt as far as it can be known without the store. It has no pause image if that is to be adopted.
func (s *site) planReceipt(ctx context.Context, source *Source, program *guard.Program, guarded bool) (*receipt.Receipt, error) {
	want, err := s.planSettings(program)
	if err != nil {
		return nil, err
	}
	want.Guard = guarded
	brought, err := entriesOf(ctx, source.Bundle, s.group())
	if err != nil {
		return nil, err
	}
	keepPause := s.mayKeepPause() && !source.NamesPause
	want.Images = replaceGroup(s.previous, s.group(), brought, keepPause)
	want.PauseName = source.PauseName
	if keepPause {
		want.PauseName = s.previous.PauseName
		s.sayPauseIsLeftOut(brought)
	} else if want.Pause() == nil && !source.NamesPause {
		want.PauseName = cmp.Or(s.nameToKeep(ctx, want), want.PauseName)
	}
	if err := s.Node.Kind.CheckPauseName(s.Root, want.PauseName); err != nil {
		return nil, err
	}
	return want, want.CheckNames()
}

func (s *site) sayPauseIsLeftOut(brought []receipt.Image) {
	for _, entry := range brought {
		if entry.Pause {
			s.Infof("a named group keeps the node's pause image, so the bundle's is left out: %s", entry.Source)
		}
	}
}

// planSettings returns a receipt with what is said of the node itself.
func (s *site) planSettings(program *guard.Program) (*receipt.Receipt, error) {
	paths, err := s.Absolute()
	if err != nil {
		return nil, err
	}
	want := &receipt.Receipt{
		Flavor:           s.Node.Kind.Name(),
		Platform:         "linux/" + state.HostPlatform().Architecture,
		Config:           paths.Config,
		Address:          paths.Address,
		Snapshotters:     slices.Clone(s.Snapshotters),
		Program:          s.GuardPath,
		DockershimSocket: s.DockershimSocket,
	}
	if s.previous != nil {
		want.Program = cmp.Or(s.GuardPath, s.previous.Program)
		want.Created = slices.Clone(s.previous.Created)
	}
	if s.addsToBake() {
		want.Snapshotters = append(want.Snapshotters, s.previous.Snapshotters...)
		if len(s.previous.Snapshotters) == 0 && len(s.Snapshotters) > 0 { // the other groups were baked for the node's own
			want.Snapshotters = append(want.Snapshotters, s.Node.Snapshotter())
		}
		want.DockershimSocket = s.DockershimSocket || s.previous.DockershimSocket
	}
	slices.Sort(want.Snapshotters)
	want.Snapshotters = slices.Compact(want.Snapshotters)

	willCreate := func(file string) {
		if !s.Root.Exists(file) && !slices.Contains(want.Created, file) {
			want.Created = append(want.Created, file)
		}
	}
	if program != nil {
		for _, place := range program.Places() {
			willCreate(place)
		}
	}
	if s.Node.Kind.Archive() != distro.NoArchive {
		willCreate(distro.PauseArchive)
	}
	return want, nil
}

// entriesOf resolves those of a bundle's images that are for this node.
func entriesOf(ctx context.Context, b *bundle.Bundle, group string) ([]receipt.Image, error) {
	host := state.HostPlatform()
	fits := func(p ocispec.Platform) bool { return p.OS == host.OS && p.Architecture == host.Architecture }
	if !slices.ContainsFunc(b.Platforms, fits) {
		return nil, fmt.Errorf("the bundle is for %s, and this node is %s: fetch it again with --platform %[2]s",
			reconcile.Listed(bundle.PlatformNames(b.Platforms)), platforms.Format(host))
	}
	var entries []receipt.Image
	for _, image := range b.Images {
		if !image.IsFor(host) {
			continue
		}
		resolved, err := bundle.ResolveRunnable(ctx, b.Blobs, image.Target, host)
		if err != nil {
			return nil, fmt.Errorf("reading %q: %w", image.Source, err)
		}
		entry := receipt.NewImage(image, resolved)
		if !entry.Pause {
			entry.Group = group
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// replaceGroup returns a receipt's entries with those of one group replaced: pause first, then group by group.
// The pause image is replaced too, unless keepPause. previous may be nil.
func replaceGroup(previous *receipt.Receipt, group string, brought []receipt.Image, keepPause bool) []receipt.Image {
	var entries []receipt.Image
	for _, entry := range brought {
		if !entry.Pause || !keepPause {
			entries = append(entries, entry)
		}
	}
	if previous == nil {
		return entries
	}
	for _, entry := range previous.Images {
		stays := entry.Group != group
		if entry.Pause {
			stays = keepPause
		}
		if stays {
			entries = append(entries, entry)
		}
	}
	rank := func(entry receipt.Image) string {
		if entry.Pause {
			return ""
		}
		return "/" + entry.Group
	}
	slices.SortStableFunc(entries, func(a, b receipt.Image) int { return strings.Compare(rank(a), rank(b)) })
	return entries
}

// planConfig returns the changes to the config as it was last read, and notes their edits in want.
func (s *site) planConfig(want *receipt.Receipt) ([]config.Change, error) {
	changes, err := s.Node.PlanConfig(want.PauseName)
	if err != nil {
		return nil, err
	}
	want.Edits = nil
	if s.previous != nil {
		want.Edits = s.previous.Edits
	}
	for _, change := range changes {
		want.Edits = config.Merge(want.Edits, change.Edits)
	}
	return s.Node.PlanAdditions(changes)
}

// checkFiles refuses a node on which one of the files that a bake ends with could not be written.
func (s *site) checkFiles(want *receipt.Receipt, changes []config.Change) error {
	var files []string
	for _, change := range changes {
		if err := distro.CheckEditable(s.Root, change.File); err != nil {
			return err
		}
		files = append(files, change.File)
	}
	if s.Node.Kind.Archive() != distro.NoArchive && want.Pause() != nil {
		files = append(files, distro.PauseArchive)
	}
	if want.DockershimSocket && !s.Root.Exists(node.DockershimRule) {
		files = append(files, node.DockershimRule)
	}
	for _, file := range files {
		if err := s.Root.CheckWritable(file); err != nil {
			return err
		}
	}
	for _, warning := range s.Node.Kind.Warnings(s.Root, s.Node.Config) {
		s.warnf("%s", warning)
	}
	return nil
}
