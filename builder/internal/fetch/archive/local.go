// Package archive reads the images that other tools have saved to a file or a folder.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Archive is an open local source.
type Archive struct {
	// Images are those that the source selects. One may have no name.
	Images []bundle.Image
	Blobs  bundle.Blobs
	tar    *bundle.Tar
}

// Open reads an OCI layout or the output of `docker save`, as a folder or a tar, plain or compressed.
// spoolDir is where a compressed one is decompressed to.
func Open(ctx context.Context, src image.Source, spoolDir string) (*Archive, error) {
	info, err := os.Stat(src.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.NotFound.Mark(err)
	}
	if err != nil {
		return nil, err
	}
	a := &Archive{}
	var files bundle.Files = bundle.Dir(src.Path)
	if !info.IsDir() {
		if a.tar, err = bundle.OpenTar(ctx, src.Path, bundle.OpenOptions{SpoolDir: spoolDir}); err != nil {
			return nil, err
		}
		files = a.tar
	}
	if err := a.load(ctx, files, src); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

// Close ends the use of Blobs.
func (a *Archive) Close() error {
	if a.tar == nil {
		return nil
	}
	return a.tar.Close()
}

func (a *Archive) load(ctx context.Context, files bundle.Files, src image.Source) error {
	a.Blobs = files
	index, err := bundle.ReadLayout(files)
	if errors.Is(err, fs.ErrNotExist) {
		index, a.Blobs, err = readDockerSave(ctx, files)
	}
	if err != nil {
		return err
	}
	all, err := bundle.LayoutImages(index, src.Origin())
	if err != nil {
		return err
	}
	if len(all) == 0 {
		return errors.New("it holds no image")
	}
	if src.Select == "" {
		a.Images = all
		return nil
	}
	return a.selectOne(index, all, src.Select)
}

func (a *Archive) selectOne(index ocispec.Index, all []bundle.Image, want string) error {
	name, _ := image.NormalizeName(want) // a selector need not be a name
	var held []string
	for _, image := range all {
		labels := slices.Clone(image.Names)
		for _, entry := range index.Manifests {
			if tag := entry.Annotations[ocispec.AnnotationRefName]; entry.Digest == image.Target.Digest && tag != "" && !slices.Contains(labels, tag) {
				labels = append(labels, tag)
			}
		}
		if slices.Contains(labels, want) || slices.Contains(image.Names, name) || image.Target.Digest.String() == want {
			a.Images = append(a.Images, image)
		}
		if len(labels) == 0 {
			labels = []string{image.Target.Digest.String()}
		}
		held = append(held, labels...)
	}
	switch len(a.Images) {
	case 0:
		return failure.NotFound.Mark(fmt.Errorf("it has no image %q: it holds %.2000s", want, strings.Join(held, ", ")))
	case 1:
		return nil
	}
	return fmt.Errorf("%d of its images are called %q: select one by its full name or its digest", len(a.Images), want)
}
