package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// The features that a bundle may require.
const (
	featureDelta          Feature = "delta"
	featureImagePlatforms Feature = "image-platforms"
)

var knownFeatures = []Feature{featureDelta, featureImagePlatforms}

// requires returns the features of a sorted description.
func (d Description) requires() []Feature {
	var features []Feature
	if d.Delta != nil {
		features = append(features, featureDelta)
	}
	if slices.ContainsFunc(d.Images, func(image Image) bool { return len(image.Platforms) > 0 }) {
		features = append(features, featureImagePlatforms)
	}
	return features
}

// PlatformsOf returns the platforms for which the bundle has an image.
func (d Description) PlatformsOf(image Image) []ocispec.Platform {
	if len(image.Platforms) > 0 {
		return image.Platforms
	}
	return d.Platforms
}

// IsFor reports whether a node with this OS and architecture should install the image.
func (i Image) IsFor(node ocispec.Platform) bool {
	fits := func(p ocispec.Platform) bool { return p.OS == node.OS && p.Architecture == node.Architecture }
	return len(i.Platforms) == 0 || slices.ContainsFunc(i.Platforms, fits)
}

// Sorted returns a copy in the order that a bundle's file always has: the pause image first, and then by name.
func (d Description) Sorted() Description {
	d.Platforms = sortedPlatforms(d.Platforms)
	d.Images = slices.Clone(d.Images)
	for i := range d.Images {
		image := &d.Images[i]
		image.Names = slices.Sorted(slices.Values(image.Names))
		image.Platforms = sortedPlatforms(image.Platforms)
		if slices.EqualFunc(image.Platforms, d.Platforms, samePlatform) {
			image.Platforms = nil
		}
	}
	slices.SortFunc(d.Images, compareImages)
	if d.Delta != nil {
		d.Delta = NewDelta(d.Delta.Base, d.Delta.Layers)
	}
	return d
}

func compareImages(a, b Image) int {
	switch {
	case a.Pause == b.Pause:
		return slices.Compare(a.Names, b.Names)
	case a.Pause:
		return -1
	}
	return 1
}

func sortedPlatforms(list []ocispec.Platform) []ocispec.Platform {
	var sorted []ocispec.Platform
	for _, p := range list {
		sorted = append(sorted, platforms.Normalize(p))
	}
	slices.SortFunc(sorted, func(a, b ocispec.Platform) int { return cmp.Compare(platforms.Format(a), platforms.Format(b)) })
	return slices.CompactFunc(sorted, samePlatform)
}

func samePlatform(a, b ocispec.Platform) bool {
	return platforms.Format(a) == platforms.Format(b)
}

// PlatformNames returns platforms as users write them, such as "linux/arm64".
func PlatformNames(list []ocispec.Platform) []string {
	names := make([]string, len(list))
	for i, p := range list {
		names[i] = platforms.Format(p)
	}
	return names
}

// Validate checks what the comments of [Description] and [Image] promise.
func (d Description) Validate() error {
	if len(d.Images) > MaxImages {
		return fmt.Errorf("it has %d images, over the limit of %d", len(d.Images), MaxImages)
	}
	if len(d.Platforms) == 0 {
		return errors.New("it names no platform")
	}
	if len(d.Platforms) > maxPlatforms {
		return fmt.Errorf("it has %d platforms, over the limit of %d", len(d.Platforms), maxPlatforms)
	}
	if d.PauseName != "" {
		if err := checkName(d.PauseName); err != nil {
			return err
		}
	}
	if d.Delta != nil {
		if err := d.Delta.validate(); err != nil {
			return err
		}
	}
	owner := map[string]string{}
	for _, image := range d.Images {
		if err := d.validateImage(image); err != nil {
			return err
		}
		for _, name := range image.Names {
			if other, taken := owner[name]; taken {
				return fmt.Errorf("both %q and %q claim the name %q", other, image.Source, name)
			}
			owner[name] = image.Source
		}
	}
	return nil
}

func (d Description) validateImage(image Image) error {
	if err := CheckDescriptor(image.Target); err != nil {
		return fmt.Errorf("image %q: %w", image.Source, err)
	}
	if err := validateAttachments(image.Attachments); err != nil {
		return fmt.Errorf("image %q: %w", image.Source, err)
	}
	if len(image.Names) == 0 {
		return fmt.Errorf("image %q has no name", image.Source)
	}
	if image.Pause && !slices.Contains(image.Names, d.PauseName) {
		return fmt.Errorf("pause image %q lacks the name %q", image.Source, d.PauseName)
	}
	if !image.Pause && slices.Contains(image.Names, d.PauseName) {
		return fmt.Errorf("%q claims the name %q, which is that of the node's pause image", image.Source, d.PauseName)
	}
	if image.Pause && len(image.Platforms) > 0 {
		return fmt.Errorf("pause image %q is not for every platform", image.Source)
	}
	for _, p := range image.Platforms {
		if !slices.ContainsFunc(d.Platforms, func(held ocispec.Platform) bool { return samePlatform(held, p) }) {
			return fmt.Errorf("image %q is for %s, which is not among the bundle's platforms", image.Source, platforms.Format(p))
		}
	}
	for _, name := range image.Names {
		if err := checkName(name); err != nil {
			return err
		}
	}
	return d.checkSource(image)
}

// checkSource refuses a source that is not the image's. People read the source to see what a bundle holds,
// and no signature covers it. It must be one of the image's names, or the name of the file that the image came from.
func (d Description) checkSource(entry Image) error {
	source, err := image.ParseSource(entry.Source)
	isName := func(name string) bool { return slices.Contains(entry.Names, name) }
	// An image that came from another bundle loses a tag which this bundle reserves for pause.
	lostToPause := source.Tagged() == d.PauseName && isName(source.Repository+"@"+entry.Target.Digest.String())
	tagFits := source.Tag == "" || isName(source.Tagged()) || lostToPause
	digestFits := source.Digest == "" || isName(source.Repository+"@"+source.Digest.String())
	if err == nil && tagFits && digestFits && !strings.ContainsFunc(entry.Source, unicode.IsControl) {
		return nil
	}
	return failure.DamagedBundle.Mark(fmt.Errorf("the image %q states the source %.300q, which is not one of its names: fetch the bundle again", entry.Names[0], entry.Source))
}

// RecordsSigners reports whether the bundle names a signer for an image whose signature this run has not verified.
func (d Description) RecordsSigners() bool {
	return slices.ContainsFunc(d.Images, func(image Image) bool { return len(image.RecordedSigners) > 0 && len(image.Signers) == 0 })
}

func checkName(name string) error {
	normal, err := image.NormalizeName(name)
	if err != nil {
		return err
	}
	if normal != name {
		return fmt.Errorf("image name %q is not written in full, as %q", name, normal)
	}
	return nil
}
