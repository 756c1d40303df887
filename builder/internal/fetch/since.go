package fetch

import (
	"context"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/trust"
)

// Since describes the layers that the receiver of a delta already has.
type Since struct {
	Base   bundle.Base
	Layers map[digest.Digest]bool
	// OnNodes maps each architecture of the base to the layers that a node of that architecture received.
	OnNodes map[string]map[digest.Digest]bool
}

// delta returns the layers to leave out. It returns nil if there are none, so that the bundle is a whole bundle that every release
// can read.
func (s *Since) delta(ctx context.Context, b *bundle.Bundle, layers []ocispec.Descriptor) (*bundle.Delta, error) {
	if s == nil {
		return nil, nil
	}
	newToSomeNodes := map[digest.Digest]bool{}
	for _, image := range b.Images {
		for _, platform := range b.PlatformsOf(image) {
			got, known := s.OnNodes[platform.Architecture]
			resolved, err := bundle.Resolve(ctx, b.Blobs, image.Target, platform)
			if err != nil {
				return nil, err
			}
			for _, layer := range resolved.Layers {
				if known && !got[layer.Digest] {
					newToSomeNodes[layer.Digest] = true
				}
			}
		}
	}
	// A node keeps no signatures, so a delta must carry them for the node to verify it.
	signatures, err := trust.NeededLayers(ctx, b)
	if err != nil {
		return nil, err
	}
	var leftOut []digest.Digest
	for _, layer := range layers {
		if s.Layers[layer.Digest] && !newToSomeNodes[layer.Digest] && !signatures[layer.Digest] {
			leftOut = append(leftOut, layer.Digest)
		}
	}
	return bundle.NewDelta(s.Base, leftOut), nil
}

func (r *Run) announceDelta(since *Since) {
	logger := r.plan.session.Logger
	if r.Bundle.Delta != nil {
		logger.Info(fmt.Sprintf("leaving out the layers that %q has: %d", since.Base.File, len(r.Bundle.Delta.Layers)))
		return
	}
	whole := fmt.Sprintf("%q has none of the layers, so this is a whole bundle", since.Base.File)
	isInBase := func(platform ocispec.Platform) bool { return since.OnNodes[platform.Architecture] != nil }
	if slices.ContainsFunc(r.Bundle.Platforms, isInBase) {
		logger.Info(whole)
		return
	}
	logger.Warn(whole + ": is it for the same platform?")
}
