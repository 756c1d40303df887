package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// attachmentFinder finds what is attached to one image of the bundle. It implements trust.SignatureStore.
// Only one goroutine may use it.
type attachmentFinder struct {
	client *registry.Client
	// origins are where the image comes from, and then the signature repositories that trust rules have named.
	origins []origin
	// listedBy records the origin that listed each attachment. Its blobs are read from there.
	listedBy map[digest.Digest]origin
	// searching is the origin that [attachmentFinder.Search] is at.
	searching origin
}

// attachmentFinders returns one finder for each image of the description.
func (p *Plan) attachmentFinders() ([]*attachmentFinder, error) {
	var finders []*attachmentFinder
	byName := map[string]*attachmentFinder{}
	for _, image := range p.Description.Images {
		f := &attachmentFinder{client: p.session.client, listedBy: map[digest.Digest]origin{}}
		finders = append(finders, f)
		for _, name := range image.Names {
			byName[name] = f
		}
	}
	for _, source := range p.Sources {
		images, err := source.named(p.Description.PauseName)
		if err != nil {
			return nil, err
		}
		for _, image := range images {
			f := byName[image.Names[0]]
			if _, known := f.origin(source.origin.name); !known {
				f.origins = append(f.origins, source.origin)
			}
		}
	}
	return finders, nil
}

func (f *attachmentFinder) origin(name string) (origin, bool) {
	at := slices.IndexFunc(f.origins, func(o origin) bool { return o.name == name })
	if at < 0 {
		return origin{}, false
	}
	return f.origins[at], true
}

// Search implements trust.SignatureStore. It searches the signature repository first, if there is one.
func (f *attachmentFinder) Search(ctx context.Context, subject digest.Digest, signatureRepository string, accept func([]bundle.Attachment) bool) error {
	origins := slices.DeleteFunc(slices.Clone(f.origins), func(o origin) bool { return o.onlySignatures })
	if signatureRepository != "" {
		signatures, err := f.openSignatureRepository(ctx, signatureRepository)
		if err != nil {
			return err
		}
		origins = slices.Insert(origins, 0, signatures)
	}
	var errs []error
	for _, o := range origins {
		accepted := false
		f.searching = o
		err := o.searchSignatures(ctx, subject, func(found []bundle.Attachment) bool {
			for _, attachment := range found {
				f.listedBy[attachment.Manifest.Digest] = o
			}
			accepted = accept(found)
			return accepted
		})
		if accepted {
			return nil
		}
		if err != nil && o.onlySignatures {
			err = fmt.Errorf("in %s: %w", o.name, err)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Open implements [bundle.Blobs] for the attachments that Search has passed to its accept function.
func (f *attachmentFinder) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return f.searching.blobs().Open(ctx, blob)
}

func (f *attachmentFinder) openSignatureRepository(ctx context.Context, stated string) (origin, error) {
	name, err := image.ParseRepository(stated)
	if err != nil {
		return origin{}, err
	}
	if known, ok := f.origin(name); ok {
		return known, nil
	}
	repository, err := f.client.Repository(ctx, image.Source{Repository: name})
	if err != nil {
		return origin{}, err
	}
	opened := origin{name: name, repository: repository, onlySignatures: true}
	f.origins = append(f.origins, opened)
	return opened, nil
}

// everything returns what is attached to subject in any origin.
func (f *attachmentFinder) everything(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error) {
	var all []bundle.Attachment
	for _, o := range f.origins {
		found, err := o.attachments(ctx, subject)
		if err != nil {
			return nil, err
		}
		for _, attachment := range found {
			if _, known := f.listedBy[attachment.Manifest.Digest]; !known {
				f.listedBy[attachment.Manifest.Digest] = o
			}
		}
		all = append(all, found...)
	}
	return bundle.SortAttachments(all), nil
}

func (o origin) searchSignatures(ctx context.Context, subject digest.Digest, accept func([]bundle.Attachment) bool) error {
	if o.archive != nil {
		accept(bundle.AttachedTo(o.archive.Attachments, subject))
		return nil
	}
	return o.repository.SearchSignatures(ctx, subject, accept)
}

func (o origin) attachments(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error) {
	if o.archive != nil {
		return bundle.AttachedTo(o.archive.Attachments, subject), nil
	}
	return o.repository.Attachments(ctx, subject)
}

// allAttachments returns what is attached to the image's indexes and manifests in the bundle,
// and what is attached to those attachments in turn.
func (p *Plan) allAttachments(ctx context.Context, f *attachmentFinder, image bundle.Image) ([]bundle.Attachment, error) {
	subjects, err := p.subjects(ctx, f.origins[0].blobs(), image)
	if err != nil {
		return nil, err
	}
	var all []bundle.Attachment
	for i := 0; i < len(subjects); i++ {
		found, err := f.everything(ctx, subjects[i])
		if err != nil {
			return nil, err
		}
		for _, attachment := range found {
			manifest := attachment.Manifest
			if !bundle.IsIndexOrManifest(manifest.MediaType) {
				p.session.Logger.Warn(fmt.Sprintf("leaving out %s, which is attached to %s but is of type %.200q", manifest.Digest, image.Source, manifest.MediaType))
				continue
			}
			// An archive may hold a list of referrers without the referrers themselves.
			if err := bundle.Probe(ctx, f.listedBy[manifest.Digest].blobs(), manifest); errors.Is(err, fs.ErrNotExist) {
				p.session.Logger.Warn(fmt.Sprintf("leaving out %s, which is listed as attached to %s but is not there", manifest.Digest, image.Source))
				continue
			}
			all = append(all, attachment)
			if !slices.Contains(subjects, manifest.Digest) {
				subjects = append(subjects, manifest.Digest)
			}
		}
		if len(all) > bundle.MaxAttachments {
			return nil, bundle.ErrTooManyAttachments
		}
	}
	return bundle.SortAttachments(all), nil
}

// subjects returns the indexes and manifests of an image whose layers the bundle has.
func (p *Plan) subjects(ctx context.Context, blobs bundle.Blobs, image bundle.Image) ([]digest.Digest, error) {
	var held []ocispec.Descriptor
	if image.Whole {
		metadata, err := bundle.Metadata(ctx, blobs, image.Target)
		if err != nil {
			return nil, err
		}
		held = metadata
	}
	for _, platform := range p.Description.PlatformsOf(image) {
		resolved, err := bundle.Resolve(ctx, blobs, image.Target, platform)
		if err != nil {
			return nil, err
		}
		held = append(append(held, resolved.Indexes...), resolved.Manifest)
	}
	var subjects []digest.Digest
	for _, desc := range held {
		if bundle.IsIndexOrManifest(desc.MediaType) && !slices.Contains(subjects, desc.Digest) {
			subjects = append(subjects, desc.Digest)
		}
	}
	return subjects, nil
}
