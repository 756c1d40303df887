package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// `cosign save` and hauler list an image and its signatures under one name, and tell them apart by this annotation.
const (
	cosignKindKey      = "kind"
	cosignImage        = "dev.cosignproject.cosign/image"
	cosignIndex        = "dev.cosignproject.cosign/imageIndex"
	cosignSignatures   = "dev.cosignproject.cosign/sigs"
	cosignAttestations = "dev.cosignproject.cosign/atts"
)

// detach returns a bundle's images without what that bundle says of their extras, and their attachments.
// A new bundle carries, and records as verified, only what its own fetch was asked for and has seen.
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

// findAttachments knows how cosign, hauler, oras and containerd list attachments, and cosign's tags as any tool copies them.
func findAttachments(ctx context.Context, blobs bundle.Blobs, index ocispec.Index) []bundle.Attachment {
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
	return slices.DeleteFunc(all, func(a bundle.Attachment) bool { return bundle.CheckDescriptor(a.Manifest) != nil })
}

// attachmentsIn finds none in an entry that cannot be read. saved is the image that cosign saved under the entry's name.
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
