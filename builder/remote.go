package builder

import (
	"context"
	"fmt"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/cache"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// resolution is a resolved spec, and what must stay open while it is used.
type resolution struct {
	*fetch.Plan
	spec   spec.Spec
	cache  *cache.Cache
	client *registry.Client
	// bundle and download are set by startDownload.
	bundle   *bundle.Bundle
	download *registry.Download
}

func resolveSpec(ctx context.Context, opts FetchOptions, allPlatforms bool) (*resolution, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	dir, err := cacheDirOr(opts.CacheDir)
	if err != nil {
		return nil, err
	}
	r := &resolution{}
	if r.spec, err = opts.Spec.Normalize(); err != nil {
		return nil, err
	}
	if r.cache, err = cache.Open(ctx, dir); err != nil {
		return nil, err
	}
	r.client = registry.New(registry.Options{
		Registries: r.spec.Registries, AWS: opts.AWS.identity(), Cache: r.cache,
		Connections: opts.Concurrency, Logger: opts.logger(), Tuning: opts.tuning,
	})
	r.Plan, err = fetch.Resolve(ctx, fetch.Options{Spec: r.spec, Client: r.client, SpoolDir: dir, AllPlatforms: allPlatforms, Logger: opts.logger()})
	if err != nil {
		_ = r.close()
		return nil, err
	}
	return r, nil
}

func (r *resolution) close() error {
	if r.download != nil {
		r.download.Close()
	}
	if r.Plan != nil {
		r.Close()
	}
	r.client.Close()
	return r.cache.Close()
}

// openRemote returns a bundle as soon as its manifests are resolved. Its layers download in the background,
// pause and lower layers first, and can be read while they arrive. A failed download fails their readers.
// done stops what is still running and releases the cache.
func openRemote(ctx context.Context, opts FetchOptions) (b *bundle.Bundle, done func() error, err error) {
	r, err := startDownload(ctx, opts, false)
	if err != nil {
		return nil, nil, err
	}
	return r.bundle, r.close, nil
}

func startDownload(ctx context.Context, opts FetchOptions, cacheLasts bool) (*resolution, error) {
	r, err := resolveSpec(ctx, opts, true)
	if err != nil {
		return nil, err
	}
	r.bundle, r.download, err = r.Start(ctx, r.client, registry.DownloadOptions{Lasting: cacheLasts, Progress: opts.meter("downloading")})
	if err != nil {
		_ = r.close()
		return nil, err
	}
	locked, rest := "", "nothing to download"
	if r.spec.Lock != nil {
		locked = " as locked"
	}
	if missing := r.download.Missing(); missing > 0 {
		rest = fmt.Sprintf("%.1f MB to download", max(float64(missing)/1e6, 0.1))
	}
	opts.logger().Info(fmt.Sprintf("resolved %s for %s%s, with %s",
		countImages(len(r.bundle.Images)), strings.Join(platformNames(r.bundle.Platforms), " and "), locked, rest))
	for _, image := range r.bundle.Images {
		if host, _, _ := strings.Cut(image.Source, "/"); !image.Pause && r.client.MayBePrivate(host) {
			opts.logger().Warn(image.Source + " takes credentials to fetch, but any pod on a baked node may run a baked image, with no pull secret")
			break
		}
	}
	return r, nil
}

func countImages(n int) string {
	if n == 1 {
		return "1 image"
	}
	return fmt.Sprintf("%d images", n)
}
