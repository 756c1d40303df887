package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// ErrPlatform marks an image that has nothing for the platform that was asked for.
var ErrPlatform = failure.NotFound.Mark(errors.New("no image for platform"))

// Resolved is an image as one platform sees it.
type Resolved struct {
	// Indexes lead from the target down to the manifest's parent. A single manifest has none.
	Indexes          []ocispec.Descriptor
	Manifest, Config ocispec.Descriptor
	Layers           []ocispec.Descriptor
	// DiffIDs has one entry for each of Layers.
	DiffIDs []digest.Digest
	// Entrypoint is the config's Entrypoint followed by its Cmd.
	Entrypoint []string
	// Unstated is set for a single manifest that names no architecture. containerd runs such an image on any node.
	Unstated bool
}

// Resolve picks the manifest that containerd would pick on platform, but refuses a manifest for another architecture. It reads
// only the indexes that lead to that manifest, the manifest, and its config.
func Resolve(ctx context.Context, blobs Blobs, target ocispec.Descriptor, platform ocispec.Platform) (Resolved, error) {
	platform = platforms.Normalize(platform)
	var r Resolved
	var stated bool // stated is set if the manifest's parent index names its platform.
	desc := target
	for IsIndex(desc.MediaType) {
		if len(r.Indexes) == MaxIndexDepth {
			return Resolved{}, errTooDeep
		}
		index, err := ReadIndex(ctx, blobs, desc)
		if err != nil {
			return Resolved{}, err
		}
		r.Indexes = append(r.Indexes, desc)
		desc, err = Pick(index.Manifests, platform)
		if err != nil {
			return Resolved{}, err
		}
		stated = desc.Platform != nil
	}
	manifest, config, err := readImage(ctx, blobs, desc)
	if err != nil {
		return Resolved{}, err
	}
	// A cross-built image often has the builder's architecture in its config, so the platform in an index takes precedence.
	osFits := config.OS == "" || config.OS == platform.OS
	r.Unstated = len(r.Indexes) == 0 && config.Architecture == "" && osFits
	if !stated && !r.Unstated && !runsOn(config.Platform, platform) {
		return Resolved{}, wrongPlatform(platform, []string{formatPlatform(config.Platform)})
	}
	r.Manifest = desc
	r.Config = manifest.Config
	r.Layers = manifest.Layers
	r.DiffIDs = config.RootFS.DiffIDs
	r.Entrypoint = slices.Concat(config.Config.Entrypoint, config.Config.Cmd)
	return r, nil
}

// ResolveRunnable is like [Resolve], but refuses a config that CRI cannot decode, because CRI would never list such an image.
func ResolveRunnable(ctx context.Context, blobs Blobs, target ocispec.Descriptor, platform ocispec.Platform) (Resolved, error) {
	r, err := Resolve(ctx, blobs, target, platform)
	if err != nil {
		return Resolved{}, err
	}
	data, err := ReadBlob(ctx, blobs, r.Config)
	if err != nil {
		return Resolved{}, err
	}
	if _, err := unmarshal[ocispec.Image](data, maxValues); err != nil {
		return Resolved{}, fmt.Errorf("containerd cannot read its config %s, so no pod could use it: %w: build the image again", r.Config.Digest, err)
	}
	return r, nil
}

var errTooDeep = fmt.Errorf("its indexes are nested deeper than the limit of %d", MaxIndexDepth)

// Pick returns the entry of an index that containerd would pick on platform. The best match wins, and an entry without a platform
// is the last resort. An entry for another architecture is refused.
func Pick(entries []ocispec.Descriptor, platform ocispec.Platform) (ocispec.Descriptor, error) {
	matcher := platforms.Only(platform)
	var best, unstated *ocispec.Descriptor
	for i, entry := range entries {
		switch {
		case entry.Platform == nil:
			unstated = cmp.Or(unstated, &entries[i])
		case !matcher.Match(*entry.Platform):
		case best == nil || matcher.Less(*entry.Platform, *best.Platform):
			best = &entries[i]
		}
	}
	switch {
	case best != nil && runsOn(*best.Platform, platform):
		return *best, nil
	case best == nil && unstated != nil:
		return *unstated, nil
	}
	return ocispec.Descriptor{}, wrongPlatform(platform, listedPlatforms(entries))
}

