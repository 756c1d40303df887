package builder

import (
	"context"
	"errors"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
)

// Fetch writes the images of a spec to a bundle at path, compressed if that ends in ".zst".
// The file appears whole or not at all. The same digests give the same bytes.
func Fetch(ctx context.Context, path string, opts FetchOptions) (*BundleInfo, error) {
	out, err := bundle.Create(path)
	if err != nil {
		return nil, err
	}
	defer out.Discard()
	settled, err := opts.settle()
	if err != nil {
		return nil, err
	}
	run, err := fetch.Start(ctx, fetch.StartOptions{Options: settled, CacheLasts: true, Progress: opts.meter("downloading")})
	if err != nil {
		return nil, err
	}
	defer run.Close() // only a lock is released, which the bundle does not depend on

	info, err := describeBundle(ctx, path, run.Bundle)
	if err != nil {
		return nil, err
	}
	info.SHA256, info.Size, err = out.Save(ctx, run.Bundle)
	// Layers are written while they arrive. If one came wrong and then right, start again from the cache.
	if errors.Is(err, bundle.ErrCorrupt) && run.Wait() == nil && out.Reset() == nil {
		info.SHA256, info.Size, err = out.Save(ctx, run.Bundle)
	}
	if err != nil {
		return nil, err
	}
	return info, nil
}
