package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// PushAttachment copies an attachment into the repository at path, so that it is found there as it was at its source.
// What is attached there already stays.
func (p *Pusher) PushAttachment(ctx context.Context, a bundle.Attachment, path string) error {
	e, err := p.client.endpoint(image.Mirror{Host: p.hostname, APIRoot: image.DefaultAPIRoot}, path, "pull,push")
	if err != nil {
		return err
	}
	data, err := bundle.ReadBlob(ctx, p.bundle.Blobs, a.Manifest)
	if err != nil {
		return err
	}
	if _, err := p.push(ctx, e, a.Manifest, nil); err != nil {
		return err
	}
	if a.Tag != "" {
		return p.tagAttachment(ctx, e, a.Tag, data)
	}
	return p.listReferrer(ctx, e, a, data)
}

func (p *Pusher) tagged(ctx context.Context, e *endpoint, tag string) (data []byte, err error) {
	err = p.try(ctx, func() (err error) {
		data, err = e.tagged(ctx, tag)
		return err
	})
	return data, err
}

func (p *Pusher) putTag(ctx context.Context, e *endpoint, tag string, data []byte) error {
	return p.putManifest(ctx, e, describeManifest(data), data, []string{tag}, false)
}

// tagAttachment adds to what one of cosign's tags holds, as cosign does: each layer is a signature of its own.
func (p *Pusher) tagAttachment(ctx context.Context, e *endpoint, tag string, data []byte) error {
	there, err := p.tagged(ctx, e, tag)
	if err != nil {
		return err
	}
	if there == nil {
		return p.putTag(ctx, e, tag, data)
	}
	if bytes.Equal(there, data) {
		return nil
	}
	var ours, theirs ocispec.Manifest
	bothManifests := bundle.IsManifest(mediaType(data)) && bundle.IsManifest(mediaType(there))
	if !bothManifests || json.Unmarshal(data, &ours) != nil || json.Unmarshal(there, &theirs) != nil {
		return fmt.Errorf("the tag %s holds something else there: delete it, and push again", tag)
	}
	added := layersNotIn(ours, theirs)
	switch {
	case len(added) == 0:
		return nil
	case len(layersNotIn(theirs, ours)) == 0:
		return p.putTag(ctx, e, tag, data)
	}
	theirs.Layers = append(theirs.Layers, added...)
	merged, err := json.Marshal(theirs)
	if err != nil {
		return err
	}
	return p.putTag(ctx, e, tag, merged)
}

// layersNotIn compares annotations too, since two signatures of one payload differ only there.
func layersNotIn(m, other ocispec.Manifest) []ocispec.Descriptor {
	return slices.DeleteFunc(slices.Clone(m.Layers), func(layer ocispec.Descriptor) bool {
		return slices.ContainsFunc(other.Layers, func(o ocispec.Descriptor) bool {
			return o.Digest == layer.Digest && maps.Equal(o.Annotations, layer.Annotations)
		})
	})
}

// listReferrer adds a referrer to its subject's list, if the registry keeps none itself.
func (p *Pusher) listReferrer(ctx context.Context, e *endpoint, a bundle.Attachment, data []byte) error {
	var listed []ocispec.Descriptor
	hasAPI := true
	err := p.try(ctx, func() (err error) {
		listed, err = e.referrers(ctx, a.Subject)
		if lacksReferrersAPI(err) {
			hasAPI = false
			listed, err = e.taggedReferrers(ctx, a.Subject)
		}
		return err
	})
	known := slices.ContainsFunc(listed, func(d ocispec.Descriptor) bool { return d.Digest == a.Manifest.Digest })
	if err != nil || hasAPI || known {
		return err
	}
	var manifest ocispec.Manifest // an index has these fields too, but for the config
	if err := json.Unmarshal(data, &manifest); err != nil {
		return err
	}
	entry := a.Manifest
	entry.ArtifactType = cmp.Or(manifest.ArtifactType, manifest.Config.MediaType)
	entry.Annotations = manifest.Annotations
	index, err := json.Marshal(ocispec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageIndex,
		Manifests: append(listed, entry),
	})
	if err != nil {
		return err
	}
	return p.putTag(ctx, e, bundle.SubjectTag(a.Subject, ""), index)
}
