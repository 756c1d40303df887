//go:build linux

package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// adoption is a pause image that the node already has.
type adoption struct {
	image state.Image
	// name is what the config will call the image.
	name string
	// blobs has the image's blobs, and all others that the node holds.
	blobs bundle.Blobs
}

// adopt finds the node's own pause image, for a bundle that brings none. With mayKeepName, the image keeps the name
// that the config has for it where that is possible. Otherwise it gets the pause name of next.
func adopt(ctx context.Context, r *run, next *receipt.Receipt, mayKeepName bool) (adoption, error) {
	listed, listErr := r.List(ctx)
	if listErr != nil { // the bake will try to recover the store, and the kept copy or the archive may have the image
		listed = state.NewObserved(r.Node.Snapshotter())
	}
	claimed := state.NamesOf(next.Images)

	name := r.Node.SandboxImage()
	if !strings.ContainsAny(path.Base(name), ":@") {
		name = state.NameForCRI(name)
	}
	record, isListed := listed.LookUp(name)
	wasBaked := r.previous.Pause() != nil && r.previous.PauseName == name
	if mayKeepName && (isListed || wasBaked) && r.Node.Kind.CheckPauseName(r.Root, name) == nil {
		if found, err := findPause(ctx, r, listed, name, claimed); err == nil && (wasBaked || found.image.ID() == record.ID) {
			return found, nil
		}
	}
	found, err := findPause(ctx, r, listed, next.PauseName, claimed)
	if err != nil {
		return adoption{}, errors.Join(err, listErr)
	}
	return found, nil
}

// findPause prefers the image in containerd's store, then that of the previous bake, and then that of the archive.
// If containerd has discarded the layers of its image, they may come from the kept copy or from the archive.
func findPause(ctx context.Context, r *run, listed *state.Observed, pauseName string, claimed map[string]bool) (adoption, error) {
	found := adoption{name: pauseName, blobs: r.LocalBlobs()}
	archive, archiveErr := pausetar.Open(ctx, r.Root, pauseName)
	if archiveErr == nil {
		r.atEnd(archive.Close)
		found.blobs = host.FirstOf{archive.Blobs, found.blobs}
	}

	configured := r.Node.Config.SandboxImage.Value
	why := fmt.Sprintf("containerd has no %q", configured)
	for _, name := range []string{configured, pauseName} {
		record, isListed := listed.LookUp(name)
		if !isListed {
			continue
		}
		// The image keeps all of its names that no other image of the bake claims.
		entry := bundle.Image{Source: cmp.Or(record.Labels[state.SourceLabel], name), Target: record.Target}
		entry.Names = slices.DeleteFunc(listed.NamesOf(record.ID), func(other string) bool {
			return other == record.ID.String() || claimed[other] || listed.Records[other].Target.Digest != record.Target.Digest
		})
		image, err := pausetar.AsPause(ctx, r.StoreBlobs(), entry, pauseName)
		for _, layer := range image.LayerBlobs() {
			if err == nil && bundle.CheckBlob(ctx, found.blobs, layer) != nil {
				err = fmt.Errorf("containerd has no sound %s", layer.Digest)
			}
		}
		if err == nil {
			found.image = image
			return found, nil
		}
		why = fmt.Sprintf("the layers of %q cannot be read (%v)", name, err)
	}

	switch baked := r.previous.Pause(); {
	case baked != nil && slices.Contains(baked.Names, state.NameForCRI(pauseName)):
		found.image = *baked
	case archiveErr == nil:
		found.image = archive.Image
	case errors.Is(archiveErr, fs.ErrNotExist):
		return adoption{}, fmt.Errorf("no pause image to adopt: %s, and there is no %s: name one with --pause-image instead", why, distro.PauseArchive)
	default:
		return adoption{}, fmt.Errorf("no pause image to adopt: %s, and %w", why, archiveErr)
	}
	return found, nil
}
