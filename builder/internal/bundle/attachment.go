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

// Attachment is a signature, an attestation or an SBOM: a manifest that says something about another.
// Nothing here is signed, so it tells a reader where to look, and never what to believe.
type Attachment struct {
	// Subject is the index or manifest that it is attached to.
	Subject digest.Digest `json:"subject"`
	// Manifest is the attachment's own.
	Manifest ocispec.Descriptor `json:"manifest"`
	// Tag is the tag under which cosign keeps it, such as "sha256-HEX.sig". A referrer has none.
	Tag string `json:"tag,omitempty"`
}

// SortAttachments returns a copy in the one order that files have, with each attachment once.
func SortAttachments(list []Attachment) []Attachment {
	compare := func(a, b Attachment) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Manifest.Digest, b.Manifest.Digest))
	}
	sorted := slices.SortedFunc(slices.Values(list), compare)
	return slices.CompactFunc(sorted, func(a, b Attachment) bool { return compare(a, b) == 0 })
}

// MaxAttachments bounds what may be attached to one image.
const MaxAttachments = 1000

// ErrTooManyAttachments marks an image that is over [MaxAttachments].
var ErrTooManyAttachments = fmt.Errorf("it has more signatures and other attachments than the limit of %d", MaxAttachments)

// The endings of cosign's tags.
const (
	SignatureSuffix   = ".sig"
	AttestationSuffix = ".att"
	SBOMSuffix        = ".sbom"
)

// SubjectTag returns the tag of what is attached to subject. With no suffix it is that of the list of referrers,
// in a registry that lacks the API for them.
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

// AttachedTo returns those of list that are attached to subject.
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
		// `push` writes this tag, so it must not be one that an image could have.
		suffix := path.Ext(a.Tag)
		isCosignTag := slices.Contains([]string{SignatureSuffix, AttestationSuffix, SBOMSuffix}, suffix) && a.Tag == SubjectTag(a.Subject, suffix)
		if a.Tag != "" && !isCosignTag {
			return fmt.Errorf("the attachment %s has the tag %.200q, which is none of cosign's for %s", a.Manifest.Digest, a.Tag, a.Subject)
		}
	}
	return nil
}
