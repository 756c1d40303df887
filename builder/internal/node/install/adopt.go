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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/pausetar"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// nameToKeep returns what the config calls the sandbox image, if that very image can be adopted under that name.
// Otherwise it returns "", and the image gets the default name.
func (s *site) nameToKeep(ctx context.Context, want *receipt.Receipt) string {
	name := s.Node.SandboxImage()
	if !strings.ContainsAny(path.Base(name), ":@") {
		name = state.NameForCRI(name)
	}
	if s.Node.Kind.CheckPauseName(s.Root, name) != nil {
		return ""
	}
	if baked := s.previous.Pause(); baked != nil && s.previous.PauseName == name {
		return name
	}
	listed, err := s.Observe(ctx, state.Query{Snapshotter: s.Node.Snapshotter(), IdentifyAll: true})
	if err != nil {
		return "" // the bake meets that again, once it may mend the store
	}
	record, found := listed.LookUp(name)
	if !found {
		return ""
	}
	image, _, err := s.adopt(ctx, &receipt.Receipt{PauseName: name, Images: want.Images}, listed)
	if err != nil || image.ID() != record.ID {
		return ""
	}
	return name
}

// adopt returns the pause image that the node already has. It prefers the image in the store, whose discarded
// layers may come from an earlier bake's copy or from the archive. It also returns the blobs that this takes.
func (s *site) adopt(ctx context.Context, want *receipt.Receipt, listed *state.Observed) (receipt.Image, bundle.Blobs, error) {
	var blobs bundle.Blobs = s.local
	archive, archiveErr := pausetar.Open(ctx, s.Root, want.PauseName)
	if archiveErr == nil {
		s.atEnd(archive.Close)
		blobs = reconcile.FirstOf{archive.Blobs, blobs}
	}

	configured := s.Node.Config.SandboxImage.Value
	why := fmt.Sprintf("containerd has no %q", configured)
	for _, name := range []string{configured, want.PauseName} {
		if _, found := listed.LookUp(name); !found {
			continue
		}
		image, err := s.adoptRecord(ctx, want, listed, name, blobs)
		if err == nil {
			return image, blobs, nil
		}
		why = fmt.Sprintf("the layers of %q cannot be read (%v)", name, err)
	}

	baked := s.previous.Pause()
	switch {
	case baked != nil && slices.Contains(baked.Names, state.NameForCRI(want.PauseName)):
		return *baked, blobs, nil
	case archiveErr == nil:
		return archive.Image, blobs, nil
	case errors.Is(archiveErr, fs.ErrNotExist):
		return receipt.Image{}, nil, fmt.Errorf("no pause image to adopt: %s, and there is no %s: name one with --pause-image instead", why, distro.PauseArchive)
	}
	return receipt.Image{}, nil, fmt.Errorf("no pause image to adopt: %s, and %w", why, archiveErr)
}

// adoptRecord returns the entry for an image in the store, under all of its names that no other entry claims.
func (s *site) adoptRecord(ctx context.Context, want *receipt.Receipt, listed *state.Observed, name string, blobs bundle.Blobs) (receipt.Image, error) {
	record, _ := listed.LookUp(name)
	claimed := namesOf(want.Images)
	found := bundle.Image{Source: cmp.Or(record.Labels[state.SourceLabel], name), Target: record.Target}
	for _, other := range listed.NamesOf(record.ID) {
		isID := strings.HasPrefix(other, "sha256:")
		if !isID && !claimed[other] && listed.Records[other].Target.Digest == record.Target.Digest {
			found.Names = append(found.Names, other)
		}
	}
	image, err := pausetar.AsPause(ctx, reconcile.FirstOf(s.Blobs()), found, want.PauseName)
	if err != nil {
		return receipt.Image{}, err
	}
	for _, layer := range image.Layers {
		if err := bundle.CheckBlob(ctx, blobs, layer.Descriptor); err != nil {
			return receipt.Image{}, fmt.Errorf("containerd has no sound %s", layer.Digest)
		}
	}
	return image, nil
}

func namesOf(images []receipt.Image) map[string]bool {
	names := map[string]bool{}
	for _, image := range images {
		for _, name := range image.Names {
			names[name] = true
		}
	}
	return names
}
