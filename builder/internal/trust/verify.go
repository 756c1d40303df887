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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Source is where an image's signatures are: a registry, a local archive or a bundle. Nothing that it says is believed.
type Source interface {
	bundle.Blobs
	// Attachments returns what is attached to subject. If it could not find out, that is an error, not an empty list.
	Attachments(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error)
}

// Verdict says why an image was accepted.
type Verdict struct {
	// Signers has one entry for each rule that asked for a signature.
	Signers []image.Signer
	// Used are the attachments that hold their signatures.
	Used []bundle.Attachment
}

// verifier checks signatures of one kind.
type verifier interface {
	// reads reports whether a layer of this media type may hold a signature of its kind.
	reads(mediaType string) bool
	// verify returns who signed the subject, or why the signature does not count.
	verify(ctx context.Context, subject subject, candidate signature) (image.Signer, error)
}

// subject is what must have been signed: the index or manifest that the image's names lead to.
// All else is reached from it by digest.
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
func (p *Policy) Verify(ctx context.Context, source Source, entry bundle.Image) (Verdict, error) {
	verdict, err := p.verify(ctx, source, entry)
	if ctx.Err() != nil {
		return Verdict{}, context.Cause(ctx)
	}
	if err != nil {
		return Verdict{}, failure.Untrusted.Mark(fmt.Errorf("refusing %q: %w", entry.Source, err))
	}
	return verdict, nil
}

func (p *Policy) verify(ctx context.Context, source Source, entry bundle.Image) (Verdict, error) {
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
		signer, used, err := findSignature(ctx, source, d.rule.verifier, subject{d.repository, entry.Target})
		if err != nil {
			return Verdict{}, fmt.Errorf("trust rule %q, which matches %s: %w", d.rule.pattern, d.repository, err)
		}
		signer.Rule = d.rule.pattern.String()
		signer.Signature = used.Manifest.Digest
		verdict.Signers = append(verdict.Signers, signer)
		verdict.Used = append(verdict.Used, used)
	}
	return verdict, nil
}

// checkDigestNames keeps a signed image from standing in for one that a pod asks for by digest.
func checkDigestNames(entry bundle.Image) error {
	for _, name := range entry.Names {
		_, named, byDigest := strings.Cut(name, "@")
		if byDigest && named != entry.Target.Digest.String() {
			return fmt.Errorf("it has the name %q, but the digest %s", name, entry.Target.Digest)
		}
	}
	return nil
}

// findSignature returns the first signature that v accepts, in an order that does not depend on the source.
// A bad one beside it does no harm, since anyone who can push can attach one.
func findSignature(ctx context.Context, source Source, v verifier, s subject) (image.Signer, bundle.Attachment, error) {
	attachments, err := source.Attachments(ctx, s.target.Digest)
	if err != nil {
		return image.Signer{}, bundle.Attachment{}, fmt.Errorf("looking up its signatures: %w", err)
	}
	var reasons []error
	for _, attachment := range bundle.SortAttachments(attachments) {
		layers, err := signatureLayers(ctx, source, v, attachment)
		if err != nil {
			reasons = append(reasons, err)
		}
		for _, layer := range layers {
			if len(reasons) >= maxSignatures {
				return image.Signer{}, bundle.Attachment{}, fmt.Errorf("it has more signatures than the limit of %d", maxSignatures)
			}
			signer, err := verifyLayer(ctx, source, v, s, layer)
			if err == nil {
				return signer, attachment, nil
			}
			reasons = append(reasons, err)
		}
	}
	return image.Signer{}, bundle.Attachment{}, refusal(s, len(attachments), reasons)
}

// signatureLayers goes by the layers' types, since cosign has not always filled in a referrer's own.
func signatureLayers(ctx context.Context, source Source, v verifier, attachment bundle.Attachment) ([]ocispec.Descriptor, error) {
	if !bundle.IsManifest(attachment.Manifest.MediaType) {
		return nil, nil
	}
	manifest, err := bundle.ReadManifest(ctx, source, attachment.Manifest)
	if err != nil {
		return nil, fmt.Errorf("reading an attachment: %w", err)
	}
	return slices.DeleteFunc(manifest.Layers, func(layer ocispec.Descriptor) bool { return !v.reads(layer.MediaType) }), nil
}

func verifyLayer(ctx context.Context, source Source, v verifier, s subject, layer ocispec.Descriptor) (image.Signer, error) {
	data, err := bundle.ReadBlob(ctx, source, layer)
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
