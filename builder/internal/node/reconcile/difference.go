//go:build linux

// Package reconcile holds the model that every node command shares: what the receipt wants,
// what containerd has, and the differences. Diagnose prints them; Install and Repair remove them.
package reconcile

import (
	"context"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// difference is how containerd falls short of one image of the receipt.
type difference struct {
	image receipt.Image
	// Of the image's names: those with no record, those without their pin, and those that now lead to another image.
	missing, unpinned, moved []string
	noContent, notUnpacked   bool
	// Only a deep check finds these.
	damagedBlobs []ocispec.Descriptor
	damagedFiles []containerd.File
}

// compare reads only metadata, unless a name has been pointed elsewhere.
// Names that were seen to be moved earlier stay so when their record goes.
func compare(ctx context.Context, image receipt.Image, have *containerd.State, movedEarlier []string) difference {
	d := difference{image: image}
	named := false // whether a record leads to our very blobs, and not just to the same image ID
	for _, name := range image.Names {
		record, ok := have.Records[name]
		exact := ok && record.Target.Digest == image.Target().Digest
		named = named || exact
		switch {
		case !ok && slices.Contains(movedEarlier, name):
			d.moved = append(d.moved, name)
		case !ok:
			d.missing = append(d.missing, name)
		case !exact && imageID(ctx, have, record) != image.ID():
			d.moved = append(d.moved, name)
		case image.Pin && !record.Pinned():
			d.unpinned = append(d.unpinned, name)
		}
	}
	if len(d.moved) == len(image.Names) {
		return d // with no name to hold it, containerd would collect whatever we restored
	}
	d.notUnpacked = image.Unpack && !have.Unpacked(image.Resolved())
	needed := image.Metadata() // CRI may discard the layers of an unpacked image
	if !image.Unpack {
		needed = image.Blobs()
	}
	d.noContent = (named || len(d.missing) > 0) && !hasAll(have, needed)
	return d
}

func hasAll(have *containerd.State, blobs []ocispec.Descriptor) bool {
	return !slices.ContainsFunc(blobs, func(b ocispec.Descriptor) bool { return !have.Has(b) })
}

// repairable leaves out moved names: whoever moved one meant it.
func (d difference) repairable() bool { return len(d.unpinned) > 0 || d.needsStaging() }

// needsStaging is true for a missing name even if the blobs are there, as only a lease can keep them there.
func (d difference) needsStaging() bool {
	return len(d.missing) > 0 || d.noContent || d.notUnpacked || d.damaged()
}

func (d difference) damaged() bool { return len(d.damagedBlobs)+len(d.damagedFiles) > 0 }

// describe says what is wrong, in a phrase that follows the image's name.
func (d difference) describe(snapshotter string) string {
	if len(d.missing) == len(d.image.Names) {
		return "the image was missing"
	}
	var parts []string
	add := func(applies bool, text string) {
		if applies {
			parts = append(parts, text)
		}
	}
	add(len(d.missing) > 0, "the name "+listed(d.missing)+" was missing")
	add(len(d.unpinned) > 0, "the pin on "+listed(d.unpinned)+" was missing")
	add(d.noContent && len(d.damagedBlobs) == 0, "blobs were missing")
	add(d.notUnpacked, "its snapshot in "+snapshotter+" was missing")
	add(d.damaged(), listed(d.damage())+" was damaged")
	return strings.Join(parts, ", ")
}

func (d difference) damage() []string {
	var names []string
	for _, f := range d.damagedFiles {
		names = append(names, f.Path)
	}
	for _, b := range d.damagedBlobs {
		names = append(names, "blob "+b.Digest.String())
	}
	return names
}

// listed keeps a line short even for an image with a name in every region.
func listed(names []string) string {
	if len(names) > 3 {
		return strings.Join(names[:3], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}

// without returns the items that none of others has.
func without[T comparable](items []T, others ...[]T) []T {
	gone := slices.Concat(others...)
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return slices.Contains(gone, item) })
}

// title is the name by which people know an image.
func title(image receipt.Image, pauseName string) string {
	for _, name := range []string{pauseName, image.Source} {
		if slices.Contains(image.Names, name) {
			return name
		}
	}
	return image.Names[0]
}

func hostPlatform() ocispec.Platform {
	return platforms.Normalize(ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH, Variant: platforms.DefaultSpec().Variant})
}

// imageID returns the ID of the image that a record leads to, or "" if its metadata cannot be read.
func imageID(ctx context.Context, have *containerd.State, record containerd.Record) digest.Digest {
	resolved, _ := bundle.Resolve(ctx, have.Blobs, record.Target, hostPlatform())
	return resolved.Config.Digest
}

// namesOf returns every name that leads to an image ID.
func namesOf(ctx context.Context, have *containerd.State, id digest.Digest) []string {
	ids := map[digest.Digest]digest.Digest{}
	var names []string
	for name, record := range have.Records {
		if _, known := ids[record.Target.Digest]; !known {
			ids[record.Target.Digest] = imageID(ctx, have, record)
		}
		if id != "" && ids[record.Target.Digest] == id {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// lookUp finds a record as CRI does.
func lookUp(have *containerd.State, name string) (containerd.Record, bool) {
	if normal, err := image.NormalizeName(name); err == nil {
		name = normal
	}
	record, ok := have.Records[name]
	return record, ok
}

func record(image receipt.Image) containerd.Record {
	r := containerd.Record{Target: image.Target(), Labels: map[string]string{containerd.SourceLabel: image.Source}}
	if image.Pin {
		r.Labels[containerd.PinLabel] = containerd.PinValue
	}
	return r
}
