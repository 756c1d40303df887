package builder

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// Fetch writes the images of a spec to a bundle at path, compressed if that ends in ".zst".
// The file appears whole or not at all. The same digests give the same bytes.
func Fetch(ctx context.Context, path string, opts FetchOptions) (*BundleInfo, error) {
	lower := strings.ToLower(path)
	if path == "" {
		return nil, errors.New("the bundle needs a file name, such as images.tar")
	}
	if strings.HasSuffix(lower, ".gz") || strings.HasSuffix(lower, ".tgz") || strings.HasSuffix(lower, ".xz") || strings.HasSuffix(lower, ".bz2") {
		return nil, fmt.Errorf("writing %q: a bundle is written as .tar or .tar.zst", path)
	}
	out, err := outfile.Create(path)
	if err != nil {
		return nil, err
	}
	defer out.Discard()
	r, err := startDownload(ctx, opts, true)
	if err != nil {
		return nil, err
	}
	defer r.close() // only a lock is released, which the bundle does not depend on

	info, err := describeBundle(ctx, path, r.bundle)
	if err != nil {
		return nil, err
	}
	sum := sha256.New()
	compress := strings.HasSuffix(lower, ".zst") || strings.HasSuffix(lower, ".tzst")
	err = writeBundle(ctx, io.MultiWriter(out, sum), r.bundle, compress)
	// Layers are written while they arrive. If one came wrong and then right, start again from the cache.
	if errors.Is(err, bundle.ErrCorrupt) && r.download.Wait() == nil && out.Reset() == nil {
		sum.Reset()
		err = writeBundle(ctx, io.MultiWriter(out, sum), r.bundle, compress)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	if err := out.Commit(); err != nil {
		return nil, fmt.Errorf("writing %q: %w", path, err)
	}
	info.SHA256, info.Size = hex.EncodeToString(sum.Sum(nil)), out.Size()
	return info, nil
}

func writeBundle(ctx context.Context, w io.Writer, b *bundle.Bundle, compress bool) error {
	if !compress {
		buffered := bufio.NewWriterSize(w, 64<<10)
		if err := bundle.Write(ctx, buffered, b); err != nil {
			return err
		}
		return buffered.Flush()
	}
	// Fixed settings, so that the bytes do not depend on the machine.
	zw, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	if err := bundle.Write(ctx, zw, b); err != nil {
		_ = zw.Close()
		return err
	}
	return zw.Close()
}
