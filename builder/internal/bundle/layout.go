package bundle

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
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

// ListedFiles is a [Files] that is complete, so that its blobs can be listed. A stream is not.
type ListedFiles interface {
	Files
	// ListBlobs returns the digest and the size of each blob, as its file's name and length state them, in no set order.
	ListBlobs() ([]ocispec.Descriptor, error)
}

// ListBlobs implements [ListedFiles].
func (d Dir) ListBlobs() ([]ocispec.Descriptor, error) {
	root := os.DirFS(string(d))
	names, err := fs.Glob(root, ocispec.ImageBlobsDir+"/*/*")
	var blobs []ocispec.Descriptor
	for _, name := range names {
		info, err := fs.Stat(root, name)
		if err != nil {
			return nil, err
		}
		if id, ok := digestOfMember(name); ok && info.Mode().IsRegular() {
			blobs = append(blobs, ocispec.Descriptor{Digest: id, Size: info.Size()})
		}
	}
	return blobs, err
}

// ListBlobs implements [ListedFiles].
func (t *Tar) ListBlobs() ([]ocispec.Descriptor, error) {
	var blobs []ocispec.Descriptor
	for name := range t.members {
		m, exists := t.find(name)
		if id, ok := digestOfMember(name); ok && exists {
			blobs = append(blobs, ocispec.Descriptor{Digest: id, Size: m.size})
		}
	}
	return blobs, nil
}

// digestOfMember is the inverse of [memberName]. It returns false for a name that is not a blob's.
func digestOfMember(name string) (digest.Digest, bool) {
	rest, isBlob := strings.CutPrefix(name, ocispec.ImageBlobsDir+"/")
	id := digest.Digest(strings.Replace(rest, "/", ":", 1))
	return id, isBlob && id.Validate() == nil
}

// OpenFile implements [Files].
func (d Dir) OpenFile(name string) (io.ReadCloser, error) {
	return os.OpenInRoot(string(d), filepath.FromSlash(name))
}

// ReadList decodes a member that describes others, such as index.json.
func ReadList[T any](files Files, name string) (T, error) {
	var none T
	r, err := files.OpenFile(name)
	if err != nil {
		return none, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxDescriptionSize+1))
	if err != nil {
		return none, err
	}
	if len(data) > maxDescriptionSize {
		return none, fmt.Errorf("%s is over the limit of %d MiB", name, maxDescriptionSize>>20)
	}
	list, err := unmarshal[T](data, maxListValues)
	if err != nil {
		return none, fmt.Errorf("%s is %w: %w", name, ErrCorrupt, err)
	}
	return list, nil
}

// IsReferrer reports whether containerd has marked an entry of index.json as attached to another entry. Such an entry is not an
// image.
func IsReferrer(entry ocispec.Descriptor) bool {
	_, attached := entry.Annotations["io.containerd.manifest.subject"]
	return attached
}

// LayoutImages returns the images that the index.json of any OCI layout lists. Entries with the same digest become one image.
// Names come from the annotations. A bare tag is not a name, so an image may have no name.
func LayoutImages(index ocispec.Index, source string) ([]Image, error) {
	var images []Image
	position := map[digest.Digest]int{}
	for _, entry := range index.Manifests {
		if IsReferrer(entry) {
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

// StatedName returns the name that an entry of an index.json gives its image, as it is written, or "" if it gives none.
func StatedName(entry ocispec.Descriptor) string {
	name := entry.Annotations[keyName]
	if ref := entry.Annotations[ocispec.AnnotationRefName]; name == "" && strings.ContainsAny(ref, "/:@") {
		name = ref
	}
	// CRI also names each image by its ID, "sha256:HEX". That would be parsed as the repository "sha256" with a tag.
	if digest.Digest(name).Validate() == nil {
		return ""
	}
	return name
}

// EntryName returns the [StatedName] in full, or "" if that is no valid name.
func EntryName(entry ocispec.Descriptor) string {
	normal, err := image.NormalizeName(StatedName(entry))
	if err != nil {
		return ""
	}
	return normal
}

// Named returns entry with a name, as [EntryName] reads it.
func Named(entry ocispec.Descriptor, name string) ocispec.Descriptor {
	entry.Annotations = map[string]string{keyName: name, ocispec.AnnotationRefName: name}
	return entry
}

// ReadLayout checks the oci-layout file of an OCI layout, and returns its index.json.
func ReadLayout(files Files) (ocispec.Index, error) {
	layout, err := ReadList[ocispec.ImageLayout](files, ocispec.ImageLayoutFile)
	if errors.Is(err, fs.ErrNotExist) {
		return ocispec.Index{}, err
	}
	if err != nil || layout.Version != ocispec.ImageLayoutVersion {
		return ocispec.Index{}, fmt.Errorf("%s does not state layout version %s", ocispec.ImageLayoutFile, ocispec.ImageLayoutVersion)
	}
	return ReadList[ocispec.Index](files, ocispec.ImageIndexFile)
}
