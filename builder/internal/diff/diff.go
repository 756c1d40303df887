// Package diff says what changed between two catalogs.
package diff

import (
	"cmp"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Result is what changed. Each list is sorted by source.
type Result struct {
	Added, Removed []Change
	// Moved images have another digest or another tag.
	Moved []Change
	// Changed images have the same digest, but other names, settings or platforms.
	Changed []Change
	// NewBytes is the size of the layers that the changes bring and the old catalog lacks. It is nil if either is a lock.
	NewBytes *int64
}

// Change is one image that differs. builder.ImageChange has the same fields, and documents them.
type Change struct {
	Source    string
	OldSource string
	Name      string
	From      string
	To        string
	Gained    []string
	Lost      []string
	Size      *int64
	NewBytes  *int64
}

// Compare returns the changes from older to newer.
func Compare(older, newer *catalog.Catalog) Result {
	knowsLayers := older.Kind != catalog.Lock && newer.Kind != catalog.Lock
	oldLayers := map[digest.Digest]int64{}
	for _, held := range older.Images {
		maps.Copy(oldLayers, held.LayerSizes())
	}

	var result Result
	brought := map[digest.Digest]int64{}
	for _, p := range pairImages(older, newer) {
		change := p.change(older.Kind, newer.Kind)
		if p.newer != nil && newer.Kind != catalog.Lock {
			change.Size = new(sizeWithout(p.newer.LayerSizes(), nil))
		}
		if p.newer != nil && knowsLayers {
			change.NewBytes = new(sizeWithout(p.newer.LayerSizes(), oldLayers))
		}
		switch {
		case p.newer == nil:
			result.Removed = append(result.Removed, change)
			continue
		case p.older == nil:
			result.Added = append(result.Added, change)
		case p.retagged || change.From != change.To:
			result.Moved = append(result.Moved, change)
		case len(change.Gained)+len(change.Lost) > 0:
			result.Changed = append(result.Changed, change)
		default:
			continue
		}
		maps.Copy(brought, p.newer.LayerSizes())
	}
	if knowsLayers {
		result.NewBytes = new(sizeWithout(brought, oldLayers))
	}
	return result
}

func sizeWithout(layers, known map[digest.Digest]int64) int64 {
	var total int64
	for layer, size := range layers {
		if _, isKnown := known[layer]; !isKnown {
			total += size
		}
	}
	return total
}

// nameInFile returns the name that identifies the image within a local file, or "" for an image from a registry.
func (p pair) nameInFile() string {
	if !image.IsLocal(p.source()) {
		return ""
	}
	for _, held := range []*catalog.Image{p.newer, p.older} {
		if held != nil && len(held.Names) > 0 {
			return image.MainName(p.source(), held.Names).String()
		}
	}
	return ""
}

func (p pair) change(oldKind, newKind catalog.Kind) Change {
	change := Change{Source: p.source(), Name: p.nameInFile()}
	if p.retagged {
		change.OldSource = p.older.Source
	}
	if p.older != nil {
		change.From = p.older.Digest.String()
	}
	if p.newer != nil {
		change.To = p.newer.Digest.String()
	}
	if p.older == nil || p.newer == nil || oldKind == catalog.Lock || newKind == catalog.Lock {
		return change
	}
	withPlatforms := oldKind == catalog.Bundle && newKind == catalog.Bundle
	before := traitsOf(p.older, withPlatforms)
	after := traitsOf(p.newer, withPlatforms)
	if p.retagged {
		dropRetaggedNames(p, before, after)
	}
	change.Gained = onlyIn(after, before)
	change.Lost = onlyIn(before, after)
	return change
}

// dropRetaggedNames removes the names that only followed the source to its new tag, as the names of eks_regions do.
func dropRetaggedNames(p pair, before, after map[string]bool) {
	oldSource, _ := image.ParseName(p.older.Source) // a retagged pair has two valid names
	newSource, _ := image.ParseName(p.newer.Source)
	for _, name := range p.older.Names {
		parsed, err := image.ParseName(name)
		if err != nil || parsed.Tag != oldSource.Tag {
			continue
		}
		parsed.Tag = cmp.Or(newSource.Tag, parsed.Tag)
		if successor := "name " + parsed.String(); after[successor] {
			delete(before, "name "+name)
			delete(after, successor)
		}
	}
}

// traitsOf returns the names, settings and platforms of an image. Names by digest are left out, as they follow from the digest.
func traitsOf(held *catalog.Image, withPlatforms bool) map[string]bool {
	traits := map[string]bool{"pause": held.Pause}
	for _, setting := range held.Settings.Enabled() {
		traits[setting] = true
	}
	for _, name := range held.Names {
		source, err := image.ParseName(name)
		traits["name "+name] = err == nil && source.Tag != ""
	}
	for _, variant := range held.Variants {
		traits["platform "+platforms.Format(variant.Platform)] = withPlatforms
	}
	return traits
}

func onlyIn(traits, others map[string]bool) []string {
	var only []string
	for trait, has := range traits {
		if has && !others[trait] {
			only = append(only, trait)
		}
	}
	slices.Sort(only)
	return only
}
