package diff

import (
	"cmp"
	"slices"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// pair is one image before and after. Either side may be nil.
type pair struct {
	older, newer *catalog.Image
	// retagged is set if the two sides are different tags or digests of one repository.
	retagged bool
}

func (p pair) source() string { return cmp.Or(p.newer, p.older).Source }

// pairImages matches the images of two catalogs. A bundle merges two tags with the same digest into one image,
// and records only one of the sources. So an image is matched by its source or, failing that, by a name.
func pairImages(older, newer *catalog.Catalog) []pair {
	oldIndex := indexOf(older)
	newIndex := indexOf(newer)
	var pairs []pair
	paired := map[*catalog.Image]bool{}
	for _, held := range newIndex.images {
		before := oldIndex.find(held)
		pairs = append(pairs, pair{older: before, newer: held})
		paired[before] = true
	}
	for _, held := range oldIndex.images {
		if paired[held] {
			continue
		}
		after := newIndex.find(held)
		if after == nil {
			pairs = append(pairs, pair{older: held})
		} else if after.Digest != held.Digest {
			renamed := *after
			renamed.Source = held.Source
			pairs = append(pairs, pair{older: held, newer: &renamed})
		}
	}
	pairs = joinRetagged(pairs)
	slices.SortStableFunc(pairs, func(a, b pair) int { return cmp.Compare(a.source(), b.source()) })
	return pairs
}

// joinRetagged makes one pair of a removed and an added image of the same repository. If a repository has several
// removed or several added images, nothing says which replaces which, so those stay apart.
func joinRetagged(pairs []pair) []pair {
	var joined []pair
	unmatched := map[string][]pair{}
	for _, p := range pairs {
		source, err := image.ParseSource(p.source())
		isMatched := p.older != nil && p.newer != nil
		if isMatched || err != nil || source.Local() {
			joined = append(joined, p)
		} else {
			unmatched[source.Repository] = append(unmatched[source.Repository], p)
		}
	}
	for _, candidates := range unmatched {
		first, last := candidates[0], candidates[len(candidates)-1]
		retag := pair{older: cmp.Or(first.older, last.older), newer: cmp.Or(first.newer, last.newer), retagged: true}
		if len(candidates) == 2 && retag.older != nil && retag.newer != nil {
			joined = append(joined, retag)
		} else {
			joined = append(joined, candidates...)
		}
	}
	return joined
}

// catalogIndex holds each image of a catalog once.
type catalogIndex struct {
	images   []*catalog.Image
	bySource map[string][]*catalog.Image
	byName   map[string]*catalog.Image
}

func indexOf(c *catalog.Catalog) catalogIndex {
	index := catalogIndex{bySource: map[string][]*catalog.Image{}, byName: map[string]*catalog.Image{}}
	type identity struct {
		source string
		digest digest.Digest
	}
	seen := map[identity]*catalog.Image{}
	for _, held := range c.Images {
		// A receipt has an image once for each group that wants it.
		merged := seen[identity{held.Source, held.Digest}]
		if merged == nil {
			merged = &held
			seen[identity{held.Source, held.Digest}] = merged
			index.images = append(index.images, merged)
			index.bySource[originOf(held.Source)] = append(index.bySource[originOf(held.Source)], merged)
		} else {
			merged.Names = slices.Concat(merged.Names, held.Names)
			merged.Settings = merged.Settings.Merge(held.Settings)
			merged.Pause = merged.Pause || held.Pause
		}
		for _, name := range held.Names {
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

// find returns the indexed image that corresponds to held, an image of the other catalog. It returns nil if there is none.
func (index catalogIndex) find(held *catalog.Image) *catalog.Image {
	sameSource := index.bySource[originOf(held.Source)]
	// A lock states a file's folder too, which distinguishes two files with the same name.
	isElsewhere := func(candidate *catalog.Image) bool { return candidate.Source != held.Source }
	if sameFolder := slices.DeleteFunc(slices.Clone(sameSource), isElsewhere); len(sameFolder) > 0 {
		sameSource = sameFolder
	}
	for _, candidate := range sameSource {
		if candidate.Digest == held.Digest {
			return candidate
		}
	}
	source, err := image.ParseSource(held.Source)
	if err == nil && !source.Local() {
		// Match by tag, because a source that includes a digest changes whenever its tag moves.
		return index.byName[cmp.Or(source.Tagged(), source.String())]
	}
	// A local file may hold several images.
	for _, name := range held.Names {
		if candidate := index.byName[name]; candidate != nil {
			return candidate
		}
	}
	if len(sameSource) != 1 {
		return nil
	}
	// A lock knows no names of a local file's images.
	if len(held.Names) == 0 || len(sameSource[0].Names) == 0 {
		return sameSource[0]
	}
	return nil
}
