package builder

import (
	"bufio"
	"context"
	"errors"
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
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// ExportOptions are the options of [Export].
type ExportOptions struct {
	Reporting
	// SHA256 refuses a file with any other checksum.
	SHA256 string
}

// ExportResult lists the archives that [Export] wrote.
type ExportResult struct {
	Archives []ExportedArchive `json:"archives"`
}

// ExportedArchive is one platform of one image.
type ExportedArchive struct {
	File   string `json:"file"`
	Source string `json:"source"`
	// Digest is that of the registry's index or manifest, and Manifest that of the platform's manifest.
	Digest   string `json:"digest"`
	Manifest string `json:"manifest"`
	Platform string `json:"platform"`
}

// Export writes an OCI archive into dir for each image and platform of a bundle, as scanners want them.
// It makes dir if need be, and leaves its other files alone. Each archive appears whole or not at all.
func Export(ctx context.Context, path, dir string, opts ExportOptions) (*ExportResult, error) {
	if dir == "" {
		return nil, errors.New("the archives need a folder to go into")
	}
	f, err := bundle.Open(ctx, path, bundle.OpenOptions{SHA256: opts.SHA256})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	singles, err := listSingles(ctx, &f.Bundle)
	if err != nil {
		return nil, fmt.Errorf("exporting %q: %w", path, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}

	var done, total int64
	for _, s := range singles {
		total += bundle.TotalSize(s.Layers)
	}
	progress := opts.meter("exporting")
	result := &ExportResult{Archives: []ExportedArchive{}}
	for _, s := range singles {
		file := filepath.Join(dir, s.fileName())
		if err := s.save(ctx, f.Blobs, file); err != nil {
			return nil, fmt.Errorf("exporting %q: %w", s.image.Source, err)
		}
		done += bundle.TotalSize(s.Layers)
		progress(done, total)
		result.Archives = append(result.Archives, ExportedArchive{
			File:     file,
			Source:   s.image.Source,
			Digest:   s.image.Target.Digest.String(),
			Manifest: s.Manifest.Digest.String(),
			Platform: platforms.Format(s.Platform),
		})
	}
	if others := result.othersIn(dir); len(others) > 0 {
		opts.logger().Warn(fmt.Sprintf("this bundle did not make %d of the archives in %s, such as %q: remove them before you scan the folder",
			len(others), dir, others[0]))
	}
	return result, nil
}

// othersIn returns the archives in dir that are not among the result's.
func (r *ExportResult) othersIn(dir string) []string {
	written := map[string]bool{}
	for _, archive := range r.Archives {
		written[filepath.Base(archive.File)] = true
	}
	archives, _ := fs.Glob(os.DirFS(dir), "*.tar") // it fails only on a wrong pattern
	return slices.DeleteFunc(archives, func(name string) bool { return written[name] })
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

// fileName is safe on every system and in a shell. It ends in a hash of what it stands for,
// since two names may differ only in case, or in what is replaced or cut off here.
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

func (s single) save(ctx context.Context, blobs bundle.Blobs, file string) error {
	out, err := outfile.Create(file)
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
