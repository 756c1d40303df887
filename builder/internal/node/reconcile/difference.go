//go:build linux

package reconcile

import (
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Kind is a way in which the store falls short of an image.
type Kind int

// The kinds. A fault's subject is a name, unless the comment says otherwise.
const (
	// MissingName has no record.
	MissingName Kind = iota + 1
	// MissingPin leads to the image, and does not pin it.
	MissingPin
	// MovedName was pointed at another image. Whoever did that meant it, so it is never mended.
	MovedName
	// DeadName leads to an image whose metadata is gone, as after an older database was put back.
	DeadName
	// OutdatedName has a record that a bake must make its own.
	OutdatedName
	// StrayName is someone's name for the image that CRI reports, and then cannot look up to create a container.
	StrayName
	// UnknownToCRI has a sound record, which CRI has not loaded.
	UnknownToCRI
	// MissingBlob is a blob that a container needs, and that containerd does not list.
	MissingBlob
	// DamagedBlob is a blob that a container needs, and whose file is gone or wrong.
	DamagedBlob
	// DamagedSpare is a compressed layer whose file is gone or wrong. Containers start from its snapshot.
	DamagedSpare
	// NotUnpacked is a snapshot that was never made.
	NotUnpacked
	// LostSnapshot is one that was made, and is no longer listed. What is left of it keeps CRI from making it again.
	LostSnapshot
	// DamagedSnapshot is a snapshot whose files are gone or wrong.
	DamagedSnapshot
)

// Fault is one thing that is wrong with an image.
type Fault struct {
	Kind    Kind
	Subject string
	// Paths are the damaged files of a snapshot, if they are known.
	Paths []string
}

// Difference is how the store falls short of one image. It has no faults if the image is as desired.
type Difference struct {
	Image       receipt.Image
	Snapshotter string
	Faults      []Fault
	// Held are the names that lead to the image.
	Held []string
	// HasLayers means that containerd could unpack the image from its own blobs.
	HasLayers bool
}

func (d *Difference) add(kind Kind, subject string) {
	d.Faults = append(d.Faults, Fault{Kind: kind, Subject: subject})
}

// Has reports whether there is a fault of any of these kinds.
func (d Difference) Has(kinds ...Kind) bool {
	return slices.ContainsFunc(d.Faults, func(fault Fault) bool { return slices.Contains(kinds, fault.Kind) })
}

// Subjects returns those of the faults of these kinds.
func (d Difference) Subjects(kinds ...Kind) []string {
	var subjects []string
	for _, fault := range d.Faults {
		if slices.Contains(kinds, fault.Kind) {
			subjects = append(subjects, fault.Subject)
		}
	}
	return subjects
}

// NeedsWork reports whether a plan would do anything for the image.
func (d Difference) NeedsWork() bool {
	return slices.ContainsFunc(d.Faults, func(fault Fault) bool { return fault.Kind != MovedName })
}

// IsAbsent reports whether none of the image's names has a record.
func (d Difference) IsAbsent() bool {
	return len(d.Subjects(MissingName)) == len(d.Image.Names)
}

// IsDamaged reports whether any of the image's files is gone or wrong.
func (d Difference) IsDamaged() bool {
	return d.Has(DamagedBlob, DamagedSpare, DamagedSnapshot)
}

// StopsContainers reports whether a container of the image could not start from the node's own disk.
func (d Difference) StopsContainers() bool {
	if d.Has(MissingName, DeadName, UnknownToCRI, StrayName, MissingBlob, DamagedBlob, LostSnapshot, DamagedSnapshot) {
		return true
	}
	unpacksByItself := d.HasLayers && !state.IsRemote(d.Snapshotter)
	return d.Has(NotUnpacked) && !unpacksByItself
}

// Troubled returns those of differences that need work.
func Troubled(differences []Difference) []Difference {
	return slices.DeleteFunc(slices.Clone(differences), func(d Difference) bool { return !d.NeedsWork() })
}
