package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// checkBeforeSending refuses a target whose push would remove a platform from a tag, or could separate the image
// from its attachments. It only reads from the registry.
func (p *pusher) checkBeforeSending(ctx context.Context, e *endpoint, t PushTarget) error {
	if p.Force {
		return nil
	}
	if err := p.checkAttachmentsHold(ctx, e, t.Image); err != nil {
		return err
	}
	data, err := bundle.ReadBlob(ctx, p.Bundle.Blobs, t.Image.Target)
	if err != nil {
		return err
	}
	for _, tag := range t.Tags {
		current, err := p.readTag(ctx, e, tag)
		switch {
		case isDenied(err):
			// The tag or the repository may simply not exist. tagImage finds out, before it changes the tag.
		case err != nil:
			return unreadableTag(tag, err)
		default:
			if err := p.checkPlatforms(ctx, e, tag, current, pushedManifest{t.Image.Target, data}); err != nil {
				return err
			}
		}
	}
	return nil
}

// unreadableTag adds advice if the registry works, but will not show the tag. Harbor answers 412 for an image
// that its policy blocks: https://github.com/GoogleContainerTools/kaniko/issues/2852
func unreadableTag(tag string, err error) error {
	if isDenied(err) || isRejection(err) || errors.As(err, new(notManifestError)) {
		return fmt.Errorf("reading the tag %s, to see which platforms it has: %w: let this account pull the tag, or pass --force to replace it unseen", tag, withoutRemedy(err))
	}
	return err
}

// checkAttachmentsHold refuses an index that has attachments and that would be incomplete in the registry.
// Many registries reject such an index, and the smaller index that they accept has another digest.
func (p *pusher) checkAttachmentsHold(ctx context.Context, e *endpoint, image bundle.Image) error {
	if len(image.Attachments) == 0 {
		return nil
	}
	metadata, err := bundle.Metadata(ctx, p.Bundle.Blobs, image.Target)
	if err != nil {
		return err
	}
	for _, index := range metadata {
		if !bundle.IsIndex(index.MediaType) || !p.hasAttachments[index.Digest] {
			continue
		}
		complete, err := p.hasManifest(ctx, e, index.Digest)
		if err == nil && !complete {
			complete, err = afterPush{pusher: p, endpoint: e}.isComplete(ctx, index)
		}
		if err != nil && !isDenied(err) {
			return err
		}
		if !complete {
			return fmt.Errorf("the bundle has a signature or another attachment of the index %s, but only some entries of that index. "+
				"Many registries take only a smaller index then, for which no signature holds: "+
				"fetch the bundle with --platform all, and with no \"platforms\" on this image, or pass --force", index.Digest)
		}
	}
	return nil
}

// checkPlatforms refuses to replace current with next under a tag, if a platform that can be pulled now could no longer be pulled.
func (p *pusher) checkPlatforms(ctx context.Context, e *endpoint, tag string, current []byte, next pushedManifest) error {
	if current == nil || bytes.Equal(current, next.data) {
		return nil
	}
	old := describeManifest(current)
	view := afterPush{pusher: p, endpoint: e, known: map[digest.Digest][]byte{old.Digest: current, next.Digest: next.data}}
	before, after := manifestsByPlatform{}, manifestsByPlatform{}
	if err := errors.Join(before.add(ctx, view, old, 0), after.add(ctx, view, next.Descriptor, 0)); err != nil {
		return unreadableTag(tag, err)
	}
	var lost []string
	for _, platform := range slices.Sorted(maps.Keys(before)) {
		// Where the registry denies a look, the platform counts as there before and as missing after.
		stays, err := view.anyComplete(ctx, after[platform])
		if err != nil && !isDenied(err) {
			return err
		}
		if stays {
			continue
		}
		was, err := view.anyComplete(ctx, before[platform])
		if err != nil && !isDenied(err) {
			return unreadableTag(tag, err)
		}
		if was || err != nil {
			lost = append(lost, platform)
		}
	}
	if len(lost) == 0 {
		return nil
	}
	remedy := "the new image is not built for that, so push it under another prefix"
	if !slices.ContainsFunc(lost, func(platform string) bool { return after[platform] == nil }) {
		wanted := slices.Concat(bundle.PlatformNames(p.Bundle.Platforms), lost)
		slices.Sort(wanted)
		remedy = "fetch the bundle with --platform " + strings.Join(slices.Compact(wanted), " --platform ")
	}
	return fmt.Errorf("the tag %s would lose %.1000s: %.2000s, or pass --force", tag, strings.Join(lost, " and "), remedy)
}

