// Package archive reads the images that other tools have saved to a file or a folder.
//
// It accepts what `ctr images import` or `docker load` accepts, and gives the images the same names. Anything that it leaves out
// is named in a note.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// Archive is an open local source.
type Archive struct {
	// Images are the images that the source selects. An image may have no name.
	Images []bundle.Image
	// Attachments are the signatures, attestations and SBOMs of all its images.
	Attachments []bundle.Attachment
	Blobs       bundle.Blobs
	// Index is the archive's index.json, if it has one.
	Index ocispec.Index
	// Bundle is set if the archive is a prebake bundle.
	Bundle *bundle.Description
	// Notes tell the user what was left out or repaired.
	Notes []string

	tar *bundle.Tar
}

// Open reads an OCI layout or the output of `docker save`. That may be a folder or a tar, and the tar may be compressed. A
// compressed tar is decompressed into spoolDir.
func Open(ctx context.Context, src image.Source, spoolDir string) (*Archive, error) {
	info, err := os.Stat(src.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.NotFound.Mark(err)
	}
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return read(ctx, bundle.Dir(src.Path), src)
	}
	tar, err := bundle.OpenTar(ctx, src.Path, bundle.OpenOptions{SpoolDir: spoolDir})
	if err != nil {
		return nil, err
	}
	a, err := read(ctx, tar, src)
	if err != nil {
		return nil, errors.Join(err, tar.Close())
	}
	a.tar = tar
	return a, nil
}

// Close closes the archive. Blobs must not be used afterwards.
func (a *Archive) Close() error {
	if a.tar == nil {
		return nil
	}
	return a.tar.Close()
}

func read(ctx context.Context, files bundle.ListedFiles, src image.Source) (*Archive, error) {
	index, saved, err := readLists(files)
	if err != nil {
		return nil, err
	}
	if bundle.IsBundle(index) {
		return readBundle(files, index, src)
	}
	r := newReader(files)
	r.noteInvalidNames(index, saved)
	entries, err := r.entries(ctx, index, saved, src.Select == "")
	if err != nil {
		return nil, err
	}
	images, err := r.images(ctx, entries, src)
	if err != nil {
		return nil, err
	}
	attachments, err := findAttachments(ctx, files, index)
	if err != nil {
		return nil, err
	}
	return &Archive{Images: images, Attachments: attachments, Blobs: r.store, Index: index, Notes: r.notes}, ctx.Err()
}

// readLists returns index.json, which ctr reads, and manifest.json, which `docker load` reads. Either may be empty.
func readLists(files bundle.Files) (ocispec.Index, []savedImage, error) {
	saved, savedErr := bundle.ReadList[[]savedImage](files, "manifest.json")
	index, err := bundle.ReadLayout(files)
	switch {
	case err == nil:
		// If there is an index.json, manifest.json may be an unrelated file, so an error in it is ignored.
		return index, saved, nil
	case !errors.Is(err, fs.ErrNotExist):
		return index, nil, err
	case savedErr != nil && isSkopeoDir(files):
		return index, nil, errors.New("it is in skopeo's dir: format, which holds no name: convert it, as with `skopeo copy dir:DIR oci-archive:FILE:NAME`")
	case !errors.Is(savedErr, fs.ErrNotExist):
		return ocispec.Index{}, saved, savedErr
	}
	index, err = bundle.ReadList[ocispec.Index](files, ocispec.ImageIndexFile)
	if errors.Is(err, fs.ErrNotExist) {
		return index, nil, errors.New("it is neither an OCI layout nor the output of `docker save`: it has no index.json and no manifest.json at its top")
	}
	return index, nil, err
}

// isSkopeoDir reports whether manifest.json is an image's own manifest, and not Docker's list.
func isSkopeoDir(files bundle.Files) bool {
	manifest, err := bundle.ReadList[specs.Versioned](files, "manifest.json")
	return err == nil && manifest.SchemaVersion > 0
}

// readBundle returns a bundle's images with the sources, settings and platforms that it gives them.
func readBundle(files bundle.Files, index ocispec.Index, src image.Source) (*Archive, error) {
	description, err := bundle.Describe(index)
	if err != nil {
		return nil, err
	}
	images := description.Images
	if src.Select != "" {
		images, err = selectOne(images, index.Manifests, src.Select)
		if err != nil {
			return nil, err
		}
	}
	if len(images) == 0 {
		return nil, errNoImage
	}
	images, attachments := detach(images)
	return &Archive{Images: images, Attachments: attachments, Blobs: files, Index: index, Bundle: &description}, nil
}

var errNoImage = errors.New("it holds no image")

// reader finds the images in an archive that another tool wrote.
type reader struct {
	store *store
	notes []string
}

func newReader(files bundle.Files) *reader { return &reader{store: newStore(files)} }

func (r *reader) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

// images turns the entries of an archive into the images that src selects.
func (r *reader) images(ctx context.Context, entries []ocispec.Descriptor, src image.Source) ([]bundle.Image, error) {
	var err error
	if src.Select != "" {
		entries, err = entriesMatching(entries, src.Select)
		if err != nil {
			return nil, err
		}
	}
	entries, err = r.withoutArtifacts(ctx, r.withoutParts(ctx, entries))
	if err != nil {
		return nil, err
	}
	entries, err = r.settleNames(ctx, entries)
	if err != nil {
		return nil, err
	}
	images, err := bundle.LayoutImages(ocispec.Index{Manifests: entries}, src.Origin())
	if err != nil || src.Select == "" {
		return images, err
	}
	return selectOne(images, entries, src.Select)
}
