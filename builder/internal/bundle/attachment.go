package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Attachment is a signature, an attestation or an SBOM: a manifest that makes a statement about another manifest. These fields are
// not signed. They tell a reader where to look, and must not be trusted.
type Attachment struct {
	// Subject is the index or manifest that it is attached to.
	Subject digest.Digest `json:"subject"`
	// Manifest describes the attachment's own manifest.
	Manifest ocispec.Descriptor `json:"manifest"`
	// Tag is the tag under which cosign keeps it, such as "sha256-HEX.sig". A referrer has none.
	Tag string `json:"tag,omitempty"`
}

// SortAttachments returns a sorted copy without duplicates. Bundles always list attachments in this order.
func SortAttachments(list []Attachment) []Attachment {
	compare := func(a, b Attachment) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Manifest.Digest, b.Manifest.Digest))
	}
	sorted := slices.SortedFunc(slices.Values(list), compare)
	return slices.CompactFunc(sorted, func(a, b Attachment) bool { return compare(a, b) == 0 })
}

// MaxAttachments limits the number of attachments of one image.
const MaxAttachments = 1000

// ErrTooManyAttachments marks an image that is over [MaxAttachments].
var ErrTooManyAttachments = fmt.Errorf("it has more signatures and other attachments than the limit of %d", MaxAttachments)

// The endings of cosign's tags.
const (
	SignatureSuffix   = ".sig"
	AttestationSuffix = ".att"
	SBOMSuffix        = ".sbom"
)

// SubjectTag returns the tag under which cosign keeps attachments of subject. With an empty suffix, it returns the fallback tag,
// which lists the referrers in a registry that has no referrers API.
func SubjectTag(subject digest.Digest, suffix string) string {
	return fmt.Sprintf("%s-%.64s%s", subject.Algorithm(), subject.Encoded(), suffix)
}

// ParseSubjectTag is the inverse of [SubjectTag].
func ParseSubjectTag(tag string) (subject digest.Digest, suffix string, ok bool) {
	suffix = path.Ext(tag)
	subject = digest.Digest(strings.Replace(strings.TrimSuffix(tag, suffix), "-", ":", 1))
	known := slices.Contains([]string{"", SignatureSuffix, AttestationSuffix, SBOMSuffix}, suffix)
	return subject, suffix, known && subject.Validate() == nil
}

// AttachedTo returns the attachments in list whose subject is subject.
func AttachedTo(list []Attachment, subject digest.Digest) []Attachment {
	return slices.DeleteFunc(slices.Clone(list), func(a Attachment) bool { return a.Subject != subject })
}

func validateAttachments(list []Attachment) error {
	if len(list) > MaxAttachments {
		return ErrTooManyAttachments
	}
	for _, a := range list {
		if err := errors.Join(a.Subject.Validate(), CheckDescriptor(a.Manifest)); err != nil {
			return fmt.Errorf("an attachment: %w", err)
		}
		if !IsIndexOrManifest(a.Manifest.MediaType) {
			return fmt.Errorf("the attachment %s is of type %.200q, not a manifest", a.Manifest.Digest, a.Manifest.MediaType)
		}
		// `push` writes to this tag, so a bundle must not be able to name the tag of an image here.
		suffix := path.Ext(a.Tag)
		isCosignTag := slices.Contains([]string{SignatureSuffix, AttestationSuffix, SBOMSuffix}, suffix) && a.Tag == SubjectTag(a.Subject, suffix)
		if a.Tag != "" && !isCosignTag {
			return fmt.Errorf("the attachment %s has the tag %.200q, which is none of cosign's for %s", a.Manifest.Digest, a.Tag, a.Subject)
		}
	}
	return nil
}
