//go:build linux

package reconcile

import (
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// Plan is the work that would make an observed store as desired.
type Plan struct {
	Desired  Desired
	Observed *state.Observed
	Work     []Work
}

// Work is what is done for one image, in the order of its fields.
type Work struct {
	Difference
	// Mend has the positions of the layers whose snapshots are put right.
	Mend []int
	// Stage imports its blobs and, with Unpack, unpacks its layers, as far as the store lacks them.
	Stage, Unpack bool
	// Create makes records that do not exist, Put overwrites them, and Relabel sets their labels only.
	Create, Put, Relabel []string
	// Twins are stray names, each of which gets a record under the spelling that CRI looks for.
	Twins []string
	// Refill are damaged layers that no container needs. They come last, as they may be past mending.
	Refill []ocispec.Descriptor
}

// NewPlan compares, and returns the work for each image that needs any.
func NewPlan(desired Desired, observed *state.Observed) Plan {
	plan := Plan{Desired: desired, Observed: observed}
	mended := map[string]bool{} // images share snapshots
	for _, d := range Troubled(Compare(desired, observed)) {
		work := planNames(d, desired.Claim)
		// A missing name needs staging even if its blobs are there, as only a lease can keep them there.
		work.Stage = d.Has(MissingName, DeadName, OutdatedName, MissingBlob, DamagedBlob, NotUnpacked, LostSnapshot, DamagedSnapshot)
		work.Unpack = d.Image.Unpack || d.Has(LostSnapshot)

		damaged := d.Subjects(DamagedSnapshot)
		for position, name := range d.Image.ChainIDs() {
			if slices.Contains(damaged, name) && !mended[name] {
				mended[name] = true
				work.Mend = append(work.Mend, position)
			}
		}
		spares := d.Subjects(DamagedSpare)
		for _, layer := range d.Image.Layers {
			if slices.Contains(spares, layer.Digest.String()) {
				work.Refill = append(work.Refill, layer.Descriptor)
			}
		}
		plan.Work = append(plan.Work, work)
	}
	return plan
}

func planNames(d Difference, claim bool) Work {
	work := Work{Difference: d, Twins: d.Subjects(StrayName)}
	if claim {
		work.Put = d.Subjects(MissingName, OutdatedName, MissingPin)
	} else {
		work.Create = d.Subjects(MissingName) // never Put: someone may have taken the name in the meantime
		work.Put = d.Subjects(DeadName)
		work.Relabel = d.Subjects(MissingPin)
	}
	// CRI gives up on an image that it could not read when it started, and any event makes it look again.
	if d.Has(UnknownToCRI, MissingBlob) || d.IsDamaged() {
		work.Relabel = slices.DeleteFunc(slices.Clone(d.Held), func(name string) bool { return slices.Contains(work.Put, name) })
	}
	return work
}

// Images returns those that the plan has work for.
func (p Plan) Images() []receipt.Image {
	var images []receipt.Image
	for _, work := range p.Work {
		images = append(images, work.Image)
	}
	return images
}

// For returns the plan with only this work.
func (p Plan) For(work Work) Plan {
	p.Work = []Work{work}
	return p
}

// damagedBlobs returns the blobs of the plan's images whose files are known to be wrong.
func (p Plan) damagedBlobs() map[digest.Digest]bool {
	damaged := map[digest.Digest]bool{}
	for blob := range receipt.BlobsOf(p.Images()) {
		damaged[blob] = p.Observed.Blobs[blob] == state.Damaged
	}
	return damaged
}
