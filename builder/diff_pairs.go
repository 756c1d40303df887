package builder

import (
	"cmp"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// pairImages finds each image of one catalog in the other. A bundle makes one image of two tags with one digest,
// and keeps only one's source, so an image is known by its source or else by a name.
func pairImages(older, newer *catalog) []imagePair {
	oldIndex := indexOf(older)
	newIndex := indexOf(newer)
	var pairs []imagePair
	paired := map[*catalogImage]bool{}
	for _, held := range newIndex.images {
		before := oldIndex.find(held)
		pairs = append(pairs, imagePair{older: before, newer: held})
		paired[before] = true
	}
	for _, held := range oldIndex.images {
		if paired[held] {
			continue
		}
		after := newIndex.find(held)
		if after == nil {
			pairs = append(pairs, imagePair{older: held})
		} else if after.digest != held.digest {
			renamed := *after
			renamed.source = held.source
			pairs = append(pairs, imagePair{older: held, newer: &renamed})
		}
	}
	slices.SortStableFunc(pairs, func(a, b imagePair) int { return cmp.Compare(a.source(), b.source()) })
	return pairs
}

// catalogIndex holds each image of a catalog once.
type catalogIndex struct {
	images   []*catalogImage
	bySource map[string][]*catalogImage
	byName   map[string]*catalogImage
}

func indexOf(c *catalog) catalogIndex {
	index := catalogIndex{bySource: map[string][]*catalogImage{}, byName: map[string]*catalogImage{}}
	type identity struct {
		source string
		digest digest.Digest
	}
	seen := map[identity]*catalogImage{}
	for _, held := range c.images {
		// A receipt has an image once for each group that wants it.
		merged := seen[identity{held.source, held.digest}]
		if merged == nil {
			merged = &held
			seen[identity{held.source, held.digest}] = merged
			index.images = append(index.images, merged)
			index.bySource[originOf(held.source)] = append(index.bySource[originOf(held.source)], merged)
		} else {
			merged.names = slices.Concat(merged.names, held.names)
			merged.settings = merged.settings.Merge(held.settings)
			merged.pause = merged.pause || held.pause
		}
		for _, name := range held.names {
			index.byName[name] = merged
		}
	}
	return index
}

// originOf returns a source as a bundle states it, which is without the folder of a local file.
func originOf(source string) string {
	parsed, err := image.ParseSource(source)
	if err != nil {
		return source
	}
	return parsed.Origin()
}

// find returns the image that stands for held, which is one of another catalog, or nil.
func (index catalogIndex) find(held *catalogImage) *catalogImage {
	sameSource := index.bySource[originOf(held.source)]
	// A lock states a file's folder too, which tells two files of one name apart.
	isElsewhere := func(candidate *catalogImage) bool { return candidate.source != held.source }
	if sameFolder := slices.DeleteFunc(slices.Clone(sameSource), isElsewhere); len(sameFolder) > 0 {
		sameSource = sameFolder
	}
	for _, candidate := range sameSource {
		if candidate.digest == held.digest {
			return candidate
		}
	}
	source, err := image.ParseSource(held.source)
	if err == nil && !source.Local() {
		// With a digest in it, a source has changed whenever its tag has moved.
		return index.byName[cmp.Or(source.Tagged(), source.String())]
	}
	// A local file may hold several images.
	for _, name := range held.names {
		if candidate := index.byName[name]; candidate != nil {
			return candidate
		}
	}
	if len(sameSource) != 1 {
		return nil
	}
	// A lock knows no names of a local file's images.
	if len(held.names) == 0 || len(sameSource[0].names) == 0 {
		return sameSource[0]
	}
	return nil
}