// listedPlatforms leaves out attestations, whose OS is "unknown".
func listedPlatforms(entries []ocispec.Descriptor) []string {
	var names []string
	for _, entry := range entries {
		if entry.Platform == nil || entry.Platform.OS == "unknown" {
			continue
		}
		if name := formatPlatform(*entry.Platform); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// PlatformOf returns the platform in a manifest's descriptor, or else the platform in its config. It returns false for an index,
// for an attestation, and for an image that cannot be read or names no platform.
func PlatformOf(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (ocispec.Platform, bool) {
	_, config, err := readImage(ctx, blobs, desc)
	if err != nil {
		return ocispec.Platform{}, false
	}
	platform := config.Platform
	if desc.Platform != nil {
		platform = *desc.Platform
	}
	return platforms.Normalize(platform), platform.Architecture != ""
}

func runsOn(image, node ocispec.Platform) bool {
	return platforms.Normalize(image).Architecture == node.Architecture && platforms.Only(node).Match(image)
}

func formatPlatform(p ocispec.Platform) string {
	if p.OS == "" || p.Architecture == "" {
		return "an image that states no platform"
	}
	return platforms.Format(p)
}

func wrongPlatform(want ocispec.Platform, held []string) error {
	if len(held) == 0 {
		held = []string{"no runnable image"}
	}
	return fmt.Errorf("%w %s: it holds %s", ErrPlatform, platforms.Format(want), strings.Join(held, ", "))
}

// imageConfig holds the fields of a config that prebake uses. [ResolveRunnable] checks the other fields.
type imageConfig struct {
	ocispec.Platform
	Config struct{ Entrypoint, Cmd []string } `json:"config"`
	RootFS ocispec.RootFS                     `json:"rootfs"`
}

// ReadImage returns a manifest as [Resolve] does, whatever platform it is for.
func ReadImage(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (Resolved, error) {
	manifest, config, err := readImage(ctx, blobs, desc)
	if err != nil {
		return Resolved{}, err
	}
	return Resolved{Manifest: desc, Config: manifest.Config, Layers: manifest.Layers, DiffIDs: config.RootFS.DiffIDs}, nil
}

func readImage(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (ocispec.Manifest, imageConfig, error) {
	var config imageConfig
	manifest, err := ReadManifest(ctx, blobs, desc)
	if err != nil {
		return manifest, config, err
	}
	if !isConfig(manifest.Config.MediaType) {
		if manifest.ArtifactType != "" {
			return manifest, config, NotAnImage(manifest.ArtifactType)
		}
		return manifest, config, NotAnImage(manifest.Config.MediaType)
	}
	for _, layer := range manifest.Layers {
		if !isLayer(layer.MediaType) {
			return manifest, config, NotAnImage(layer.MediaType)
		}
	}
	config, err = readJSON[imageConfig](ctx, blobs, manifest.Config)
	if err != nil {
		return manifest, config, err
	}
	if len(config.RootFS.DiffIDs) != len(manifest.Layers) {
		return manifest, config, fmt.Errorf("manifest %s has %d layers, but its config lists %d", desc.Digest, len(manifest.Layers), len(config.RootFS.DiffIDs))
	}
	for _, id := range config.RootFS.DiffIDs {
		if err := id.Validate(); err != nil {
			return manifest, config, fmt.Errorf("config %s: diff ID %.100q: %w", manifest.Config.Digest, id, err)
		}
	}
	return manifest, config, nil
}

// ReadIndex reads an index, and checks its digest and its descriptors.
func ReadIndex(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (ocispec.Index, error) {
	index, err := readJSON[ocispec.Index](ctx, blobs, desc)
	if err != nil {
		return index, err
	}
	if len(index.Manifests) > MaxManifests {
		return index, errTooManyManifests
	}
	return index, checkChildren(desc, IsManifest(index.MediaType), index.Manifests)
}

// ReadManifest reads a manifest, and checks its digest and its descriptors.
func ReadManifest(ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (ocispec.Manifest, error) {
	if !IsManifest(desc.MediaType) {
		return ocispec.Manifest{}, NotAnImage(desc.MediaType)
	}
	manifest, err := readJSON[ocispec.Manifest](ctx, blobs, desc)
	if err != nil {
		return manifest, err
	}
	if manifest.SchemaVersion == 1 {
		return manifest, NotAnImage(DockerSchema1)
	}
	if len(manifest.Layers) > MaxLayers {
		return manifest, fmt.Errorf("manifest %s has more layers than the limit of %d", desc.Digest, MaxLayers)
	}
	return manifest, checkChildren(desc, IsIndex(manifest.MediaType), append([]ocispec.Descriptor{manifest.Config}, manifest.Layers...))
}

func checkChildren(parent ocispec.Descriptor, otherKind bool, children []ocispec.Descriptor) error {
	if otherKind {
		return fmt.Errorf("%s is listed as %s, but says that it is something else", parent.Digest, parent.MediaType)
	}
	for _, child := range children {
		if err := CheckDescriptor(child); err != nil {
			return fmt.Errorf("in %s: %w", parent.Digest, err)
		}
	}
	return nil
}

func readJSON[T ocispec.Index | ocispec.Manifest | imageConfig](ctx context.Context, blobs Blobs, desc ocispec.Descriptor) (T, error) {
	var none T
	data, err := ReadBlob(ctx, blobs, desc)
	if err != nil {
		return none, err
	}
	v, err := unmarshal[T](data, maxValues)
	if err != nil {
		return none, fmt.Errorf("parsing %s: %w", desc.Digest, err)
	}
	return v, nil
}
