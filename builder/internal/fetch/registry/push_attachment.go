package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// pushAllAttachments sends the attachments of all targets, and returns the error for each repository path.
// It handles a whole repository at once, because two targets can share a subject, and an immutable tag can be written only once.
func (p *pusher) pushAllAttachments(ctx context.Context) map[string]error {
	byPath := map[string][]bundle.Attachment{}
	for _, t := range p.Targets {
		byPath[t.Path] = append(byPath[t.Path], t.Image.Attachments...)
	}
	errs := map[string]error{}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		e, err := p.endpoint(path)
		if err == nil {
			err = p.pushAttachments(ctx, e, bundle.SortAttachments(byPath[path]))
		}
		if err != nil {
			errs[path] = fmt.Errorf("its signatures and other attachments: %w", err)
		}
	}
	return errs
}

// attachmentTag is one of cosign's tags, or the fallback tag that lists the referrers of a subject.
type attachmentTag struct {
	name       string
	subject    digest.Digest
	isFallback bool
}

// pushAttachments sends attachments by digest, and then writes each tag that leads to them, once.
// The attachments that the repository already has stay.
func (p *pusher) pushAttachments(ctx context.Context, e *endpoint, attachments []bundle.Attachment) error {
	pushed := make([]pushedManifest, len(attachments))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(p.client.Connections())
	for i, a := range attachments {
		group.Go(func() (err error) {
			pushed[i], err = p.pushTree(groupCtx, e, a.Manifest)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	byTag := map[attachmentTag][]pushedManifest{}
	hasAPI := sync.OnceValue(func() bool { return e.hasReferrersAPI(ctx, attachments[0].Subject) })
	for i, a := range attachments {
		tag := attachmentTag{name: cmp.Or(a.Tag, bundle.SubjectTag(a.Subject, "")), subject: a.Subject, isFallback: a.Tag == ""}
		if !tag.isFallback || !hasAPI() {
			byTag[tag] = append(byTag[tag], pushed[i])
		}
	}
	group, groupCtx = errgroup.WithContext(ctx)
	group.SetLimit(p.client.Connections())
	for tag, manifests := range byTag {
		group.Go(func() error {
			err := p.addToTag(groupCtx, e, tag, manifests)
			switch {
			case !errors.Is(err, errTagNotReplaced):
				return err
			case !p.Force:
				return fmt.Errorf("%w, or pass --force to leave out what the tag lacks", err)
			}
			p.client.opts.Logger.Warn(fmt.Sprintf("in %s/%s, some attachments of %s cannot be found: %v", p.Host, e.path, tag.subject, err))
			return nil
		})
	}
	return group.Wait()
}

// hasReferrersAPI reports whether the registry lists referrers itself. If the API fails for any reason, the fallback tag
// is written. That does no harm where the API works after all, so a failure is not worth the wait for a retry.
func (e *endpoint) hasReferrersAPI(ctx context.Context, subject digest.Digest) bool {
	_, _, err := e.firstReferrersPage(ctx, subject)
	return err == nil
}

// addToTag merges manifests into what the tag holds now.
func (p *pusher) addToTag(ctx context.Context, e *endpoint, tag attachmentTag, manifests []pushedManifest) error {
	current, err := p.readTagAfterSending(ctx, e, tag.name, manifests[0].Digest)
	if err != nil {
		return fmt.Errorf("reading the tag %s, to keep what it holds: %w", tag.name, err)
	}
	merge := mergeLayers
	if tag.isFallback {
		merge = mergeReferrers
		if isSubjectItself(current, tag.subject) {
			current = nil
		}
	}
	merged, err := merge(current, manifests)
	if err != nil {
		return fmt.Errorf("the tag %s: %w", tag.name, err)
	}
	return p.writeTag(ctx, e, tag.name, current, pushedManifest{describeManifest(merged), merged})
}

var errOtherContent = errors.New("it holds something else there: delete it, and push again")

// mergeReferrers adds manifests to a list of referrers. It returns current itself if that lists them all.
func mergeReferrers(current []byte, manifests []pushedManifest) ([]byte, error) {
	index, ok := parseIndex(current)
	if current != nil && !ok {
		return nil, errOtherContent
	}
	listed, before := digestSet(index.Manifests), len(index.Manifests)
	for _, m := range manifests {
		if listed[m.Digest] {
			continue
		}
		var manifest ocispec.Manifest // An index has the same fields, except for the config.
		if err := json.Unmarshal(m.data, &manifest); err != nil {
			return nil, err
		}
		entry := bundle.Bare(m.Descriptor)
		entry.ArtifactType, entry.Annotations = cmp.Or(manifest.ArtifactType, manifest.Config.MediaType), manifest.Annotations
		index.Manifests = append(index.Manifests, entry)
	}
	if len(index.Manifests) == before {
		return current, nil
	}
	index.Versioned, index.MediaType = specs.Versioned{SchemaVersion: 2}, ocispec.MediaTypeImageIndex
	return json.Marshal(index)
}

// mergeLayers adds manifests to one of cosign's tags as cosign does: each layer is a signature of its own.
// If one side already has all of the layers, its bytes are kept.
func mergeLayers(current []byte, manifests []pushedManifest) ([]byte, error) {
	for _, m := range manifests {
		if current == nil || digest.FromBytes(current) == m.Digest {
			current = m.data
			continue
		}
		var ours, theirs ocispec.Manifest
		bothManifests := bundle.IsManifest(m.MediaType) && bundle.IsManifest(mediaType(current))
		if !bothManifests || json.Unmarshal(m.data, &ours) != nil || json.Unmarshal(current, &theirs) != nil {
			return nil, errOtherContent
		}
		added := layersNotIn(ours, theirs)
		switch {
		case len(added) == 0:
		case len(layersNotIn(theirs, ours)) == 0:
			current = m.data
		default:
			theirs.Layers = append(theirs.Layers, added...)
			var err error
			if current, err = json.Marshal(theirs); err != nil {
				return nil, err
			}
		}
	}
	return current, nil
}

// layersNotIn compares annotations too, because two signatures of one payload differ only in their annotations.
func layersNotIn(m, other ocispec.Manifest) []ocispec.Descriptor {
	return slices.DeleteFunc(slices.Clone(m.Layers), func(layer ocispec.Descriptor) bool {
		return slices.ContainsFunc(other.Layers, func(o ocispec.Descriptor) bool {
			return o.Digest == layer.Digest && maps.Equal(o.Annotations, layer.Annotations)
		})
	})
}
