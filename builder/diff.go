package builder

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Difference is what changed between two locks, bundles or receipts. Each list is sorted by source.
type Difference struct {
	Old     DiffSide      `json:"old"`
	New     DiffSide      `json:"new"`
	Added   []ImageChange `json:"added"`
	Removed []ImageChange `json:"removed"`
	// Moved are the sources that have another digest.
	Moved []ImageChange `json:"moved"`
	// Changed have the same digest, but other names, settings or platforms. A lock states none of those.
	Changed []ImageChange `json:"changed"`
	// NewBytes is the compressed size of the layers that these changes bring and Old lacks, each counted once.
	// It is nil if either side is a lock, which states no layers.
	NewBytes *int64 `json:"new_bytes"`
}

// DiffSide is one of the files that were compared.
type DiffSide struct {
	File string `json:"file"`
	// Kind is "lock", "bundle" or "receipt".
	Kind string `json:"kind"`
}

// ImageChange is one image that differs.
type ImageChange struct {
	Source string `json:"source"`
	// Name says which image of a local file it is. It is empty for any other source, and if only a lock has the image.
	Name string `json:"name,omitempty"`
	// From is empty for an image that was added, and To for one that was removed.
	From string `json:"from"`
	To   string `json:"to"`
	// Gained and Lost are names, platforms and settings, such as "name example.com/a:1", "platform linux/arm64" and "pin".
	Gained []string `json:"gained,omitempty"`
	Lost   []string `json:"lost,omitempty"`
	// Size is the compressed size of the new image's layers, and NewBytes that of those that the old side lacks.
	// Each is nil if it is not known.
	Size     *int64 `json:"size,omitempty"`
	NewBytes *int64 `json:"new_bytes,omitempty"`
}

// Empty reports whether nothing changed.
func (d *Difference) Empty() bool {
	return len(d.Added)+len(d.Removed)+len(d.Moved)+len(d.Changed) == 0
}

// Diff compares two files, each a lock, a bundle or a receipt. It reads no layer and uses no network.
func Diff(ctx context.Context, oldFile, newFile string) (*Difference, error) {
	older, err := readCatalog(ctx, oldFile)
	if err != nil {
		return nil, err
	}
	newer, err := readCatalog(ctx, newFile)
	if err != nil {
		return nil, err
	}
	return diffCatalogs(older, newer), nil
}

func diffCatalogs(older, newer *catalog) *Difference {
	d := &Difference{
		Old:     DiffSide{File: older.file, Kind: string(older.kind)},
		New:     DiffSide{File: newer.file, Kind: string(newer.kind)},
		Added:   []ImageChange{},
		Removed: []ImageChange{},
		Moved:   []ImageChange{},
		Changed: []ImageChange{},
	}
	knowsLayers := older.kind != lockCatalog && newer.kind != lockCatalog
	oldLayers := map[digest.Digest]int64{}
	for _, held := range older.images {
		maps.Copy(oldLayers, held.layers())
	}
	brought := map[digest.Digest]int64{}

	for _, p := range pairImages(older, newer) {
		change := p.change(older.kind, newer.kind)
		if p.newer != nil && newer.kind != lockCatalog {
			change.Size = new(sizeWithout(p.newer.layers(), nil))
		}
		if p.newer != nil && knowsLayers {
			change.NewBytes = new(sizeWithout(p.newer.layers(), oldLayers))
		}
		switch {
		case p.newer == nil:
			d.Removed = append(d.Removed, change)
			continue
		case p.older == nil:
			d.Added = append(d.Added, change)
		case change.From != change.To:
			d.Moved = append(d.Moved, change)
		case len(change.Gained)+len(change.Lost) > 0:
			d.Changed = append(d.Changed, change)
		default:
			continue
		}
		maps.Copy(brought, p.newer.layers())
	}
	if knowsLayers {
		d.NewBytes = new(sizeWithout(brought, oldLayers))
	}
	return d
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

// imagePair is one image before and after. One of the two may be nil.
type imagePair struct{ older, newer *catalogImage }

func (p imagePair) source() string { return cmp.Or(p.newer, p.older).source }

func (p imagePair) nameInFile() string {
	if !image.IsLocal(p.source()) {
		return ""
	}
	for _, held := range []*catalogImage{p.newer, p.older} {
		if held != nil && len(held.names) > 0 {
			return image.MainName(p.source(), held.names).String()
		}
	}
	return ""
}

func (p imagePair) change(oldKind, newKind catalogKind) ImageChange {
	change := ImageChange{Source: p.source(), Name: p.nameInFile()}
	if p.older != nil {
		change.From = p.older.digest.String()
	}
	if p.newer != nil {
		change.To = p.newer.digest.String()
	}
	isWhole := p.older != nil && p.newer != nil
	if isWhole && oldKind != lockCatalog && newKind != lockCatalog {
		withPlatforms := oldKind == bundleCatalog && newKind == bundleCatalog
		before := traitsOf(p.older, withPlatforms)
		after := traitsOf(p.newer, withPlatforms)
		change.Gained = onlyIn(after, before)
		change.Lost = onlyIn(before, after)
	}
	return change
}

// traitsOf returns what can change of an image beside its digest. Names by digest follow from the others.
func traitsOf(held *catalogImage, withPlatforms bool) map[string]bool {
	traits := map[string]bool{"pause": held.pause}
	for _, setting := range held.settings.Enabled() {
		traits[setting] = true
	}
	for _, name := range held.names {
		source, err := image.ParseName(name)
		traits["name "+name] = err == nil && source.Tag != ""
	}
	for _, variant := range held.variants {
		traits["platform "+platforms.Format(variant.platform)] = withPlatforms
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
