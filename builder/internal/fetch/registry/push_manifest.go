package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// errIncomplete marks a manifest that the registry does not accept, because the bundle lacks it or some of its blobs.
var errIncomplete = errors.New("the bundle lacks part of it")

// pushTree sends an index or a manifest by its digest, after everything that it lists.
func (p *pusher) pushTree(ctx context.Context, e *endpoint, desc ocispec.Descriptor) (pushedManifest, error) {
	pushed := pushedManifest{Descriptor: desc}
	if !p.inBundle[desc.Digest] {
		// The bundle of another platform may have brought this manifest, and the index must not lose it.
		present, err := p.hasManifest(ctx, e, desc.Digest)
		if err == nil && !present {
			err = errIncomplete
		}
		return pushed, err
	}
	var err error
	if pushed.data, err = bundle.ReadBlob(ctx, p.Bundle.Blobs, desc); err != nil {
		return pushed, err
	}
	if bundle.IsIndex(desc.MediaType) {
		return p.pushIndex(ctx, e, pushed)
	}
	return pushed, p.pushManifest(ctx, e, pushed)
}

// hasManifest reports whether the registry has a manifest. A denial counts as no, because an account may be allowed only
// to push, and because Quay answers 401 for a repository that does not exist yet: https://github.com/giantswarm/retagger/pull/353
func (p *pusher) hasManifest(ctx context.Context, e *endpoint, d digest.Digest) (bool, error) {
	err := p.withRetries(ctx, func() error {
		_, err := e.headManifest(ctx, d)
		return err
	})
	if isRejection(err) || isDenied(err) {
		return false, nil
	}
	return err == nil, err
}

func (p *pusher) pushManifest(ctx context.Context, e *endpoint, pushed pushedManifest) error {
	manifest, err := bundle.ReadManifest(ctx, p.Bundle.Blobs, pushed.Descriptor)
	if err != nil {
		return err
	}
	var lacking []ocispec.Descriptor
	group, groupCtx := errgroup.WithContext(ctx)
	for _, blob := range append(manifest.Layers, manifest.Config) {
		if p.inBundle[blob.Digest] {
			group.Go(func() error { return p.pushBlob(groupCtx, e, blob) })
		} else {
			lacking = append(lacking, blob)
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// CNCF Distribution answers 500 to the foreign layers of a Windows image, and a retry would not help:
	// https://github.com/distribution/distribution/issues/2795
	hasForeignLayers := slices.ContainsFunc(lacking, func(layer ocispec.Descriptor) bool { return len(layer.URLs) > 0 })
	err = p.putByDigest(ctx, e, pushed, hasForeignLayers)
	if len(lacking) > 0 && isRejection(err) {
		return errIncomplete
	}
	return err
}

// pushIndex sends an index. If the registry rejects it for the entries that it lacks, an index without them is sent.
func (p *pusher) pushIndex(ctx context.Context, e *endpoint, pushed pushedManifest) (pushedManifest, error) {
	index, err := bundle.ReadIndex(ctx, p.Bundle.Blobs, pushed.Descriptor)
	if err != nil {
		return pushed, err
	}
	accepted, err := p.pushEntries(ctx, e, index.Manifests)
	if err != nil {
		return pushed, err
	}
	whole := slices.EqualFunc(accepted, index.Manifests, func(a, b ocispec.Descriptor) bool { return a.Digest == b.Digest })
	err = p.putByDigest(ctx, e, pushed, false)
	if whole || !isRejection(err) {
		return pushed, err
	}
	if p.hasAttachments[pushed.Digest] && !p.Force {
		return pushed, fmt.Errorf("%w: the registry takes only some entries of the index %s, and a signature would not hold for a smaller index. "+
			"No tag was changed. Configure the registry to take every entry, or pass --force", err, pushed.Digest)
	}

	index.Manifests = accepted
	if pushed.data, err = json.Marshal(index); err != nil {
		return pushed, err
	}
	pushed.Digest, pushed.Size, pushed.Data = digest.FromBytes(pushed.data), int64(len(pushed.data)), nil
	return pushed, p.putByDigest(ctx, e, pushed, false)
}

// pushEntries sends the entries of an index, and returns those that the registry accepted, as the registry has them.
func (p *pusher) pushEntries(ctx context.Context, e *endpoint, entries []ocispec.Descriptor) ([]ocispec.Descriptor, error) {
	var accepted []ocispec.Descriptor
	rejection := errIncomplete
	for _, entry := range entries {
		pushed, err := p.pushTree(ctx, e, entry)
		switch {
		case err == nil:
			accepted = append(accepted, pushed.Descriptor)
		case p.needed[entry.Digest]:
			return nil, err
		case isRejection(err):
			rejection = err
		case !errors.Is(err, errIncomplete) && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	if len(accepted) == 0 {
		return nil, rejection
	}
	return accepted, nil
}

// putByDigest sends a manifest that the registry lacks. If rejectsWith500 is set, a 500 is errIncomplete and is not retried.
func (p *pusher) putByDigest(ctx context.Context, e *endpoint, manifest pushedManifest, rejectsWith500 bool) error {
	return p.withRetries(ctx, func() error {
		if _, err := e.headManifest(ctx, manifest.Digest); err == nil {
			return nil
		}
		err := e.putManifest(ctx, manifest.Digest.String(), manifest)
		if rejectsWith500 && statusOf(err) == http.StatusInternalServerError {
			return errIncomplete
		}
		return err
	})
}

// isRejection reports whether the registry objects to a manifest's content. Registries use different statuses for that. ECR uses
// 405: https://github.com/opcr-io/policy/issues/149
func isRejection(err error) bool {
	switch statusOf(err) {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusPreconditionFailed,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	}
	return false
}
