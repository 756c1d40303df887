package fetch

import (
	"cmp"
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
)

// finder finds what is attached to one image of the bundle, in each source that gives that image.
// It is a trust.Source, for one goroutine.
type finder struct {
	sources []*Source
	search  registry.Search
	found   map[digest.Digest][]bundle.Attachment
	// home is the source that listed each attachment.
	home map[digest.Digest]*Source
}

// finders returns one for each image of the description.
func (p *Plan) finders() ([]*finder, error) {
	search := registry.Search{Suffixes: []string{bundle.SignatureSuffix}, Everywhere: p.session.Referrers}
	if p.session.Referrers {
		search.Suffixes = append(search.Suffixes, bundle.AttestationSuffix, bundle.SBOMSuffix)
	}
	var finders []*finder
	byName := map[string]*finder{}
	for _, image := range p.Description.Images {
		f := &finder{search: search, found: map[digest.Digest][]bundle.Attachment{}, home: map[digest.Digest]*Source{}}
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
			if !slices.ContainsFunc(f.sources, func(s *Source) bool { return s.entry.Source == source.entry.Source }) {
				f.sources = append(f.sources, source)
			}
		}
	}
	return finders, nil
}

// Search implements trust.SignatureStore.
func (f *finder) Search(ctx context.Context, subject digest.Digest, _ string, accept func([]bundle.Attachment) bool) error {
	found, err := f.Attachments(ctx, subject)
	accept(found)
	return err
}

// Attachments asks each source once.
func (f *finder) Attachments(ctx context.Context, subject digest.Digest) ([]bundle.Attachment, error) {
	if found, known := f.found[subject]; known {
		return found, nil
	}
	var all []bundle.Attachment
	for _, source := range f.sources {
		found, err := source.origin.attachments(ctx, subject, f.search)
		if err != nil {
			return nil, err
		}
		for _, attachment := range found {
			f.home[attachment.Manifest.Digest] = cmp.Or(f.home[attachment.Manifest.Digest], source)
		}
		all = append(all, found...)
	}
	f.found[subject] = bundle.SortAttachments(all)
	return f.found[subject], nil
}

// Open implements [bundle.Blobs].
func (f *finder) Open(ctx context.Context, blob ocispec.Descriptor) (r io.ReadCloser, err error) {
	for _, source := range f.sources {
		r, err = source.origin.blobs().Open(ctx, blob)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return r, err
}

func (o origin) attachments(ctx context.Context, subject digest.Digest, search registry.Search) ([]bundle.Attachment, error) {
	if o.archive != nil {
		return bundle.AttachedTo(o.archive.Attachments, subject), nil
	}
	return o.repository.Attachments(ctx, subject, search)
}

// allAttachments returns what is attached to the manifests that the bundle has of an image, and to those attachments in turn.
func (p *Plan) allAttachments(ctx context.Context, f *finder, image bundle.Image) ([]bundle.Attachment, error) {
	subjects, err := p.subjects(ctx, f, image)
	if err != nil {
		return nil, err
	}
	var all []bundle.Attachment
	for i := 0; i < len(subjects); i++ {
		found, err := f.Attachments(ctx, subjects[i])
		if err != nil {
			return nil, err
		}
		for _, attachment := range found {
			manifest := attachment.Manifest
			if !bundle.IsIndexOrManifest(manifest.MediaType) {
				p.session.Logger.Warn(fmt.Sprintf("leaving out %s, which is attached to %s but is of type %.200q", manifest.Digest, image.Source, manifest.MediaType))
				continue
			}
			// A list of referrers under a tag is not kept up when one of them is deleted.
			if err := bundle.Probe(ctx, f, manifest); errors.Is(err, fs.ErrNotExist) {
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
