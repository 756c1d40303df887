// Package fetch turns a spec into a bundle. [Resolve] resolves each source to a digest, and [Start] also downloads the blobs.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/ecrauth"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// Options say what to fetch, and how.
type Options struct {
	// Spec must be normalised.
	Spec spec.Spec
	// CacheDir is empty for a temporary cache, which is removed when the plan is closed.
	CacheDir string
	AWS      ecrauth.Identity
	// HostsDirs, Connections and FirstByteTimeout are as in [registry.Options].
	HostsDirs        []string
	Connections      int
	FirstByteTimeout time.Duration
	// Referrers makes the bundle carry everything that is attached to the images, not only the signatures that the trust rules
	// need.
	Referrers bool
	// Locking is set when the user is making a lock, which is how a user vouches for a local source.
	Locking bool
	Logger  *slog.Logger
	Tuning  Tuning
}

// Tuning holds the values that only tests change.
type Tuning struct {
	registry.Tuning
	// PartSize is the smallest size of a ranged request.
	PartSize int64
}

// Plan is a spec whose sources have been resolved. It keeps the cache and the local sources open.
type Plan struct {
	// Spec is the spec from the options.
	Spec        spec.Spec
	Description bundle.Description
	// Sources start with the pause image, and then follow the order of the spec. They include sources that are for none of the
	// wanted platforms.
	Sources []*ResolvedSource

	session *session
	extras  []extra
}

// session holds what the sources of one fetch share.
type session struct {
	Options
	cache  *cache.Cache
	client *registry.Client
}

// sourcesAtOnce limits the manifests in memory and the open files. The client has its own limit for requests.
const sourcesAtOnce = 32

// Resolve resolves each source to a digest, obeying the lock, and checks the source's platforms and signatures. The error names
// every source that failed. The caller must close the plan.
func Resolve(ctx context.Context, opts Options) (*Plan, error) {
	wanted, err := wantedPlatforms(opts.Spec)
	if err != nil {
		return nil, err
	}
	sources, err := listSources(opts.Spec, wanted)
	if err != nil {
		return nil, err
	}
	policy, err := loadPolicy(opts)
	if err != nil {
		return nil, err
	}
	session, err := openSession(ctx, opts)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Spec: opts.Spec, Sources: sources, session: session}
	if err := session.resolveAll(ctx, sources); err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	if err := plan.checkSignedBundles(); err != nil && !opts.Locking {
		return nil, errors.Join(err, plan.Close())
	}
	if wantsAllPlatforms(opts.Spec) {
		wanted, err = plan.chooseWhole(ctx)
		if err != nil {
			return nil, errors.Join(err, plan.Close())
		}
	}
	plan.Description, err = describe(sources, opts.Spec, wanted)
	if err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	if err := plan.attach(ctx, policy); err != nil {
		return nil, errors.Join(err, plan.Close())
	}
	return plan, nil
}

// checkSignedBundles refuses a source that is a bundle with recorded signers, unless a policy or a lock vouches for it.
// Its images would otherwise reach a node unchecked, in a bundle that no longer shows that they were signed.
func (p *Plan) checkSignedBundles() error {
	for _, source := range p.Sources {
		isSigned := source.origin.isBundle() && source.origin.archive.Bundle.RecordsSigners()
		if isSigned && len(p.Spec.Trust) == 0 && p.Spec.LockedDigest(source.entry.Source) == "" {
			return failure.Untrusted.Mark(fmt.Errorf("%q records who signed its images, but nothing would check that: give a trust rule or a key, or lock it", source.entry.Source))
		}
	}
	return nil
}

// Close closes the local sources and releases the cache.
func (p *Plan) Close() error {
	for _, source := range p.Sources {
		source.origin.close()
	}
	p.session.client.Close()
	return p.session.cache.Close()
}

func wantedPlatforms(s spec.Spec) ([]ocispec.Platform, error) {
	if wantsAllPlatforms(s) {
		return nil, nil // The platforms are known only once the sources are open.
	}
	if len(s.Platforms) == 0 {
		return platforms.ParseAll([]string{"linux/" + runtime.GOARCH})
	}
	return platforms.ParseAll(s.Platforms)
}

func openSession(ctx context.Context, opts Options) (*session, error) {
	c, err := openCache(ctx, opts)
	if err != nil {
		return nil, err
	}
	client := registry.New(registry.Options{
		Registries:       opts.Spec.Registries,
		HostsDirs:        opts.HostsDirs,
		AWS:              opts.AWS,
		Cache:            c,
		Connections:      opts.Connections,
		FirstByteTimeout: opts.FirstByteTimeout,
		Logger:           opts.Logger,
		Tuning:           opts.Tuning.Tuning,
	})
	return &session{Options: opts, cache: c, client: client}, nil
}

func openCache(ctx context.Context, opts Options) (*cache.Cache, error) {
	if opts.CacheDir == "" {
		return cache.OpenTemporary(ctx, opts.Logger)
	}
	return cache.Open(ctx, opts.CacheDir, opts.Logger)
}

// resolveAll resolves identical sources only once. The pause image is often in the list of images too, and its tag could move
// between two requests.
func (s *session) resolveAll(ctx context.Context, sources []*ResolvedSource) error {
	alike := map[string][]*ResolvedSource{}
	for _, source := range sources {
		alike[source.entry.Source] = append(alike[source.entry.Source], source)
	}
	return eachSource(ctx, sources, func(source *ResolvedSource) error {
		same := alike[source.entry.Source]
		if same[0] != source {
			return nil
		}
		return s.resolve(ctx, same)
	})
}

// eachSource calls f for many sources at once, and returns all failures in order.
func eachSource(ctx context.Context, sources []*ResolvedSource, f func(*ResolvedSource) error) error {
	var group errgroup.Group
	group.SetLimit(sourcesAtOnce)
	errs := make([]error, len(sources))
	for i, source := range sources {
		group.Go(func() error {
			if err := f(source); err != nil {
				errs[i] = fmt.Errorf("fetching %q: %w", source.entry.Source, err)
			}
			return nil
		})
	}
	_ = group.Wait() // The failures are in errs.
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(errs...)
}
