package trust

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// NeededLayers returns the layers of signatures, which b must carry so that it can be verified on its own. Attestations are left
// out. In a Sigstore bundle they have a signature's media type, but they can be megabytes large, and they satisfy no rule.
func NeededLayers(ctx context.Context, b *bundle.Bundle) (map[digest.Digest]bool, error) {
	needed := map[digest.Digest]bool{}
	for _, entry := range b.Images {
		for _, attachment := range entry.Attachments {
			if !bundle.IsManifest(attachment.Manifest.MediaType) {
				continue
			}
			manifest, err := bundle.ReadManifest(ctx, b.Blobs, attachment.Manifest)
			if err != nil {
				return nil, err
			}
			hasPassed := slices.ContainsFunc(entry.Signers, func(signer image.Signer) bool { return signer.Signature == attachment.Manifest.Digest })
			if isLabelledAttestation(manifest.Annotations) && !hasPassed {
				continue
			}
			for _, layer := range manifest.Layers {
				if mayBeSignature(layer) {
					needed[layer.Digest] = true
				}
			}
		}
	}
	return needed, nil
}

func isLabelledAttestation(annotations map[string]string) bool {
	predicate := annotations[predicateKey]
	return predicate != "" && predicate != signaturePredicate
}

func mayBeSignature(layer ocispec.Descriptor) bool {
	return cosignFormats{}.reads(layer.MediaType) || isEnvelope(layer.MediaType)
}