// manifestsByPlatform lists the manifests of an image under names such as "linux/arm64".
type manifestsByPlatform map[string][]ocispec.Descriptor

// add adds the manifests at or below desc. It skips attestations, other artifacts, and manifests that are nowhere to be found.
func (m manifestsByPlatform) add(ctx context.Context, blobs bundle.Blobs, desc ocispec.Descriptor, depth int) error {
	var err error
	switch {
	case bundle.IsIndex(desc.MediaType) && depth < bundle.MaxIndexDepth:
		var index ocispec.Index
		index, err = bundle.ReadIndex(ctx, blobs, desc)
		for i := 0; err == nil && i < len(index.Manifests); i++ {
			err = m.add(ctx, blobs, index.Manifests[i], depth+1)
		}
	case bundle.IsManifest(desc.MediaType):
		var platform ocispec.Platform
		platform, err = platformOf(ctx, blobs, desc)
		if platform.Architecture != "" && platform.OS != "unknown" {
			name := platforms.Format(platforms.Normalize(platform))
			m[name] = append(m[name], desc)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// platformOf returns the platform that a manifest's descriptor states, or else the one in its config.
func platformOf(ctx context.Context, blobs bundle.Blobs, desc ocispec.Descriptor) (platform ocispec.Platform, err error) {
	if desc.Platform != nil {
		return *desc.Platform, nil
	}
	manifest, err := bundle.ReadManifest(ctx, blobs, desc)
	if err != nil {
		return platform, err
	}
	config, err := bundle.ReadBlob(ctx, blobs, manifest.Config)
	_ = json.Unmarshal(config, &platform) // The config of an artifact need not be JSON. It then has no platform.
	return platform, err
}

// afterPush shows a repository as it will be after the push: the blobs of the bundle, and those that the registry has now.
type afterPush struct {
	pusher   *pusher
	endpoint *endpoint
	// known holds manifests that have already been read.
	known map[digest.Digest][]byte
}

// Open implements [bundle.Blobs] for indexes, manifests and configs.
func (v afterPush) Open(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
	if v.pusher.inBundle[desc.Digest] {
		return v.pusher.Bundle.Blobs.Open(ctx, desc)
	}
	data, ok := v.known[desc.Digest]
	if !ok {
		err := v.pusher.withRetries(ctx, func() (err error) {
			data, err = v.endpoint.get(ctx, documentOf(desc))
			return err
		})
		if notFound(err) {
			return nil, fs.ErrNotExist
		}
		if err != nil {
			return nil, err
		}
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (v afterPush) anyComplete(ctx context.Context, manifests []ocispec.Descriptor) (bool, error) {
	for _, manifest := range manifests {
		if complete, err := v.isComplete(ctx, manifest); complete || err != nil {
			return complete, err
		}
	}
	return false, nil
}

// isComplete reports whether an index or a manifest is there with everything that it lists.
func (v afterPush) isComplete(ctx context.Context, desc ocispec.Descriptor) (bool, error) {
	tree, err := bundle.ReadTree(ctx, v, desc)
	for _, layer := range tree.Layers {
		if err == nil && !v.pusher.inBundle[layer.Digest] {
			err = v.pusher.withRetries(ctx, func() error { return v.endpoint.headBlob(ctx, layer.Digest) })
		}
	}
	if errors.Is(err, fs.ErrNotExist) || notFound(err) {
		return false, nil
	}
	return err == nil, err
}
