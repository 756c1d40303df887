package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// noteInvalidNames adds a note about names that CRI could never look up.
func (r *reader) noteInvalidNames(index ocispec.Index, saved []savedImage) {
	var names []string
	for _, entry := range index.Manifests {
		names = append(names, bundle.StatedName(entry))
	}
	for _, held := range saved {
		names = append(names, held.RepoTags...)
	}
	var invalid []string
	for _, name := range names {
		if _, err := image.NormalizeName(name); err != nil && name != "" {
			invalid = append(invalid, fmt.Sprintf("%.300q", name))
		}
	}
	if len(invalid) > 0 {
		r.note("leaving out the names that are not valid, so that no pod could use them: %s", list(invalid))
	}
}

// withoutArtifacts leaves out signatures, charts and other artifacts. Such an entry may have the same name as an image.
func (r *reader) withoutArtifacts(ctx context.Context, entries []ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	var images []ocispec.Descriptor
	var leftOut []string
	verdicts := map[digest.Digest]error{}
	for _, entry := range entries {
		if _, known := verdicts[entry.Digest]; !known {
			verdicts[entry.Digest] = r.refuseArtifact(ctx, entry)
		}
		if verdicts[entry.Digest] == nil {
			images = append(images, entry)
		} else {
			leftOut = append(leftOut, cmp.Or(label(entry), entry.Digest.String()))
		}
	}
	switch {
	case len(entries) == 0:
		return nil, errNoImage
	case len(images) == 0:
		return nil, verdicts[entries[0].Digest]
	case len(leftOut) > 0:
		r.note("not baking the signatures, charts or other artifacts that it lists under %s: they are no images", list(leftOut))
	}
	return images, nil
}

// refuseArtifact returns an error that names the artifact's type if entry is certainly not an image. An entry that cannot be read
// is left for [bundle.Resolve] to refuse.
func (r *reader) refuseArtifact(ctx context.Context, entry ocispec.Descriptor) error {
	if !bundle.IsIndex(entry.MediaType) {
		return r.refuseArtifactManifest(ctx, entry)
	}
	index, err := bundle.ReadIndex(ctx, r.store, entry)
	if err != nil {
		return nil //nolint:nilerr // Resolve refuses it, with the cause
	}
	var refusal error
	for _, child := range index.Manifests {
		runs := child.Platform != nil && child.Platform.OS != "unknown"
		if runs || bundle.IsIndex(child.MediaType) {
			return nil
		}
		refusal = r.refuseArtifactManifest(ctx, child)
		if refusal == nil {
			return nil
		}
	}
	return refusal
}

func (r *reader) refuseArtifactManifest(ctx context.Context, entry ocispec.Descriptor) error {
	if _, err := bundle.ReadImage(ctx, r.store, entry); errors.Is(err, bundle.ErrArtifact) {
		return err
	}
	return nil
}

// withoutParts leaves out the entries that have no label and are children of another entry's index. oras lists such children in
// index.json.
func (r *reader) withoutParts(ctx context.Context, entries []ocispec.Descriptor) []ocispec.Descriptor {
	read := map[digest.Digest]bool{}
	isPart := map[digest.Digest]bool{}
	for _, entry := range entries {
		if !bundle.IsIndex(entry.MediaType) || read[entry.Digest] {
			continue
		}
		read[entry.Digest] = true
		index, _ := bundle.ReadIndex(ctx, r.store, entry) // An index that cannot be read is left for [bundle.Resolve] to refuse.
		for _, child := range index.Manifests {
			isPart[child.Digest] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(entry ocispec.Descriptor) bool { return isPart[entry.Digest] && label(entry) == "" })
}

// settleNames returns entries in which each name has one digest. If a name is listed once for each platform, those entries become
// an index. Otherwise the last entry with the name keeps it, as with ctr and Docker.
func (r *reader) settleNames(ctx context.Context, entries []ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	claims := map[string][]ocispec.Descriptor{}
	labelled := map[digest.Digest]bool{}
	for _, entry := range entries {
		if name := label(entry); name != "" {
			claims[name] = append(claims[name], entry)
			labelled[entry.Digest] = true
		}
	}
	var settled []ocispec.Descriptor
	for _, entry := range entries {
		if !labelled[entry.Digest] {
			settled = append(settled, entry)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(claims)) {
		owner, err := r.owner(ctx, name, claims[name])
		if err != nil {
			return nil, err
		}
		settled = append(settled, owner)
	}
	return settled, nil
}

// owner returns the one entry that replaces all of the entries that claim a name.
func (r *reader) owner(ctx context.Context, name string, claims []ocispec.Descriptor) (ocispec.Descriptor, error) {
	last := claims[len(claims)-1]
	if !slices.ContainsFunc(claims, func(claim ocispec.Descriptor) bool { return claim.Digest != last.Digest }) {
		return last, nil
	}
	byPlatform := r.lastForEachPlatform(ctx, claims)
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}
	kept := map[digest.Digest]bool{}
	for _, platform := range slices.Sorted(maps.Keys(byPlatform)) {
		index.Manifests = append(index.Manifests, byPlatform[platform])
		kept[byPlatform[platform].Digest] = true
	}
	var displaced []string
	for _, claim := range claims {
		if !kept[claim.Digest] {
			displaced = append(displaced, claim.Digest.String())
		}
	}
	if len(displaced) > 0 {
		r.note("it lists several images as %.300q, so the last has that name, and not %s", name, list(displaced))
	}
	if len(index.Manifests) == 1 {
		return last, nil
	}
	entry, err := addDocument(r.store, index.MediaType, index)
	entry.Annotations = last.Annotations
	return entry, err
}

// lastForEachPlatform returns the last claim for each platform, as an entry for an index. A claim without a known platform, such
// as an index, replaces all claims before it.
func (r *reader) lastForEachPlatform(ctx context.Context, claims []ocispec.Descriptor) map[string]ocispec.Descriptor {
	byPlatform := map[string]ocispec.Descriptor{}
	seen := map[digest.Digest]bool{}
	for _, claim := range slices.Backward(claims) {
		if seen[claim.Digest] {
			continue
		}
		seen[claim.Digest] = true
		entry := bundle.Bare(claim)
		platform, known := bundle.PlatformOf(ctx, r.store, claim)
		if claim.Platform != nil {
			platform = platforms.Normalize(*claim.Platform)
		} else if !known {
			byPlatform[""] = entry
			break
		}
		entry.Platform = &platform
		if _, taken := byPlatform[platforms.Format(platform)]; !taken {
			byPlatform[platforms.Format(platform)] = entry
		}
	}
	return byPlatform
}
