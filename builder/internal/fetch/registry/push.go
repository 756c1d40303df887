package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/singleflight"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// PushRequest says which images of a bundle go where.
type PushRequest struct {
	Bundle *bundle.Bundle
	// Host is the registry that receives all of the targets.
	Host    string
	Targets []PushTarget
	// Force allows a push that removes a platform from a tag, or that separates an image from its attachments.
	Force bool
	// Progress is called with the number of bytes of layers that the registry has so far.
	Progress func(done, total int64)
}

// PushTarget is an image, and the repository and tags that it gets.
type PushTarget struct {
	Image bundle.Image
	// Path is the repository without its host.
	Path string
	Tags []string
}

// pusher holds what the uploads of one push share.
type pusher struct {
	PushRequest
	client *Client
	// inBundle has every blob that the bundle lists, and isLayer has the layers among them.
	inBundle, isLayer map[digest.Digest]bool
	// needed has the indexes and manifests that the bundle's platforms run. The registry may refuse any other.
	needed map[digest.Digest]bool
	// hasAttachments has the subjects of all attachments.
	hasAttachments map[digest.Digest]bool
	uploads        singleflight.Group

	mu sync.Mutex
	// uploadedTo lists the repositories that have each blob. Another repository can mount the blob from the first.
	uploadedTo map[digest.Digest][]string
	// chunkSize is 0 until a request has been refused as too large.
	chunkSize   int64
	done, total int64
}

// pushedManifest is an index or a manifest as the registry has it.
type pushedManifest struct {
	ocispec.Descriptor
	data []byte
}

