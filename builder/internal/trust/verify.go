package trust

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// SignatureStore holds an image's signatures. It is a registry, a local archive or a bundle.
// Nothing that it returns is trusted until a signature has been verified.
type SignatureStore interface {
	bundle.Blobs
	// Search looks in each place where something may be attached to subject, and calls accept with what it finds there.
	// It stops and returns nil when accept returns true. Otherwise its error names the places that it could not search.
	// If signatureRepository is not empty, that repository is searched too.
	Search(ctx context.Context, subject digest.Digest, signatureRepository string, accept func([]bundle.Attachment) bool) error
}

// Verdict says why an image was accepted.
type Verdict struct {
	// Signers has one entry for each rule that asked for a signature.
	Signers []image.Signer
	// Used are the attachments that hold the accepted signatures.
	Used []bundle.Attachment
}

// verifier checks signatures of one kind.
type verifier interface {
	// reads reports whether a layer of this media type may hold a signature that this verifier understands.
	reads(mediaType string) bool
	// verify returns the signer of the subject, or the reason why the signature is not accepted.
	verify(ctx context.Context, subject subject, candidate signature) (image.Signer, error)
}

// subject is the index or manifest that the image's names point to, which is what must have been signed. Every other part of the
// image is reached from it by digest.
type subject struct {
	repository string
	target     ocispec.Descriptor
}

// signature is one layer of an attachment.
type signature struct {
	layer ocispec.Descriptor
	data  []byte
}

const (
	// maxSignatures bounds the signatures that are tried for one rule.
	maxSignatures = 1000
	// maxReasons bounds the reasons that a refusal lists.
	maxReasons = 4
)

// Verify checks an image against the policy. It reads none of the image's own blobs.
// The error names the image, the rule and the reason, and is of the kind [failure.Untrusted].
func (p *Policy) Verify(ctx context.Context, store SignatureStore, entry bundle.Image) (Verdict, error) {
	verdict, err := p.verify(ctx, store, entry)
	if ctx.Err() != nil {
		return Verdict{}, context.Cause(ctx)
	}
	if err != nil {
		return Verdict{}, failure.Untrusted.Mark(fmt.Errorf("refusing %q: %w", entry.Source, err))
	}
	return verdict, nil
}

func (p *Policy) verify(ctx context.Context, store SignatureStore, entry bundle.Image) (Verdict, error) {
	demands, err := p.demands(entry)
	if err != nil {
		return Verdict{}, err
	}
	var verdict Verdict
	for _, d := range demands {
		if d.rule.verifier == nil {
			continue
		}
		if err := checkDigestNames(entry); err != nil {
			return Verdict{}, err
		}
		signer, used, err := findSignature(ctx, store, d.rule, subject{d.repository, entry.Target})
		if err != nil {
			return Verdict{}, fmt.Errorf("trust rule %q, which matches %s: %w", d.rule.pattern, d.repository, err)
		}
		signer.Rule = d.rule.pattern.String()
		signer.Signature = used.Manifest.Digest
		if !slices.Contains(verdict.Signers, signer) { // Two files may have the same rule.
			verdict.Signers = append(verdict.Signers, signer)
			verdict.Used = append(verdict.Used, used)
		}
	}
	return verdict, nil
}

// checkDigestNames refuses an image that has a name with another image's digest. A pod that asks for that digest would otherwise
// get this image.
func checkDigestNames(entry bundle.Image) error {
	for _, name := range entry.Names {
		_, named, byDigest := strings.Cut(name, "@")
		if byDigest && named != entry.Target.Digest.String() {
			return fmt.Errorf("it has the name %q, but the digest %s", name, entry.Target.Digest)
		}
	}
	return nil
}

