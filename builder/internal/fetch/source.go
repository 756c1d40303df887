package fetch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/archive"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Source is one source of the spec, together with the images that it resolved to.
type ResolvedSource struct {
	image.Source
	Pause bool
	// Digest is the digest of the image's index or manifest. For a file with several images, it is computed from all of them.
	Digest digest.Digest
	// Mirror is the mirror that resolved the source's tag, if a mirror did.
	Mirror string

	entry spec.Image
	// platforms are the wanted platforms that this entry of the spec applies to. The list may be empty.
	platforms []ocispec.Platform
	origin    origin
	// images are the images that go into the bundle. Each lists its platforms, and has only the names that the origin gives it.
	images []bundle.Image
}

// origin is an open repository or archive.
type origin struct {
	// name is the source as the spec has it, or the name of a signature repository.
	name string
	// onlySignatures is set for a trust rule's signature repository, which holds no image.
	onlySignatures bool
	// mirror is the mirror that resolved the tag, if a mirror did.
	mirror     string
	repository *registry.Repository
	archive    *archive.Archive
	images     []bundle.Image
}

func (o origin) blobs() bundle.Blobs {
	if o.archive != nil {
		return o.archive.Blobs
	}
	return o.repository
}

func (o origin) isBundle() bool { return o.archive != nil && o.archive.Bundle != nil }

func (o origin) close() {
	if o.archive != nil {
		_ = o.archive.Close() // The archive was only read, so nothing can be lost.
	}
}

// digest returns the digest that a lock records for the origin. It does not depend on the wanted platforms.
func (o origin) digest() digest.Digest {
	names := namesByDigest(o.images)
	if len(names) == 1 {
		return o.images[0].Target.Digest
	}
	var lines []string
	for target, list := range names {
		lines = append(lines, fmt.Sprintf("%s %s\n", target, strings.Join(sortedSet(list), " ")))
	}
	slices.Sort(lines)
	return digest.FromString(strings.Join(lines, ""))
}

// namesByDigest returns the names of each distinct image. A bundle lists an image twice if it came from two repositories.
func namesByDigest(images []bundle.Image) map[digest.Digest][]string {
	names := map[digest.Digest][]string{}
	for _, image := range images {
		names[image.Target.Digest] = append(names[image.Target.Digest], image.Names...)
	}
	return names
}

// listSources returns the sources of a spec, not yet resolved.
func listSources(s spec.Spec, wanted []ocispec.Platform) ([]*ResolvedSource, error) {
	var sources []*ResolvedSource
	if !s.Pause.Adopt {
		sources = append(sources, &ResolvedSource{Pause: true, entry: spec.Image{Source: s.Pause.Source, Aliases: s.Pause.Aliases, EKSRegions: s.Pause.EKSRegions}})
	}
	for _, entry := range s.Images {
		sources = append(sources, &ResolvedSource{entry: entry})
	}
	for _, source := range sources {
		only, err := platforms.ParseAll(source.entry.Platforms)
		if err != nil {
			return nil, err
		}
		source.platforms = narrow(wanted, only)
		source.Source, err = image.ParseSource(source.entry.Source)
		if err != nil {
			return nil, err
		}
	}
	return sources, nil
}

// narrow returns the wanted platforms that are also in only. If only is empty, it returns all wanted platforms.
func narrow(wanted, only []ocispec.Platform) []ocispec.Platform {
	if len(only) == 0 {
		return wanted
	}
	return slices.DeleteFunc(slices.Clone(wanted), func(p ocispec.Platform) bool {
		return !slices.ContainsFunc(only, platforms.OnlyStrict(p).Match)
	})
}

// resolve opens the origin that all of the sources share, and selects the images of each source.
func (s *session) resolve(ctx context.Context, sources []*ResolvedSource) error {
	origin, err := s.openOrigin(ctx, sources[0])
	if err != nil {
		return err
	}
	origin.name = sources[0].entry.Source
	for _, source := range sources {
		source.origin = origin
		source.Mirror = origin.mirror
		source.Digest = origin.digest()
		if wantsAllPlatforms(s.Spec) {
			continue // see [Plan.chooseWhole]
		}
		source.images, err = s.chooseImages(ctx, source)
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) openOrigin(ctx context.Context, source *ResolvedSource) (origin, error) {
	locked := digest.Digest(s.Spec.LockedDigest(source.entry.Source))
	if source.Local() {
		return s.openArchive(ctx, source.Source, locked)
	}
	return s.openRepository(ctx, source.Source, locked)
}

func (s *session) openRepository(ctx context.Context, src image.Source, locked digest.Digest) (origin, error) {
	repository, err := s.client.Repository(ctx, src)
	if err != nil {
		return origin{}, err
	}
	resolved, err := repository.Resolve(ctx, cmp.Or(src.Digest, locked))
	if err != nil {
		if src.Digest == "" && locked != "" {
			return origin{}, fmt.Errorf("locked at %s: %w", locked, err)
		}
		return origin{}, err
	}
	held := bundle.Image{Source: src.Origin(), Target: resolved.Target, Names: []string{src.String()}, Settings: image.DefaultSettings()}
	return origin{repository: repository, mirror: resolved.Mirror, images: []bundle.Image{held}}, nil
}

func (s *session) openArchive(ctx context.Context, src image.Source, locked digest.Digest) (origin, error) {
	a, err := archive.Open(ctx, src, s.cache.SpoolDir())
	if err != nil {
		return origin{}, err
	}
	for _, note := range a.Notes {
		s.Logger.Warn(fmt.Sprintf("in %s: %s", src, note))
	}
	o := origin{archive: a, images: a.Images}
	if locked != "" && locked != o.digest() {
		o.close()
		return origin{}, fmt.Errorf("it has the digest %s, but the lock says %s: run `prebake lock` to accept the change", o.digest(), locked)
	}
	return o, nil
}