// Push copies images into a registry, and returns the digest that each target has there. That differs from the digest in
// the bundle only if the registry refuses entries of an index that none of the bundle's platforms runs.
//
// It first checks every target, and sends nothing if any check fails. Then it sends the images by digest, then
// their attachments, and the tags last. So a tag never points at an image whose signature has yet to arrive.
func (c *Client) Push(ctx context.Context, req PushRequest) ([]digest.Digest, error) {
	p, err := c.newPusher(ctx, req)
	if err != nil {
		return nil, err
	}
	var refusals []error
	for _, t := range req.Targets {
		refusals = append(refusals, p.onTarget(t, func(e *endpoint) error { return p.checkBeforeSending(ctx, e, t) }))
	}
	if err := errors.Join(refusals...); err != nil {
		return nil, err
	}

	pushed := make([]pushedManifest, len(req.Targets))
	for i, t := range req.Targets {
		err := p.onTarget(t, func(e *endpoint) (err error) {
			pushed[i], err = p.pushTree(ctx, e, t.Image.Target)
			if notFound(err) {
				return fmt.Errorf("%w: create the repository %q first, as ECR needs", err, t.Path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}

	// A tag that the registry will not let change must not keep the other repositories from being finished.
	attachErrs := p.pushAllAttachments(ctx)
	var digests []digest.Digest
	var errs []error
	for i, t := range req.Targets {
		digests = append(digests, pushed[i].Digest)
		errs = append(errs, p.onTarget(t, func(e *endpoint) error {
			if err := attachErrs[t.Path]; err != nil {
				return err
			}
			return p.tagImage(ctx, e, t, pushed[i])
		}))
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return digests, errors.Join(errs...)
}

func (c *Client) newPusher(ctx context.Context, req PushRequest) (*pusher, error) {
	b := req.Bundle
	metadata, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, err
	}
	var needed []ocispec.Descriptor
	hasAttachments := map[digest.Digest]bool{}
	for _, image := range b.Images {
		for _, platform := range b.PlatformsOf(image) {
			resolved, err := bundle.Resolve(ctx, b.Blobs, image.Target, platform)
			if err != nil {
				return nil, err
			}
			needed = append(append(needed, resolved.Indexes...), resolved.Manifest)
		}
		for _, attachment := range image.Attachments {
			hasAttachments[attachment.Subject] = true
		}
	}
	return &pusher{
		PushRequest:    req,
		client:         c,
		inBundle:       digestSet(slices.Concat(metadata, layers)),
		isLayer:        digestSet(layers),
		needed:         digestSet(needed),
		hasAttachments: hasAttachments,
		uploadedTo:     map[digest.Digest][]string{},
		total:          bundle.TotalSize(layers),
	}, nil
}

func digestSet(blobs []ocispec.Descriptor) map[digest.Digest]bool {
	set := map[digest.Digest]bool{}
	for _, blob := range blobs {
		set[blob.Digest] = true
	}
	return set
}

func (p *pusher) endpoint(path string) (*endpoint, error) {
	return p.client.endpoint(ownServer(p.Host), path, "pull,push")
}

// onTarget calls f with the target's repository, and names the target in any error.
func (p *pusher) onTarget(t PushTarget, f func(*endpoint) error) error {
	e, err := p.endpoint(t.Path)
	if err == nil {
		err = f(e)
	}
	if err != nil {
		return fmt.Errorf("pushing %q to %q: %w", t.Image.Source, p.Host+"/"+t.Path, err)
	}
	return nil
}

// withRetries calls f when a connection is free, and again while its failure is temporary.
func (p *pusher) withRetries(ctx context.Context, f func() error) error {
	return p.client.withConnection(ctx, func() error { return withKind(p.client.retry.Do(ctx, f)) })
}

// tagImage points the target's tags at an image that has been pushed. It checks each tag again,
// because only now is it known which entries of an index the registry has accepted.
func (p *pusher) tagImage(ctx context.Context, e *endpoint, t PushTarget, pushed pushedManifest) error {
	for _, tag := range t.Tags {
		current, err := p.readTagAfterSending(ctx, e, tag, pushed.Digest)
		if !p.Force {
			if err != nil {
				return unreadableTag(tag, err)
			}
			if err := p.checkPlatforms(ctx, e, tag, current, pushed); err != nil {
				return err
			}
		}
		if err := p.writeTag(ctx, e, tag, current, pushed); err != nil {
			return err
		}
	}
	return nil
}

// readTag returns the manifest under a tag, or nil if the tag does not exist.
func (p *pusher) readTag(ctx context.Context, e *endpoint, tag string) (data []byte, err error) {
	err = p.withRetries(ctx, func() (err error) {
		data, err = e.getTag(ctx, tag)
		return err
	})
	return data, err
}

// readTagAfterSending is like [pusher.readTag], but allows for Artifactory's 403 for a tag that does not exist:
// https://github.com/sigstore/cosign/issues/2973. A 403 has that meaning only if the manifest sent can be read back.
func (p *pusher) readTagAfterSending(ctx context.Context, e *endpoint, tag string, sent digest.Digest) ([]byte, error) {
	data, err := p.readTag(ctx, e, tag)
	if statusOf(err) == http.StatusForbidden && e.isReadable(ctx, sent) {
		return nil, nil
	}
	return data, err
}

// errTagNotReplaced marks a registry's refusal to change a tag that exists.
var errTagNotReplaced = errors.New("if tags are immutable there, delete the tag or push under another prefix")

// writeTag points a tag at a manifest, unless current shows that it already does.
// A registry with immutable tags may refuse even the same manifest again.
func (p *pusher) writeTag(ctx context.Context, e *endpoint, tag string, current []byte, manifest pushedManifest) error {
	if bytes.Equal(current, manifest.data) {
		return nil
	}
	err := p.withRetries(ctx, func() error { return e.putManifest(ctx, tag, manifest) })
	// ECR answers 400, and Harbor 412: https://github.com/sigstore/cosign/issues/3024, https://github.com/goharbor/harbor/issues/17332
	if current != nil && (isRejection(err) || statusOf(err) == http.StatusForbidden || statusOf(err) == http.StatusConflict) {
		return fmt.Errorf("replacing the tag %s: %w: %w", tag, withoutRemedy(err), errTagNotReplaced)
	}
	return err
}

func (e *endpoint) putManifest(ctx context.Context, reference string, manifest pushedManifest) error {
	put := request{method: http.MethodPut, path: "manifests/" + reference, header: http.Header{"Content-Type": {manifest.MediaType}}}
	_, err := e.exchange(ctx, put.withBody(manifest.data), http.StatusOK, http.StatusCreated, http.StatusAccepted)
	isDocker := manifest.MediaType == bundle.DockerManifest || manifest.MediaType == bundle.DockerIndex
	switch {
	case statusOf(err) == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("%w: a manifest cannot be sent in chunks, so raise the proxy's limit above %d bytes", err, manifest.Size)
	case statusOf(err) == http.StatusUnsupportedMediaType && isDocker:
		// https://github.com/project-zot/zot/issues/4290
		return fmt.Errorf("%w: the registry takes no manifest in Docker's format: in Zot, add docker2s2 to http.compat", err)
	}
	return err
}
