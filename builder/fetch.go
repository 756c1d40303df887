package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/request"
)

// Fetch writes the images of a spec to a bundle at path, compressed if that ends in ".zst".
// The file appears whole or not at all, is for its owner alone, and never replaces an input.
// The same digests give the same bytes.
func Fetch(ctx context.Context, path string, opts FetchOptions) (*BundleInfo, error) {
	out, err := bundle.Create(path, append(request.FetchInputs(opts.Spec), opts.Since)...)
	if err != nil {
		return nil, err
	}
	defer out.Discard()
	run, err := startFetch(ctx, opts, out)
	if err != nil {
		return nil, err
	}
	defer run.Close() // only a lock is released, which the bundle does not depend on

	info, err := describeBundle(ctx, path, run.Bundle)
	if err != nil {
		return nil, err
	}
	if warning := namesWarning(len(info.Images), countNames(info.Images)); warning != "" {
		opts.logger().Warn(warning)
	}
	info.SHA256, info.Size, err = out.Save(ctx, run.Bundle)
	// Layers are written while they arrive. If one came wrong and then right, start again with what has arrived.
	if errors.Is(err, bundle.ErrCorrupt) && run.Wait() == nil && out.Reset() == nil {
		info.SHA256, info.Size, err = out.Save(ctx, run.Bundle)
	}
	if err != nil {
		return nil, err
	}
	return info, nil
}

// FetchTo is like [Fetch], but writes a plain bundle to w while its layers download.
// After a failure w has a bundle that is cut short, which every reader refuses. It cannot take back a layer
// that came wrong, so it then fails with [ErrDamagedBundle] even if a second try has put that layer in the cache.
func FetchTo(ctx context.Context, w io.Writer, opts FetchOptions) error {
	run, err := startFetch(ctx, opts, nil)
	if err != nil {
		return err
	}
	defer run.Close()

	err = bundle.Write(ctx, w, run.Bundle)
	if errors.Is(err, bundle.ErrCorrupt) {
		return cmp.Or(run.Wait(), err)
	}
	return err
}

// startFetch begins the downloads for a bundle. out is nil unless the bundle goes to a file.
func startFetch(ctx context.Context, opts FetchOptions, out *bundle.Output) (*fetch.Run, error) {
	settled, err := opts.settle()
	if err != nil {
		return nil, err
	}
	since, err := readSince(ctx, opts.Since)
	if err != nil {
		return nil, err
	}
	start := fetch.StartOptions{Options: settled, Since: since, CacheLasts: !opts.NoCache, Progress: opts.meter("downloading")}
	if opts.NoCache {
		start.Into = out
	}
	run, err := fetch.Start(ctx, start)
	if err != nil {
		return nil, err
	}
	if err := run.CheckArchives(ctx); err != nil {
		return nil, errors.Join(err, run.Close())
	}
	return run, nil
}

// readSince returns the layers that the bundle or receipt at path has, or nil if path is empty.
// Those that a delta leaves out count too, since whoever took that delta has them.
func readSince(ctx context.Context, path string) (*fetch.Since, error) {
	if path == "" {
		return nil, nil
	}
	base, err := catalog.Open(ctx, path, catalog.Options{Sum: true})
	if err != nil {
		return nil, err
	}
	if base.Kind == catalog.Lock {
		return nil, fmt.Errorf("%q is a lock, which lists no layers: make the delta against a bundle, or a node's %s", path, receipt.File)
	}
	since := &fetch.Since{
		Base:    bundle.Base{File: filepath.Base(path), SHA256: base.SHA256},
		Layers:  map[digest.Digest]bool{},
		OnNodes: map[string]map[digest.Digest]bool{},
	}
	for _, layer := range base.Layers {
		since.Layers[layer.Digest] = true
	}
	for _, image := range base.Images {
		for _, variant := range image.Variants {
			architecture := variant.Platform.Architecture
			if since.OnNodes[architecture] == nil {
				since.OnNodes[architecture] = map[digest.Digest]bool{}
			}
			for _, layer := range variant.Layers {
				since.Layers[layer.Digest] = true
				since.OnNodes[architecture][layer.Digest] = true
			}
		}
	}
	return since, nil
}

func countNames(images []BundleImage) int {
	names := 0
	for _, image := range images {
		names += len(image.Names)
	}
	return names
}
