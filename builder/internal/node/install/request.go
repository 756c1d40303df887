//go:build linux

package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/units"
)

// request is what a bake is asked to do, as far as that can be known without starting a daemon.
type request struct {
	Options
	source *OpenedBundle
	// blobs opens a blob from the bundle, or else from the node's own disk.
	blobs bundle.Blobs
	// next is the new receipt. It still lacks the pins and the edits, which depend on the state of the node.
	next receipt.Receipt
	// files lists what the bake writes outside prebake's own folder, apart from the config.
	files []state.File
	// runner is the program that the guard's units run, or "" if the node gets no guard.
	runner string
	room   room
}

// newRequest opens the bundle, and refuses a bake that cannot end well. It changes nothing on the node.
func newRequest(ctx context.Context, r *run, open Opener, opts Options) (*request, error) {
	if err := r.CheckPaths(); err != nil {
		return nil, err
	}
	guardFiles, runner, err := chooseGuard(r, opts)
	if err != nil {
		return nil, err
	}
	mayKeepPause := opts.addsTo(r.previous) && r.previous.Pause() != nil
	source, room, err := openSource(ctx, r, open, mayKeepPause)
	if err != nil {
		return nil, err
	}
	paths, err := r.Absolute()
	if err != nil {
		return nil, err
	}

	next := nextSettings(r.previous, opts, r.Node.Snapshotter())
	next.Flavor, next.Config, next.Address, next.Guard = r.Node.Kind.Name(), paths.Config, paths.Address, runner != ""
	held, err := chooseImages(ctx, r, source, opts, &next)
	if err != nil {
		return nil, err
	}
	next.Bakes = r.previous.BakeDigests()
	next.Bakes[cmp.Or(opts.group(), state.DefaultGroup)] = source.Digest().Encoded()
	maps.DeleteFunc(next.Bakes, func(group, _ string) bool { return !slices.Contains(next.Groups(), group) })
	blobs := host.FirstOf{source.Blobs, baseBlobs{Blobs: held, description: source.Description}}
	otherFiles, err := chooseFiles(ctx, r, source, &next, host.FirstOf{r.Kept(), blobs})
	if err != nil {
		return nil, err
	}
	files := slices.Concat(otherFiles, guardFiles)
	for _, file := range files {
		isShared := file.IsProgram || file.Path == next.ProgramPath() || file.Path == distro.PauseArchive
		if isShared && !r.Root.Exists(file.Path) && !slices.Contains(next.Created, file.Path) {
			next.Created = append(next.Created, file.Path)
		}
	}
	if err := checkConfigIsEditable(r, next.PauseName); err != nil {
		return nil, err
	}

	if r.previous == nil {
		warnOfUnclaimedBlobs(r, &next)
	}
	for _, warning := range slices.Concat(r.Node.Kind.Warnings(r.Root, r.Node.Config), lossesOf(r.previous, &next), droppedSettings(r.previous, &next, r.Node.Snapshotter())) {
		r.warn(warning)
	}
	return &request{Options: opts, source: source, blobs: blobs, next: next, files: files, runner: runner, room: room}, nil
}

// chooseGuard returns the guard's programs and units, and the program that the units run. A node that gets no guard
// still gets prebake itself where that is possible.
func chooseGuard(r *run, opts Options) (files []state.File, runner string, err error) {
	wanted := !opts.NoGuard
	if opts.addsTo(r.previous) {
		wanted = r.previous.Guard
	}
	if wanted && opts.NoGuard {
		r.warn("the guard stays, as it is the whole node's: only a bake of the default group removes it")
	}
	if wanted && !r.Node.HasService() {
		r.warn("the node has no containerd.service, so it gets no guard: run prebake repair after each start of containerd")
		wanted = false
	}

	program := units.Program{Root: r.Root, Source: opts.GuardBinary, Place: cmp.Or(opts.GuardPath, r.previous.ProgramPath()), Previous: r.previous}
	if wanted {
		if program.Source == "" {
			if program.Source, err = units.FindProgram(r.Root, program.Place); err != nil {
				return nil, "", err
			}
		}
		return program.Files()
	}
	if program.Source == "" {
		return nil, "", nil
	}
	file, err := program.File()
	switch {
	case err == nil:
		return []state.File{file}, "", nil
	case opts.GuardPath != "" && errors.Is(err, units.ErrOthersProgram):
		return nil, "", err
	}
	r.warnf("the node gets no prebake program: %v", err)
	return nil, "", nil
}

