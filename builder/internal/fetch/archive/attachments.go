package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// `cosign save` and hauler list an image and its signatures under one name. This annotation says which entry is which.
const (
	cosignKindKey      = "kind"
	cosignImage        = "dev.cosignproject.cosign/image"
	cosignIndex        = "dev.cosignproject.cosign/imageIndex"
	cosignSignatures   = "dev.cosignproject.cosign/sigs"
	cosignAttestations = "dev.cosignproject.cosign/atts"
)

// detach separates a bundle's images from their attachments, and clears their recorded signers and their Whole flag. A new bundle
// carries only what its own fetch asked for, and records only the signers that its own fetch verified.
func detach(held []bundle.Image) (images []bundle.Image, attachments []bundle.Attachment) {
	for _, image := range held {
		attachments = append(attachments, image.Attachments...)
		image.Attachments = nil
		image.RecordedSigners = nil
		image.Whole = false
		images = append(images, image)
	}
	return images, attachments
}

// findAttachments returns the attachments in an OCI layout. It knows how cosign, hauler, oras and containerd store them,
// and it knows cosign's tags, whichever tool has copied those.
func findAttachments(ctx context.Context, blobs bundle.ListedFiles, index ocispec.Index) ([]bundle.Attachment, error) {
	saved := map[string]digest.Digest{}
	for _, entry := range index.Manifests {
		if slices.Contains([]string{cosignImage, cosignIndex}, entry.Annotations[cosignKindKey]) {
			saved[label(entry)] = entry.Digest
		}
	}
	var all []bundle.Attachment
	for _, entry := range index.Manifests {
		all = append(all, attachmentsIn(ctx, blobs, entry, saved[label(entry)])...)
	}
	if len(saved) > 0 {
		unlisted, err := unlistedReferrers(ctx, blobs)
		if err != nil {
			return nil, fmt.Errorf("looking for signatures among its blobs: %w", err)
		}
		all = append(all, unlisted...)
	}
	return slices.DeleteFunc(all, func(a bundle.Attachment) bool { return bundle.CheckDescriptor(a.Manifest) != nil }), nil
}

// unlistedReferrers finds the manifests that have a subject among all of a layout's blobs. `cosign save` of cosign 3
// writes its signatures there and does not list them in index.json: https://github.com/sigstore/cosign/pull/4626
//
// Other layouts are not searched in this way, because a signature that was removed from their index.json may still be a blob.
func unlistedReferrers(ctx context.Context, files bundle.ListedFiles) ([]bundle.Attachment, error) {
	blobs, err := files.ListBlobs()
	if err != nil {
		return nil, err
	}
	var found []bundle.Attachment
	for _, blob := range blobs {
		blob.MediaType = ocispec.MediaTypeImageManifest
		if blob.Size > bundle.MaxManifestSize {
			continue
		}
		// Most blobs are layers and configs, which do not parse or have no subject.
		if manifest, err := bundle.ReadManifest(ctx, files, blob); err == nil && manifest.Subject != nil {
			found = append(found, bundle.Attachment{Subject: manifest.Subject.Digest, Manifest: blob})
		}
	}
	return found, nil
}

// attachmentsIn returns the attachments that an entry of index.json stands for, or none if the entry cannot be read. saved is the
// image that cosign saved under the entry's name.
func attachmentsIn(ctx context.Context, blobs bundle.Blobs, entry ocispec.Descriptor, saved digest.Digest) []bundle.Attachment {
	subject, suffix, tagged := subjectTagOf(entry, saved)
	var found []bundle.Attachment
	switch {
	case tagged && suffix != "":
		found = append(found, bundle.Attachment{Subject: subject, Manifest: bundle.Bare(entry), Tag: bundle.SubjectTag(subject, suffix)})
	case tagged && bundle.IsIndex(entry.MediaType):
		list, _ := bundle.ReadIndex(ctx, blobs, entry)
		for _, referrer := range list.Manifests {
			found = append(found, bundle.Attachment{Subject: subject, Manifest: bundle.Bare(referrer)})
		}
	case bundle.EntryName(entry) == "" && bundle.IsIndexOrManifest(entry.MediaType) && bundle.CheckDescriptor(entry) == nil:
		var manifest struct{ Subject *ocispec.Descriptor }
		data, err := bundle.ReadBlob(ctx, blobs, entry)
		if err == nil && json.Unmarshal(data, &manifest) == nil && manifest.Subject != nil {
			found = append(found, bundle.Attachment{Subject: manifest.Subject.Digest, Manifest: bundle.Bare(entry)})
		}
	}
	return found
}

// subjectTagOf reads the tag that an entry has, or would have in a registry.
func subjectTagOf(entry ocispec.Descriptor, saved digest.Digest) (subject digest.Digest, suffix string, ok bool) {
	switch entry.Annotations[cosignKindKey] {
	case cosignSignatures:
		return saved, bundle.SignatureSuffix, saved.Validate() == nil
	case cosignAttestations:
		return saved, bundle.AttestationSuffix, saved.Validate() == nil
	}
	name := cmp.Or(bundle.EntryName(entry), entry.Annotations[ocispec.AnnotationRefName])
	return bundle.ParseSubjectTag(name[strings.LastIndex(name, ":")+1:])
}
