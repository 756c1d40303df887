// Package export writes each image of a bundle to an OCI archive of its own, which is what scanners read.
package export

import (
	"bufio"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// Archive is a file that holds one platform of one image. builder.ExportedArchive has the same fields, and documents them.
type Archive struct {
	File     string
	Source   string
	Digest   string
	Manifest string
	Platform string
}

// Write writes an archive into dir for each image and platform of b, which was read from the file bundleFile.
// It creates dir if need be.
func Write(ctx context.Context, b *bundle.Bundle, bundleFile, dir string, progress func(done, total int64)) ([]Archive, error) {
	singles, err := listSingles(ctx, b)
	if err != nil {
		return nil, fmt.Errorf("exporting %q: %w", bundleFile, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}

	var done, total int64
	for _, s := range singles {
		total += bundle.TotalSize(s.Layers)
	}
	var archives []Archive
	for _, s := range singles {
		file := filepath.Join(dir, s.fileName())
		if err := s.save(ctx, b.Blobs, file, bundleFile); err != nil {
			return nil, fmt.Errorf("exporting %q: %w", s.image.Source, err)
		}
		done += bundle.TotalSize(s.Layers)
		progress(done, total)
		archives = append(archives, Archive{
			File:     file,
			Source:   s.image.Source,
			Digest:   s.image.Target.Digest.String(),
			Manifest: s.Manifest.Digest.String(),
			Platform: platforms.Format(s.Platform),
		})
	}
	return archives, nil
}

// OthersIn returns the names of the tar files in dir that are not among archives.
func OthersIn(dir string, archives []Archive) []string {
	written := map[string]bool{}
	for _, archive := range archives {
		written[filepath.Base(archive.File)] = true
	}
	names, _ := fs.Glob(os.DirFS(dir), "*.tar") // it fails only on a wrong pattern
	return slices.DeleteFunc(names, func(name string) bool { return written[name] })
}

// single is one platform of one image.
type single struct {
	image bundle.Image
	bundle.Variant
}

func listSingles(ctx context.Context, b *bundle.Bundle) ([]single, error) {
	var singles []single
	for _, held := range b.Images {
		variants, err := b.Variants(ctx, held)
		if err != nil {
			return nil, fmt.Errorf("image %q: %w", held.Source, err)
		}
		for _, variant := range variants {
			if slices.ContainsFunc(variant.Layers, func(layer ocispec.Descriptor) bool { return b.LeavesOut(layer.Digest) }) {
				return nil, fmt.Errorf("it is a delta, which lacks layers of %s: make it whole with `prebake join`", held.Source)
			}
			singles = append(singles, single{held, variant})
		}
	}
	return singles, nil
}

func (s single) name() image.Source { return image.MainName(s.image.Source, s.image.Names) }

// fileName returns a name that is safe on every system and in a shell. It ends in a hash of the image's name and platform,
// because two image names may differ only in case, or in characters that are replaced or cut off here.
func (s single) fileName() string {
	unsafe := regexp.MustCompile(`[^A-Za-z0-9.-]+`)
	name := s.name()
	readable := name.Repository
	if name.Tag != "" {
		readable = name.Tagged()
	}
	platform := platforms.Format(s.Platform)
	hash := digest.FromString(fmt.Sprintln(s.image.Names[0], platform)).Encoded()
	return fmt.Sprintf("%.150s_%.40s_%.12s.tar", unsafe.ReplaceAllString(readable, "_"), unsafe.ReplaceAllString(platform, "_"), hash)
}

func (s single) save(ctx context.Context, blobs bundle.Blobs, file, bundleFile string) error {
	out, err := outfile.CreatePrivate(file, bundleFile)
	if err != nil {
		return err
	}
	defer out.Discard()
	w := bufio.NewWriterSize(out, 64<<10)
	if err := bundle.WriteSingle(ctx, w, blobs, s.Variant, s.name()); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return out.Commit()
}
