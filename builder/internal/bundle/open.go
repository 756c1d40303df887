package bundle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// OpenOptions are the options of [Open].
type OpenOptions struct {
	// SpoolDir is where a compressed file is decompressed to. The default is the temporary folder.
	SpoolDir string
	// SHA256 is the checksum that the file must have, if set.
	SHA256 string
	// Sum works the checksum out even if SHA256 is not set.
	Sum bool
}

// File is a bundle in a file.
type File struct {
	Bundle
	tar *Tar
}

// Sum returns the file's checksum in hex, if the options asked for it, and its size.
func (f *File) Sum() (sha256 string, size int64) { return f.tar.sum, f.tar.size }

// Close ends the use of the bundle's blobs.
func (f *File) Close() error { return f.tar.Close() }

// Open opens a bundle that [Write] wrote, and that may since have been compressed. It checks the
// description and all metadata, and that every layer is there at its size. It reads no layer of a plain tar.
func Open(ctx context.Context, path string, opts OpenOptions) (*File, error) {
	return open(ctx, path, opts, false)
}

// OpenArchive is like [Open], but takes other tools' OCI archives too. Their images are those of
// [LayoutImages], and their platforms those for which every image is complete, which may be none.
func OpenArchive(ctx context.Context, path string, opts OpenOptions) (*File, error) {
	return open(ctx, path, opts, true)
}

func open(ctx context.Context, path string, opts OpenOptions, foreign bool) (*File, error) {
	t, err := OpenTar(ctx, path, opts)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", path, err)
	}
	f := &File{Bundle: Bundle{Blobs: t}, tar: t}
	if err := f.load(ctx, filepath.Base(path), foreign); err != nil {
		return nil, errors.Join(fmt.Errorf("opening %q: %w", path, err), t.Close())
	}
	return f, nil
}

func (f *File) load(ctx context.Context, base string, foreign bool) error {
	const remedy = "make one from it with `prebake fetch -o BUNDLE %s:FILE`"
	index, err := ReadLayout(f.tar)
	if errors.Is(err, fs.ErrNotExist) {
		if _, saved := f.tar.find("manifest.json"); saved {
			return fmt.Errorf("it is a `docker save` archive, not a bundle: "+remedy, "docker-archive")
		}
		return fmt.Errorf("it is not a bundle, or is truncated: it lacks %s or %s", ocispec.ImageLayoutFile, ocispec.ImageIndexFile)
	} else if err != nil {
		return err
	}
	if _, ours := index.Annotations[keyVersion]; !ours {
		if !foreign {
			return fmt.Errorf("it is an OCI archive, but not a bundle: "+remedy, "oci-archive")
		}
		if f.Images, err = LayoutImages(index, "oci-archive:"+base); err != nil {
			return err
		}
		return f.findPlatforms(ctx)
	}
	if f.Description, err = describe(index); err != nil {
		return err
	}
	if !f.tar.ended {
		return errTruncated
	}
	_, layers, err := f.Contents(ctx)
	if err != nil {
		return err
	}
	return f.tar.holds(layers)
}

// findPlatforms tries the platforms that the first image names, in its indexes or its configs.
func (f *File) findPlatforms(ctx context.Context) error {
	if len(f.Images) == 0 {
		return nil
	}
	metadata, err := Metadata(ctx, f.Blobs, f.Images[0].Target)
	if err != nil {
		return err
	}
	for _, desc := range metadata {
		if !IsManifest(desc.MediaType) {
			continue
		}
		_, config, err := readImage(ctx, f.Blobs, desc)
		if err != nil {
			continue // an attestation, or a platform that was left out
		}
		if desc.Platform != nil {
			config.Platform = *desc.Platform
		}
		p := platforms.Normalize(config.Platform)
		incomplete := func(image Image) bool {
			r, err := Resolve(ctx, f.Blobs, image.Target, p)
			return err != nil || f.tar.holds(r.Layers) != nil
		}
		if p.Architecture != "" && !slices.ContainsFunc(f.Platforms, platforms.OnlyStrict(p).Match) && !slices.ContainsFunc(f.Images, incomplete) {
			f.Platforms = append(f.Platforms, p)
		}
	}
	return ctx.Err()
}
