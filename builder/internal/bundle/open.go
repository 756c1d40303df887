package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// OpenOptions are the options of [Open].
type OpenOptions struct {
	// SpoolDir is where a compressed file is decompressed to. The default is the temporary folder.
	SpoolDir string
	// SHA256 is the checksum that the file must have, if set.
	SHA256 string
	// Sum makes Open compute the checksum even if SHA256 is not set.
	Sum bool
}

// File is a bundle in a file.
type File struct {
	Bundle
	tar *Tar
}

// Sum returns the file's checksum in hex, if the options asked for it, and its size.
func (f *File) Sum() (sha256 string, size int64) { return f.tar.sum, f.tar.size }

// Close closes the file. The bundle's blobs must not be used afterwards.
func (f *File) Close() error { return f.tar.Close() }

// Open opens a bundle that [Write] wrote, and that may since have been compressed. It checks the description
// and all metadata, and that every layer that it carries is there at its size. It reads no layer of a plain tar.
func Open(ctx context.Context, path string, opts OpenOptions) (*File, error) {
	t, err := OpenTar(ctx, path, opts)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", path, err)
	}
	return newFile(ctx, path, t, describeBundle)
}

// OpenReader is like [Open], but reads a stream. name is used in errors. It copies all of r to a file in opts.SpoolDir before it
// returns, so memory use does not grow with the bundle, and a truncated stream is refused.
func OpenReader(ctx context.Context, name string, r io.Reader, opts OpenOptions) (*File, error) {
	t, err := openStream(ctx, r, opts)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", name, err)
	}
	return newFile(ctx, name, t, describeBundle)
}

// OpenArchive is like [Open], but also accepts the OCI archives of other tools. [LayoutImages] gives their images. Their platforms
// are those for which every image is complete, and there may be none.
func OpenArchive(ctx context.Context, path string, opts OpenOptions) (*File, error) {
	t, err := OpenTar(ctx, path, opts)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", path, err)
	}
	return newFile(ctx, path, t, func(ctx context.Context, t *Tar, index ocispec.Index) (Description, error) {
		if IsBundle(index) {
			return describeBundle(ctx, t, index)
		}
		return describeArchive(ctx, t, index, "oci-archive:"+filepath.Base(path))
	})
}

// newFile takes ownership of t. It closes t if it returns an error.
func newFile(ctx context.Context, name string, t *Tar, describe func(context.Context, *Tar, ocispec.Index) (Description, error)) (*File, error) {
	fail := func(err error) (*File, error) {
		return nil, errors.Join(fmt.Errorf("opening %q: %w", name, err), t.Close())
	}
	index, err := readIndexFile(t)
	if err != nil {
		return fail(err)
	}
	description, err := describe(ctx, t, index)
	if err != nil {
		return fail(err)
	}
	return &File{Bundle: Bundle{Description: description, Blobs: t}, tar: t}, nil
}

const convertRemedy = "make one from it with `prebake fetch -o BUNDLE %s:FILE`"

func readIndexFile(t *Tar) (ocispec.Index, error) {
	// A stream's reader has already acted on the first index.json, so a second one must not be accepted.
	if t.twoIndexes {
		return ocispec.Index{}, fmt.Errorf("member %q is there twice", ocispec.ImageIndexFile)
	}
	index, err := ReadLayout(t)
	if !errors.Is(err, fs.ErrNotExist) {
		return index, err
	}
	if _, saved := t.find("manifest.json"); saved {
		return index, fmt.Errorf("it is a `docker save` archive, not a bundle: "+convertRemedy, "docker-archive")
	}
	return index, failure.DamagedBundle.Mark(
		fmt.Errorf("it is not a bundle, or is truncated: it lacks %s or %s", ocispec.ImageLayoutFile, ocispec.ImageIndexFile))
}

func describeBundle(ctx context.Context, t *Tar, index ocispec.Index) (Description, error) {
	if !IsBundle(index) {
		return Description{}, fmt.Errorf("it is an OCI archive, but not a bundle: "+convertRemedy, "oci-archive")
	}
	description, err := Describe(index)
	if err != nil {
		return Description{}, err
	}
	if !t.ended {
		return Description{}, errTruncated
	}
	b := Bundle{Description: description, Blobs: t}
	_, layers, err := b.Contents(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return Description{}, failure.DamagedBundle.Mark(err)
	}
	if err != nil {
		return Description{}, err
	}
	return description, t.holds(description.Carried(layers))
}

// describeArchive describes another tool's archive. The candidates for its platforms are those that the first image names, in its
// indexes or its configs.
func describeArchive(ctx context.Context, t *Tar, index ocispec.Index, source string) (Description, error) {
	images, err := LayoutImages(index, source)
	if err != nil || len(images) == 0 {
		return Description{}, err
	}
	metadata, err := Metadata(ctx, t, images[0].Target)
	if err != nil {
		return Description{}, err
	}
	d := Description{Images: images}
	for _, desc := range metadata {
		p, ok := PlatformOf(ctx, t, desc)
		if !ok || slices.ContainsFunc(d.Platforms, platforms.OnlyStrict(p).Match) {
			continue
		}
		incomplete := func(image Image) bool {
			resolved, err := Resolve(ctx, t, image.Target, p)
			return err != nil || t.holds(resolved.Layers) != nil
		}
		if !slices.ContainsFunc(images, incomplete) {
			d.Platforms = append(d.Platforms, p)
		}
	}
	return d, ctx.Err()
}
