package fetch

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// describe names the images. Entries with one digest that share a name, as two tags of a repository do, become one image.
func (p *Plan) describe() error {
	var errs []error
	var images []*bundle.Image
	owner := map[string]*bundle.Image{}
	for _, s := range p.Sources {
		named, err := s.named(p.Description.PauseName)
		if err != nil {
			errs = append(errs, fmt.Errorf("image %q: %w", s.wish.Source, err))
		}
		for _, image := range named {
			images = append(images, image)
			if err := claim(owner, image); err != nil {
				errs = append(errs, err)
			}
		}
	}
	if adopted := owner[p.Description.PauseName]; adopted != nil && !adopted.Pause {
		errs = append(errs, fmt.Errorf("%q claims the name %q, which is that of the node's pause image", adopted.Source, p.Description.PauseName))
	}
	for _, image := range images {
		if len(image.Names) > 0 {
			p.Description.Images = append(p.Description.Images, *image)
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	p.Description = p.Description.Sorted()
	return p.Description.Validate()
}

// claim gives image its names, and merges it with earlier images that have one of them and the same digest.
func claim(owner map[string]*bundle.Image, image *bundle.Image) error {
	for _, name := range slices.Clone(image.Names) {
		switch other := owner[name]; {
		case other == nil || other == image:
		case other.Target.Digest != image.Target.Digest:
			return fmt.Errorf("both %q and %q claim the name %q, and they are different images", other.Source, image.Source, name)
		default:
			if other.Pause || !image.Pause && other.Source < image.Source {
				image.Source = other.Source
			}
			image.Pause, image.Pin, image.Unpack = image.Pause || other.Pause, image.Pin || other.Pin, image.Unpack || other.Unpack
			image.Names = slices.Compact(slices.Sorted(slices.Values(append(image.Names, other.Names...))))
			for _, taken := range other.Names {
				owner[taken] = image
			}
			other.Names = nil
		}
	}
	for _, name := range image.Names {
		owner[name] = image
	}
	return nil
}

// named returns the source's images with every name that a pod might use.
func (s *Source) named(pauseName string) ([]*bundle.Image, error) {
	if len(s.images) > 1 && (s.Pause || len(s.wish.Aliases) > 0) {
		return nil, fmt.Errorf("it holds %d images, and a pause source or one with aliases must be one: select it, as in oci-archive:FILE:NAME", len(s.images))
	}
	aliases, err := parseNames(s.wish.Aliases)
	if err != nil {
		return nil, err
	}
	var images []*bundle.Image
	for _, held := range s.images {
		own, err := parseNames(held.Names)
		if err != nil {
			return nil, err
		}
		names := map[string]bool{}
		for _, name := range image.WithRegions(own, aliases, s.wish.EKSRegions) {
			// Every bundle has a pause name, and one that is the source of another has no say in that one's.
			if s.Local() && !s.Pause && name.Tagged() == pauseName && !slices.Contains(aliases, name) {
				continue
			}
			if name.Tag != "" {
				names[name.Tagged()] = true
			}
			// CRI looks "repository:tag@digest" up without its tag.
			names[name.Repository+"@"+held.Target.Digest.String()] = true
		}
		if s.Pause {
			names[pauseName] = true
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("its image %s has no name: give it one with \"aliases\" in a spec file", held.Target.Digest)
		}
		held.Names, held.Pause = slices.Sorted(maps.Keys(names)), s.Pause
		held.Pin, held.Unpack = s.wish.Pin == nil || *s.wish.Pin, s.wish.Unpack == nil || *s.wish.Unpack
		images = append(images, &held)
	}
	return images, nil
}

func parseNames(names []string) ([]image.Source, error) {
	parsed := make([]image.Source, len(names))
	for i, name := range names {
		var err error
		if parsed[i], err = image.ParseName(name); err != nil {
			return nil, err
		}
	}
	return parsed, nil
}