// findSignature returns the first signature that the rule accepts. One good signature is enough, so a bad signature
// or a place that cannot be searched matters only if no signature passes. Anyone who can push can attach a bad one.
func findSignature(ctx context.Context, store SignatureStore, r *rule, s subject) (image.Signer, bundle.Attachment, error) {
	search := signatureSearch{store: store, verifier: r.verifier, subject: s, tried: map[digest.Digest]bool{}}
	lookUpErr := store.Search(ctx, s.target.Digest, r.signatureRepository, func(found []bundle.Attachment) bool {
		return slices.ContainsFunc(bundle.SortAttachments(found), func(a bundle.Attachment) bool { return search.try(ctx, a) })
	})
	switch {
	case search.passed != nil:
		return search.signer, *search.passed, nil
	case len(search.reasons) >= maxSignatures:
		return image.Signer{}, bundle.Attachment{}, fmt.Errorf("it has more signatures than the limit of %d", maxSignatures)
	}
	err := refusal(s, len(search.tried), search.reasons)
	if lookUpErr != nil {
		err = fmt.Errorf("as far as could be seen, %w; looking up its signatures: %w", err, lookUpErr)
	}
	return image.Signer{}, bundle.Attachment{}, err
}

// signatureSearch records which attachments were tried for one rule, and the result.
type signatureSearch struct {
	store    SignatureStore
	verifier verifier
	subject  subject

	tried map[digest.Digest]bool
	// reasons holds one error for each signature that did not pass.
	reasons []error
	// passed is the attachment with the signature that passed, and signer made that signature.
	passed *bundle.Attachment
	signer image.Signer
}

// try verifies the signatures in an attachment, and reports whether the search is over.
func (s *signatureSearch) try(ctx context.Context, attachment bundle.Attachment) (done bool) {
	if s.tried[attachment.Manifest.Digest] {
		return false
	}
	s.tried[attachment.Manifest.Digest] = true
	layers, err := signatureLayers(ctx, s.store, s.verifier, attachment)
	if err != nil {
		s.reasons = append(s.reasons, err)
	}
	for _, layer := range layers {
		if len(s.reasons) >= maxSignatures {
			return true
		}
		signer, err := verifyLayer(ctx, s.store, s.verifier, s.subject, layer)
		if err == nil {
			s.passed, s.signer = &attachment, signer
			return true
		}
		s.reasons = append(s.reasons, err)
	}
	return false
}

// signatureLayers selects signatures by the media type of each layer. A referrer's artifactType cannot be used,
// because cosign has listed a wrong one: https://github.com/sigstore/cosign/issues/4641
func signatureLayers(ctx context.Context, store SignatureStore, v verifier, attachment bundle.Attachment) ([]ocispec.Descriptor, error) {
	if !bundle.IsManifest(attachment.Manifest.MediaType) {
		return nil, nil
	}
	manifest, err := bundle.ReadManifest(ctx, store, attachment.Manifest)
	if err != nil {
		return nil, fmt.Errorf("reading an attachment: %w", err)
	}
	return slices.DeleteFunc(manifest.Layers, func(layer ocispec.Descriptor) bool { return !v.reads(layer.MediaType) }), nil
}

func verifyLayer(ctx context.Context, store SignatureStore, v verifier, s subject, layer ocispec.Descriptor) (image.Signer, error) {
	data, err := bundle.ReadBlob(ctx, store, layer)
	if err != nil {
		return image.Signer{}, fmt.Errorf("reading a signature: %w", err)
	}
	return v.verify(ctx, s, signature{layer: layer, data: data})
}

func refusal(s subject, attachments int, reasons []error) error {
	switch {
	case attachments == 0:
		return fmt.Errorf("%s %w", s.target.Digest, errUnsigned)
	case len(reasons) == 0:
		return fmt.Errorf("%s has no signature of the kind that the rule asks for, though something else is attached to it", s.target.Digest)
	case len(reasons) == 1:
		return fmt.Errorf("%s has no valid signature: %w", s.target.Digest, reasons[0])
	}
	var listed []string
	for _, reason := range reasons {
		if len(listed) < maxReasons && !slices.Contains(listed, reason.Error()) {
			listed = append(listed, reason.Error())
		}
	}
	return fmt.Errorf("%s has no valid signature among %d: %s", s.target.Digest, len(reasons), strings.Join(listed, "; "))
}

var (
	errUnsigned   = errors.New("has no signature")
	errNotThisKey = errors.New("it was made with another key, or what it signs was changed")
)
