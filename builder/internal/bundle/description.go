package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// knownFeatures are those that a bundle may require of this release.
var knownFeatures []Feature

// The description is kept in annotations of index.json, which has one entry for each name.
const (
	keyVersion   = "prebake.bundle.version"
	keyRequires  = "prebake.bundle.requires"
	keyPauseName = "prebake.bundle.pause-name"
	keyPlatforms = "prebake.bundle.platforms"
	keyChecksum  = "prebake.bundle.checksum"

	keyImage  = "prebake.image.number"
	keySource = "prebake.image.source"
	keyPause  = "prebake.image.pause"
	keyPin    = "prebake.image.pin"
	keyUnpack = "prebake.image.unpack"
	keyName   = "io.containerd.image.name"
)

// Sorted returns a copy in the one order that files have: pause first, then by name.
func (d Description) Sorted() Description {
	d.Platforms = slices.Clone(d.Platforms)
	for i, p := range d.Platforms {
		d.Platforms[i] = platforms.Normalize(p)
	}
	byName := func(a, b ocispec.Platform) int { return cmp.Compare(platforms.Format(a), platforms.Format(b)) }
	slices.SortFunc(d.Platforms, byName)
	d.Platforms = slices.CompactFunc(d.Platforms, func(a, b ocispec.Platform) bool { return byName(a, b) == 0 })
	d.Images = slices.Clone(d.Images)
	for i, image := range d.Images {
		d.Images[i].Names = slices.Sorted(slices.Values(image.Names))
	}
	slices.SortFunc(d.Images, func(a, b Image) int {
		switch {
		case a.Pause == b.Pause:
			return slices.Compare(a.Names, b.Names)
		case a.Pause:
			return -1
		}
		return 1
	})
	return d
}

// Validate checks what the comments of [Description] and [Image] promise.
func (d Description) Validate() error {
	if len(d.Images) > MaxImages {
		return fmt.Errorf("it has %d images, over the limit of %d", len(d.Images), MaxImages)
	}
	if len(d.Platforms) == 0 {
		return errors.New("it names no platform")
	}
	if d.PauseName != "" {
		if err := checkName(d.PauseName); err != nil {
			return err
		}
	}
	owner := map[string]string{}
	for _, image := range d.Images {
		if err := CheckDescriptor(image.Target); err != nil {
			return fmt.Errorf("image %q: %w", image.Source, err)
		}
		if len(image.Names) == 0 {
			return fmt.Errorf("image %q has no name", image.Source)
		}
		if image.Pause && !slices.Contains(image.Names, d.PauseName) {
			return fmt.Errorf("pause image %q lacks the name %q", image.Source, d.PauseName)
		}
		for _, name := range image.Names {
			if err := checkName(name); err != nil {
				return err
			}
			if other, taken := owner[name]; taken {
				return fmt.Errorf("both %q and %q claim the name %q", other, image.Source, name)
			}
			owner[name] = image.Source
		}
	}
	return nil
}

func checkName(name string) error {
	normal, err := image.NormalizeName(name)
	if err == nil && normal != name {
		return fmt.Errorf("image name %q is not written in full, as %q", name, normal)
	}
	return err
}

// index returns the index.json of a sorted description.
func (d Description) index() ocispec.Index {
	var names []string
	for _, p := range d.Platforms {
		names = append(names, platforms.Format(p))
	}
	index := ocispec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageIndex,
		Manifests: []ocispec.Descriptor{},
		Annotations: map[string]string{
			keyVersion:   strconv.Itoa(FormatVersion(nil)),
			keyPauseName: d.PauseName,
			keyPlatforms: strings.Join(names, ","),
		},
	}
	for i, image := range d.Images {
		for _, name := range image.Names {
			// An entry has no platform: ctr would filter on it.
			entry := bare(image.Target)
			entry.Annotations = map[string]string{
				keyName:                   name,
				ocispec.AnnotationRefName: name,
				keyImage:                  strconv.Itoa(i),
				keySource:                 image.Source,
				keyPause:                  strconv.FormatBool(image.Pause),
				keyPin:                    strconv.FormatBool(image.Pin),
				keyUnpack:                 strconv.FormatBool(image.Unpack),
			}
			index.Manifests = append(index.Manifests, entry)
		}
	}
	index.Annotations[keyChecksum] = checksum(index)
	return index
}

// checksum covers index.json, the one member that no digest does. It shows damage, not forgery.
func checksum(index ocispec.Index) string {
	sum := digest.Canonical.Digester()
	add := func(annotations map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(annotations)) {
			if key != keyChecksum {
				_, _ = fmt.Fprintf(sum.Hash(), "%s=%s\n", key, annotations[key])
			}
		}
	}
	add(index.Annotations)
	for _, entry := range index.Manifests {
		_, _ = fmt.Fprintf(sum.Hash(), "%s %s %d\n", entry.MediaType, entry.Digest, entry.Size)
		add(entry.Annotations)
	}
	return sum.Digest().String()
}

func bare(desc ocispec.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size}
}

// describe is the reverse of [Description.index].
func describe(index ocispec.Index) (Description, error) {
	if err := checkVersion(index.Annotations); err != nil {
		return Description{}, err
	}
	if index.Annotations[keyChecksum] != checksum(index) {
		return Description{}, fmt.Errorf("index.json is %w: it was changed after the bundle was written", ErrCorrupt)
	}
	d := Description{PauseName: index.Annotations[keyPauseName]}
	var err error
	if d.Platforms, err = platforms.ParseAll(strings.Split(index.Annotations[keyPlatforms], ",")); err != nil {
		return Description{}, fmt.Errorf("index.json: %w", err)
	}
	for _, entry := range index.Manifests {
		a := entry.Annotations
		if a[keyImage] == strconv.Itoa(len(d.Images)) {
			d.Images = append(d.Images, Image{
				Source: a[keySource], Target: bare(entry),
				Pause: a[keyPause] == "true", Settings: image.Settings{Pin: a[keyPin] == "true", Unpack: a[keyUnpack] == "true"},
			})
		}
		last := len(d.Images) - 1
		if last < 0 || a[keyImage] != strconv.Itoa(last) || d.Images[last].Target.Digest != entry.Digest {
			return Description{}, fmt.Errorf("index.json: the entry of %.300q is out of place", a[keyName])
		}
		d.Images[last].Names = append(d.Images[last].Names, a[keyName])
	}
	d = d.Sorted()
	return d, d.Validate()
}

// checkVersion comes before the checksum, which a later version may work out in another way.
func checkVersion(annotations map[string]string) error {
	version, err := strconv.Atoi(annotations[keyVersion])
	if err != nil || version < versionPlain {
		return fmt.Errorf("index.json is %w: %.20q is no format version", ErrCorrupt, annotations[keyVersion])
	}
	var requires []Feature
	for name := range strings.SplitSeq(annotations[keyRequires], ",") {
		if name != "" {
			requires = append(requires, Feature(name))
		}
	}
	return CheckFormat(version, requires, knownFeatures)
}
