package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

func wantsAllPlatforms(s spec.Spec) bool { return slices.Contains(s.Platforms, spec.AllPlatforms) }

// chooseWhole selects every image of the open sources with all of its platforms, unless the image's entry in the spec names
// platforms. It returns the bundle's platforms. Those are the platforms of the pause image, because no node runs without it. If
// the bundle has no pause image, they are the platforms of all images.
func (p *Plan) chooseWhole(ctx context.Context) ([]ocispec.Platform, error) {
	var mu sync.Mutex
	var wanted []ocispec.Platform
	err := eachSource(ctx, p.Sources, func(source *ResolvedSource) error {
		source.origin.images = p.session.withoutNameless(source)
		offered, extras, err := source.readWhole(ctx)
		mu.Lock()
		defer mu.Unlock()
		p.extras = append(p.extras, extras...)
		if source.Pause || p.Spec.Pause.Adopt {
			wanted = append(wanted, offered...)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(wanted) == 0 {
		wanted, err = wantedPlatforms(spec.Spec{})
		if err != nil {
			return nil, err
		}
	}
	wanted = bundle.Description{Platforms: wanted}.Sorted().Platforms
	return wanted, eachSource(ctx, p.Sources, func(source *ResolvedSource) (err error) {
		source.images, err = p.session.chooseWholeImages(ctx, source, wanted)
		return err
	})
}

// readWhole returns the platforms that a source offers, and the trees of its images.
func (s *ResolvedSource) readWhole(ctx context.Context) (offered []ocispec.Platform, extras []extra, err error) {
	if len(s.entry.Platforms) > 0 {
		offered, err = platforms.ParseAll(s.entry.Platforms)
		return offered, nil, err
	}
	for _, image := range s.origin.images {
		tree, err := bundle.ReadTree(ctx, s.origin.blobs(), image.Target)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil, fmt.Errorf("it lacks part of its index: %w: name its platforms, in place of %q", err, spec.AllPlatforms)
		}
		if err != nil {
			return nil, nil, err
		}
		own, err := bundle.Offered(ctx, s.origin.blobs(), image.Target)
		if err != nil {
			return nil, nil, err
		}
		offered = append(offered, own...)
		extras = append(extras, extra{tree, s.origin})
	}
	return offered, extras, nil
}

func (s *session) chooseWholeImages(ctx context.Context, source *ResolvedSource, wanted []ocispec.Platform) ([]bundle.Image, error) {
	only, err := platforms.ParseAll(source.entry.Platforms)
	if err != nil {
		return nil, err
	}
	if len(only) > 0 {
		source.platforms = narrow(wanted, only)
		return s.chooseImages(ctx, source)
	}
	var chosen []bundle.Image
	var mismatches []platformMismatch
	for _, image := range source.origin.images {
		image.Whole = true
		image.Platforms, err = supported(ctx, source.origin.blobs(), image.Target, wanted)
		if errors.Is(err, bundle.ErrPlatform) {
			mismatches = append(mismatches, platformMismatch{image: image, err: err})
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, platform := range wanted {
			isCommon := platform.Architecture == "amd64" || platform.Architecture == "arm64"
			if isCommon && !image.IsFor(platform) {
				lack := fmt.Sprintf("%s has nothing for %s, so such a node will go without it", title(image), platforms.Format(platform))
				if source.Local() {
					lack = fmt.Sprintf("in %s: %s", source, lack)
				}
				s.Logger.Warn(lack)
			}
		}
		chosen = append(chosen, image)
	}
	if len(chosen) == 0 && len(mismatches) > 0 {
		return nil, mismatches[0].err
	}
	s.warnOfMismatches(source, mismatches)
	return chosen, nil
}

// supported returns the wanted platforms that target runs on. It fails if there are none.
func supported(ctx context.Context, blobs bundle.Blobs, target ocispec.Descriptor, wanted []ocispec.Platform) ([]ocispec.Platform, error) {
	var found []ocispec.Platform
	var lacking error
	for _, platform := range wanted {
		_, err := bundle.Resolve(ctx, blobs, target, platform)
		switch {
		case errors.Is(err, bundle.ErrPlatform):
			lacking = err
		case err != nil:
			return nil, err
		default:
			found = append(found, platform)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("it has none of the bundle's platforms, which are those of the pause image if it has one: %w", lacking)
	}
	return found, nil
}
