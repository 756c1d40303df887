// Package fetch turns a spec into the images, names and blobs of a bundle.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/archive"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Options are the options of [Resolve].
type Options struct {
	// Spec must be normalised.
	Spec   spec.Spec
	Client *registry.Client
	// SpoolDir is where compressed local sources are decompressed to.
	SpoolDir string
	// AllPlatforms also gets the manifests and configs of other platforms, as a bundle needs.
	AllPlatforms bool
	Logger       *slog.Logger
}

// Plan is a spec whose sources have been resolved.
type Plan struct {
	Description bundle.Description
	// Sources are in the order of the spec, after pause.
	Sources []*Source
}

// Source is what one source of the spec holds.
type Source struct {
	image.Source
	Pause bool
	// Digest is that of the image's index or manifest. For a file with several images it covers them all.
	Digest digest.Digest

	wish    spec.Image
	images  []bundle.Image
	repo    *registry.Repository
	archive *archive.Archive
}

func (s *Source) blobs() bundle.Blobs {
	if s.archive != nil {
		return s.archive.Blobs
	}
	return s.repo
}

// sourcesAtOnce bounds the manifests in memory and the open files. The client bounds the requests.
const sourcesAtOnce = 32

// Resolve finds what each source means, obeying the lock, and checks that it has every platform.
// The error names every source that failed. The caller must close the plan.
func Resolve(ctx context.Context, opts Options) (*Plan, error) {
	p := &Plan{Description: bundle.Description{PauseName: opts.Spec.Pause.Name}}
	wanted := opts.Spec.Platforms
	if len(wanted) == 0 {
		wanted = []string{"linux/" + runtime.GOARCH}
	}
	var err error
	if p.Description.Platforms, err = platforms.ParseAll(wanted); err != nil {
		return nil, err
	}
	if pause := opts.Spec.Pause; !pause.Adopt {
		p.Sources = append(p.Sources, &Source{Pause: true, wish: spec.Image{Source: pause.Source, Aliases: pause.Aliases, EKSRegions: pause.EKSRegions}})
	}
	for _, image := range opts.Spec.Images {
		p.Sources = append(p.Sources, &Source{wish: image})
	}
	if err = p.resolveAll(ctx, opts); err == nil {
		err = p.describe()
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Close closes the local sources.
func (p *Plan) Close() {
	for _, s := range p.Sources {
		if s.archive != nil {
			_ = s.archive.Close() // it was only read
		}
	}
}

func (p *Plan) resolveAll(ctx context.Context, opts Options) error {
	// Pause is often in the list too. It is resolved once, since a tag could move in between.
	groups := map[string][]*Source{}
	for _, s := range p.Sources {
		groups[s.wish.Source] = append(groups[s.wish.Source], s)
	}
	var group errgroup.Group
	group.SetLimit(sourcesAtOnce)
	errs := make([]error, len(p.Sources))
	for i, s := range p.Sources {
		if same := groups[s.wish.Source]; same[0] == s {
			group.Go(func() error {
				if err := s.resolve(ctx, opts, p.Description.Platforms); err != nil {
					errs[i] = fmt.Errorf("fetching %q: %w", s.wish.Source, err)
				}
				for _, twin := range same[1:] {
					twin.Source, twin.Digest, twin.images, twin.repo, twin.archive = s.Source, s.Digest, s.images, s.repo, s.archive
				}
				return nil
			})
		}
	}
	_ = group.Wait() // failures are in errs
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(errs...)
}

func (s *Source) resolve(ctx context.Context, opts Options, wanted []ocispec.Platform) (err error) {
	if s.Source, err = image.ParseSource(s.wish.Source); err != nil {
		return err
	}
	locked := digest.Digest(opts.Spec.Lock.Digest(opts.Spec.LockKey(s.wish.Source)))
	if s.Local() {
		err = s.openLocal(ctx, opts.SpoolDir, locked)
	} else {
		err = s.resolveRemote(ctx, opts.Client, locked)
	}
	if err != nil {
		return err
	}
	for _, image := range s.images {
		for _, platform := range wanted {
			r, err := bundle.Resolve(ctx, s.blobs(), image.Target, platform)
			if err != nil {
				return err
			}
			if r.Unstated {
				opts.Logger.Warn(fmt.Sprintf("%s states no architecture, so nothing shows that it runs on %s", s, platforms.Format(platform)))
			}
		}
	}
	if s.Local() || !opts.AllPlatforms {
		return nil
	}
	absent, err := s.repo.Prefetch(ctx, s.images[0].Target)
	if absent > 0 {
		opts.Logger.Warn(fmt.Sprintf("the registry lacks %d manifests or configs of other platforms of %s: prebake installs the bundle, "+
			"but `ctr images import --local` may need --platform", absent, s))
	}
	return err
}

func (s *Source) resolveRemote(ctx context.Context, client *registry.Client, locked digest.Digest) (err error) {
	if s.repo, err = client.Repository(s.Source); err != nil {
		return err
	}
	target, err := s.repo.Resolve(ctx, s.Tag, cmp.Or(s.Source.Digest, locked))
	if err != nil {
		if s.Source.Digest == "" && locked != "" {
			return fmt.Errorf("locked at %s: %w", locked, err)
		}
		return err
	}
	s.Digest, s.images = target.Digest, []bundle.Image{{Source: s.Origin(), Target: target, Names: []string{s.String()}}}
	return nil
}

func (s *Source) openLocal(ctx context.Context, spoolDir string, locked digest.Digest) (err error) {
	if s.archive, err = archive.Open(ctx, s.Source, spoolDir); err != nil {
		return err
	}
	s.images = s.archive.Images
	s.Digest = s.images[0].Target.Digest
	if len(s.images) > 1 {
		var lines []string
		for _, image := range s.images {
			lines = append(lines, fmt.Sprintf("%s %s\n", image.Target.Digest, strings.Join(image.Names, " ")))
		}
		slices.Sort(lines)
		s.Digest = digest.FromString(strings.Join(lines, ""))
	}
	if locked != "" && locked != s.Digest {
		return fmt.Errorf("it has the digest %s, but the lock says %s: run `prebake lock` to accept the change", s.Digest, locked)
	}
	return nil
}
