package bundle

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Variant is an image as one platform sees it.
type Variant struct {
	Platform ocispec.Platform
	Resolved
}

// Variants returns an image for each platform whose layers the bundle has.
func (b *Bundle) Variants(ctx context.Context, image Image) ([]Variant, error) {
	var variants []Variant
	for _, platform := range b.PlatformsOf(image) {
		resolved, err := Resolve(ctx, b.Blobs, image.Target, platform)
		if err != nil {
			return nil, err
		}
		variants = append(variants, Variant{platform, resolved})
	}
	if !image.Whole {
		return variants, nil
	}
	offered, err := Offered(ctx, b.Blobs, image.Target)
	if err != nil {
		return nil, err
	}
	// A whole index may have more platforms than the bundle, whose platforms are limited to those of the pause image.
	for _, platform := range offered {
		resolved, err := Resolve(ctx, b.Blobs, image.Target, platform)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(variants, func(v Variant) bool { return v.Manifest.Digest == resolved.Manifest.Digest }) {
			variants = append(variants, Variant{platform, resolved})
		}
	}
	return variants, nil
}

// Offered returns the Linux platforms that target has an image for, sorted.
func Offered(ctx context.Context, blobs Blobs, target ocispec.Descriptor) ([]ocispec.Platform, error) {
	metadata, err := Metadata(ctx, blobs, target)
	if err != nil {
		return nil, err
	}
	// An index may list one manifest for several platforms, but metadata has that manifest only once.
	held := map[digest.Digest]bool{}
	entries := []ocispec.Descriptor{target}
	for _, desc := range metadata {
		held[desc.Digest] = true
		if !IsIndex(desc.MediaType) {
			continue
		}
		listed, err := Children(ctx, blobs, desc)
		if err != nil {
			return nil, err
		}
		entries = append(entries, listed...)
	}
	var offered []ocispec.Platform
	for _, desc := range entries {
		if !IsManifest(desc.MediaType) || !held[desc.Digest] {
			continue
		}
		if platform, ok := PlatformOf(ctx, blobs, desc); ok && platform.OS == "linux" {
			offered = append(offered, platform)
		}
	}
	return sortedPlatforms(offered), ctx.Err()
}