// chooseImages sets the images and the pause name of next. It returns the blobs that the node already has.
func chooseImages(ctx context.Context, r *run, source *OpenedBundle, opts Options, next *receipt.Receipt) (held bundle.Blobs, err error) {
	brought, err := imagesOf(ctx, source.Bundle, opts.group())
	if err != nil {
		return nil, err
	}
	next.PauseName = source.PauseName
	keepsPause := opts.addsTo(r.previous) && r.previous.Pause() != nil && !source.ChoosesPause()
	if keepsPause {
		next.PauseName = r.previous.PauseName
		if i := slices.IndexFunc(brought, func(image state.Image) bool { return image.Pause }); i >= 0 {
			r.Infof("a named group keeps the node's pause image, so the bundle's is left out: %s", brought[i].Source)
		}
	}
	next.Images = replaceGroup(r.previous, opts.group(), brought, keepsPause)

	held = r.LocalBlobs()
	if next.Pause() == nil {
		adopted, err := adopt(ctx, r, next, !source.ChoosesPause())
		if err != nil {
			return nil, errors.Join(r.Node.Kind.CheckPauseName(r.Root, next.PauseName), err)
		}
		next.Images, next.PauseName, held = slices.Insert(next.Images, 0, adopted.image), adopted.name, adopted.blobs
	}
	keepSigners(r.previous, next)
	if err := r.Node.Kind.CheckPauseName(r.Root, next.PauseName); err != nil {
		return nil, err
	}
	return held, checkImages(r.previous, next, opts)
}

// imagesOf resolves the images of a bundle that are for this node's platform.
func imagesOf(ctx context.Context, b *bundle.Bundle, group string) ([]state.Image, error) {
	platform := state.HostPlatform()
	fits := func(p ocispec.Platform) bool { return p.OS == platform.OS && p.Architecture == platform.Architecture }
	if !slices.ContainsFunc(b.Platforms, fits) {
		return nil, fmt.Errorf("the bundle is for %s, and this node is %s: fetch it again with --platform %[2]s",
			reconcile.Listed(bundle.PlatformNames(b.Platforms)), platforms.Format(platform))
	}
	var images []state.Image
	for _, entry := range b.Images {
		if !entry.IsFor(platform) {
			continue
		}
		resolved, err := bundle.ResolveRunnable(ctx, b.Blobs, entry.Target, platform)
		if err != nil {
			return nil, fmt.Errorf("reading %q: %w", entry.Source, err)
		}
		image := state.NewImage(entry, resolved)
		if !image.Pause {
			image.Group = group
		}
		images = append(images, image)
	}
	return images, nil
}

// chooseFiles returns the pause archive of an EKS node and the dockershim link, where the node needs them.
func chooseFiles(ctx context.Context, r *run, source *OpenedBundle, next *receipt.Receipt, blobs bundle.Blobs) (files []state.File, err error) {
	if next.DockershimSocket {
		if files, err = r.Node.DockershimFiles(); err != nil {
			return nil, err
		}
	}
	if r.Node.Kind.Archive() != distro.NoArchive {
		pause := *next.Pause()
		isPause := func(entry bundle.Image) bool { return entry.Pause && entry.Target.Digest == pause.Target().Digest }
		content := pausetar.Content(ctx, r.Root, state.NameForCRI(next.PauseName), pause, slices.ContainsFunc(source.Images, isPause), blobs)
		if content != nil { // only root reads the archive, and the image may be private
			files = append(files, state.File{Path: distro.PauseArchive, Mode: 0o600, Content: content})
		}
	}
	for _, file := range files {
		path, _ := r.Root.Path(file.Path) // CheckWritable reports a path that cannot be resolved
		if file.Content != nil && !file.Content.IsAt(path) {
			err = errors.Join(err, r.Root.CheckWritable(file.Path))
		}
	}
	return files, err
}

func checkConfigIsEditable(r *run, pauseName string) error {
	changes, err := r.Node.PlanConfig(pauseName)
	for _, change := range changes {
		err = cmp.Or(err, distro.CheckEditable(r.Root, change.File), r.Root.CheckWritable(change.File))
	}
	return err
}

func warnOfUnclaimedBlobs(r *run, next *receipt.Receipt) {
	unclaimed, needed := r.Kept().Blobs(), state.BlobsOf(next.Guarded())
	maps.DeleteFunc(unclaimed, func(blob digest.Digest, _ bool) bool { return needed[blob] })
	if len(unclaimed) > 0 {
		r.warnf("%s has %d kept blobs of a bake whose receipt is gone: they stay until the next bake, which should be of that bundle if its images are still wanted", receipt.Dir, len(unclaimed))
	}
}
