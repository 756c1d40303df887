package fetch

import (
	"context"
	"fmt"
	"io"
	"io/fs"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
)

// routes holds exactly the blobs of a bundle, whatever else the cache or a local source has.
type routes map[digest.Digest]bundle.Blobs

func (r routes) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if from := r[blob.Digest]; from != nil {
		return from.Open(ctx, blob)
	}
	return nil, fmt.Errorf("blob %s: %w", blob.Digest, fs.ErrNotExist)
}

// Start returns the bundle, whose layers then download in the order of its file. The caller must close the download.
func (p *Plan) Start(ctx context.Context, client *registry.Client, opts registry.DownloadOptions) (*bundle.Bundle, *registry.Download, error) {
	blobs := routes{}
	remote := map[digest.Digest]registry.Layer{}
	for _, s := range p.Sources {
		for _, image := range s.images {
			if err := p.route(ctx, s, image.Target, blobs, remote); err != nil {
				return nil, nil, fmt.Errorf("fetching %q: %w", s.wish.Source, err)
			}
		}
	}
	b := &bundle.Bundle{Description: p.Description, Blobs: blobs}
	_, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, nil, err
	}
	var queue []registry.Layer
	for _, layer := range layers {
		if blobs[layer.Digest] == nil {
			queue = append(queue, remote[layer.Digest])
		}
	}
	download := client.Download(ctx, queue, opts)
	for _, layer := range queue {
		blobs[layer.Digest] = download
	}
	return b, download, nil
}

// route notes where each blob of an image is to be had. A layer that a local source has is not downloaded.
func (p *Plan) route(ctx context.Context, s *Source, target ocispec.Descriptor, blobs routes, remote map[digest.Digest]registry.Layer) error {
	metadata, err := bundle.Metadata(ctx, s.blobs(), target)
	if err != nil {
		return err
	}
	for _, desc := range metadata {
		blobs[desc.Digest] = s.blobs()
	}
	for _, platform := range p.Description.Platforms {
		r, err := bundle.Resolve(ctx, s.blobs(), target, platform)
		if err != nil {
			return err
		}
		for _, layer := range r.Layers {
			if s.Local() {
				there, err := s.blobs().Open(ctx, layer)
				if err != nil {
					return fmt.Errorf("it lacks a layer of %s/%s: %w", platform.OS, platform.Architecture, err)
				}
				_ = there.Close()
				blobs[layer.Digest] = s.blobs()
			} else if _, known := remote[layer.Digest]; !known {
				remote[layer.Digest] = registry.Layer{Descriptor: layer, From: s.repo, Image: s.wish.Source}
			}
		}
	}
	return nil
}
