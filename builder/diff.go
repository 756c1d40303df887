package builder

import (
	"context"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/diff"
)

// Difference is what changed between two locks, bundles or receipts. Each list is sorted by source.
type Difference struct {
	Old     DiffSide      `json:"old"`
	New     DiffSide      `json:"new"`
	Added   []ImageChange `json:"added"`
	Removed []ImageChange `json:"removed"`
	// Moved are the sources that have another digest, and those that replace another tag of the same repository.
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
	// OldSource is set for a moved image if the old side has another tag or digest of the same repository in place of Source.
	OldSource string `json:"old_source,omitempty"`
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
	older, err := catalog.Open(ctx, oldFile, catalog.Options{})
	if err != nil {
		return nil, err
	}
	newer, err := catalog.Open(ctx, newFile, catalog.Options{})
	if err != nil {
		return nil, err
	}
	result := diff.Compare(older, newer)
	public := func(change diff.Change) ImageChange { return ImageChange(change) }
	return &Difference{
		Old:      DiffSide{File: oldFile, Kind: string(older.Kind)},
		New:      DiffSide{File: newFile, Kind: string(newer.Kind)},
		Added:    convertAll(result.Added, public),
		Removed:  convertAll(result.Removed, public),
		Moved:    convertAll(result.Moved, public),
		Changed:  convertAll(result.Changed, public),
		NewBytes: result.NewBytes,
	}, nil
}
