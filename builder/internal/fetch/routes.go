package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/download"
)

// routes maps each blob of a bundle to the place that it is read from. No other blob can be opened, even if the cache or a local
// source has it.
type routes map[digest.Digest]bundle.Blobs

func (r routes) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if from := r[blob.Digest]; from != nil {
		return from.Open(ctx, blob)
	}
	return nil, fmt.Errorf("blob %s: %w", blob.Digest, fs.ErrNotExist)
}

// routeMetadata gets the metadata of every image, and returns where each document is to be read.
func (p *Plan) routeMetadata(ctx context.Context) (routes, error) {
	var mu sync.Mutex
	blobs := routes{}
	err := eachSource(ctx, p.Sources, func(source *ResolvedSource) error {
		for _, image := range source.images {
			metadata, err := p.session.gatherMetadata(ctx, source, image)
			if err != nil {
				return err
			}
			mu.Lock()
			for _, desc := range metadata {
				blobs[desc.Digest] = source.origin.blobs()
			}
			mu.Unlock()
		}
		return nil
	})
	blobs.addExtras(p.extras)
	return blobs, err
}

// layerOrigins records where each layer comes from. A layer that a local source has is not downloaded.
type layerOrigins struct {
	local routes
	// saved lists the layers of each local source, with the diff IDs that its images expect.
	saved  map[*ResolvedSource][]bundle.Layer
	remote map[digest.Digest]download.Layer
}

// findLayers returns the origins of the layers that description does not leave out.
func (p *Plan) findLayers(ctx context.Context, description bundle.Description) (layerOrigins, error) {
	origins := layerOrigins{local: routes{}, saved: map[*ResolvedSource][]bundle.Layer{}, remote: map[digest.Digest]download.Layer{}}
	for _, source := range p.Sources {
		for _, image := range source.images {
			if err := origins.add(ctx, source, image, description); err != nil {
				return origins, fmt.Errorf("fetching %q: %w", source.entry.Source, err)
			}
		}
	}
	return origins, origins.addExtras(ctx, p.extras, description)
}

func (o layerOrigins) add(ctx context.Context, source *ResolvedSource, image bundle.Image, description bundle.Description) error {
	blobs := source.origin.blobs()
	for _, platform := range image.Platforms {
		resolved, err := bundle.ResolveRunnable(ctx, blobs, image.Target, platform)
		if err != nil {
			return err
		}
		for _, layer := range resolved.WithDiffIDs() {
			_, known := o.remote[layer.Digest]
			switch {
			case description.LeavesOut(layer.Digest):
			case source.Local():
				err := bundle.Probe(ctx, blobs, layer.Descriptor)
				if errors.Is(err, fs.ErrNotExist) {
					return source.lacks("a layer", platform, err)
				}
				if err != nil {
					return err
				}
				o.local[layer.Digest] = blobs
				o.saved[source] = append(o.saved[source], layer)
			case !known:
				o.remote[layer.Digest] = download.Layer{Descriptor: layer.Descriptor, From: source.origin.repository, Image: source.entry.Source}
			}
		}
	}
	return nil
}
