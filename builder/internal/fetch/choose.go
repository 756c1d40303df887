package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// chooseImages returns the images of a source's origin that are for at least one of the source's platforms, and checks that they
// really have those platforms. Like ctr, it skips an archive's images for other platforms, as long as each platform gets some
// image.
func (s *session) chooseImages(ctx context.Context, source *ResolvedSource) ([]bundle.Image, error) {
	var chosen []bundle.Image
	var mismatches []platformMismatch
	served := map[string]bool{}
	for _, image := range s.withoutNameless(source) {
		wanted := narrow(source.platforms, image.Platforms)
		if len(wanted) == 0 {
			s.Logger.Info(fmt.Sprintf("leaving out %s, which is for other platforms", image.Source))
			continue
		}
		image.Platforms = nil
		for _, platform := range wanted {
			err := s.checkPlatform(ctx, source, image, platform)
			switch {
			case err == nil:
				image.Platforms = append(image.Platforms, platform)
				served[platforms.Format(platform)] = true
			case errors.Is(err, bundle.ErrPlatform):
				mismatches = append(mismatches, platformMismatch{image: image, platform: platforms.Format(platform), err: err})
			default:
				return nil, source.about(image, err)
			}
		}
		if len(image.Platforms) > 0 {
			chosen = append(chosen, image)
		}
	}
	for _, m := range mismatches {
		if !served[m.platform] {
			return nil, source.about(m.image, m.err)
		}
	}
	s.warnOfMismatches(source, mismatches)
	return chosen, nil
}

func (s *session) warnOfMismatches(source *ResolvedSource, mismatches []platformMismatch) {
	for _, m := range mismatches {
		s.Logger.Warn(fmt.Sprintf("in %s: leaving out %s: %v", source, title(m.image), m.err))
	}
}

// platformMismatch records that an image is not for a wanted platform.
type platformMismatch struct {
	image    bundle.Image
	platform string
	err      error
}

func (s *session) checkPlatform(ctx context.Context, source *ResolvedSource, image bundle.Image, platform ocispec.Platform) error {
	resolved, err := bundle.Resolve(ctx, source.origin.blobs(), image.Target, platform)
	if errors.Is(err, fs.ErrNotExist) && source.Local() {
		return source.lacks("the manifest or config", platform, err)
	}
	if resolved.Unstated {
		s.Logger.Warn(fmt.Sprintf("%s states no architecture, so nothing shows that it runs on %s", source, platforms.Format(platform)))
	}
	return err
}

// withoutNameless leaves out an archive's images that have no name, as ctr does. If no image has a name, it keeps them all.
func (s *session) withoutNameless(source *ResolvedSource) []bundle.Image {
	all := source.origin.images
	if source.Pause || len(source.entry.Aliases) > 0 {
		return all
	}
	var named []bundle.Image
	var nameless []string
	for _, image := range all {
		if slices.ContainsFunc(image.Names, func(name string) bool { return name != pauseNameOf(s.Spec) }) {
			named = append(named, image)
		} else {
			nameless = append(nameless, image.Target.Digest.String())
		}
	}
	if len(named) == 0 {
		return all
	}
	if len(nameless) > 0 {
		s.Logger.Warn(fmt.Sprintf("in %s: leaving out what has no name: %s. To bake one, select it as in oci-archive:FILE:DIGEST, and give it \"aliases\"",
			source, strings.Join(nameless, ", ")))
	}
	return named
}

// title returns the name or digest by which a message refers to an image of an archive.
func title(image bundle.Image) string {
	if len(image.Names) == 0 {
		return image.Target.Digest.String()
	}
	return image.Names[0]
}

// about adds the image's name to err, if the source has several images.
func (s *ResolvedSource) about(image bundle.Image, err error) error {
	if len(s.origin.images) == 1 {
		return err
	}
	return fmt.Errorf("its image %s: %w", title(image), err)
}

// lacks returns the error for an archive that lacks a part of an image, with advice.
func (s *ResolvedSource) lacks(part string, platform ocispec.Platform, err error) error {
	remedy := "pull the image for that platform, and save it again"
	if b := s.origin.archive.Bundle; b != nil {
		remedy = "it is a bundle for " + strings.Join(bundle.PlatformNames(b.Platforms), " and ")
		if b.Delta != nil {
			remedy = fmt.Sprintf("it is a delta, so `prebake join` it with %s first", b.Delta.Base)
		}
	}
	return fmt.Errorf("it lacks %s of %s (%w): %s", part, platforms.Format(platform), err, remedy)
}
