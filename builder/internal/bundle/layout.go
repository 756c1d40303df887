package bundle

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Files is an archive or a folder: a [Tar] or a [Dir].
type Files interface {
	Blobs
	// OpenFile opens a member by its slash-separated name. An absent one gives an error that wraps fs.ErrNotExist.
	OpenFile(name string) (io.ReadCloser, error)
}

// OpenFile implements [Files].
func (d Dir) OpenFile(name string) (io.ReadCloser, error) {
	return os.OpenInRoot(string(d), filepath.FromSlash(name))
}

// ReadSmall returns a member that describes others, such as index.json.
func ReadSmall(files Files, name string) ([]byte, error) {
	r, err := files.OpenFile(name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDescriptionSize+1))
	if len(data) > maxDescriptionSize {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxDescriptionSize>>20)
	}
	return data, err
}

// LayoutImages returns the images that the index.json of any OCI layout lists. Entries with one digest
// are one image. Names come from the annotations; a bare tag is no name, so an image may have none.
func LayoutImages(index ocispec.Index, source string) ([]Image, error) {
	var images []Image
	position := map[digest.Digest]int{}
	for _, entry := range index.Manifests {
		if _, referrer := entry.Annotations["io.containerd.manifest.subject"]; referrer {
			continue
		}
		if err := CheckDescriptor(entry); err != nil {
			return nil, fmt.Errorf("index.json: %w", err)
		}
		i, seen := position[entry.Digest]
		if !seen {
			if len(images) == MaxImages {
				return nil, fmt.Errorf("it has more images than the limit of %d", MaxImages)
			}
			i = len(images)
			position[entry.Digest] = i
			images = append(images, Image{Source: source, Target: Bare(entry), Settings: image.DefaultSettings()})
		}
		if name := EntryName(entry); name != "" {
			images[i].Names = append(images[i].Names, name)
		}
	}
	for i := range images {
		slices.Sort(images[i].Names)
		images[i].Names = slices.Compact(images[i].Names)
	}
	return images, nil
}

// EntryName returns the name that an entry of an index.json gives its image, in full, or "" if it gives none.
func EntryName(entry ocispec.Descriptor) string {
	name := entry.Annotations[keyName]
	if ref := entry.Annotations[ocispec.AnnotationRefName]; name == "" && strings.ContainsAny(ref, "/:@") {
		name = ref
	}
	// CRI's record of an image ID would parse as the repository "sha256".
	if digest.Digest(name).Validate() == nil {
		return ""
	}
	normal, err := image.NormalizeName(name)
	if err != nil {
		return ""
	}
	return normal
}

// ReadLayout checks the oci-layout file of an OCI layout, and returns its index.json.
func ReadLayout(files Files) (ocispec.Index, error) {
	var layout ocispec.ImageLayout
	var index ocispec.Index
	data, err := ReadSmall(files, ocispec.ImageLayoutFile)
	if err != nil {
		return index, err
	}
	if err := json.Unmarshal(data, &layout); err != nil || layout.Version != ocispec.ImageLayoutVersion {
		return index, fmt.Errorf("%s does not state layout version %s", ocispec.ImageLayoutFile, ocispec.ImageLayoutVersion)
	}
	data, err = ReadSmall(files, ocispec.ImageIndexFile)
	if err != nil {
		return index, err
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return index, fmt.Errorf("%s is %w: %w", ocispec.ImageIndexFile, ErrCorrupt, err)
	}
	return index, nil
}
