package archive

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"maps"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
)

// memory is [bundle.Files] in a map.
type memory map[string][]byte

func (m memory) OpenFile(name string) (io.ReadCloser, error) {
	if len(m[name]) == 0 {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(m[name])), nil
}

func (m memory) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	return m.OpenFile(testarchive.BlobName(blob.Digest))
}

// The two lists vary, over the members of every tool. No name may end up with two images, or in a form that CRI does not look up.
func FuzzLists(f *testing.F) {
	members := memory{}
	for _, tool := range testarchive.Tools() {
		a := tool.Save(f,
			testarchive.Image{Names: []string{"app:1", "app:2"}, Architecture: "amd64", Files: []string{"base", "app"}},
			testarchive.Image{Names: []string{"app:1"}, Architecture: "arm64", Files: []string{"base"}},
			testarchive.Image{Architecture: "amd64", Files: []string{"other"}})
		own := memory{}
		for _, member := range a.Files() {
			own[member.Name] = member.Data
		}
		f.Add(own[ocispec.ImageIndexFile], own["manifest.json"], "")
		f.Add(own[ocispec.ImageIndexFile], own["manifest.json"], "app:1")
		maps.Copy(members, own)
	}
	f.Fuzz(func(t *testing.T, index, saved []byte, selector string) {
		members[ocispec.ImageIndexFile] = index
		members["manifest.json"] = saved
		a, err := read(t.Context(), members, image.Source{Path: "saved.tar", Select: selector})
		if err != nil {
			return
		}
		if len(a.Images) == 0 {
			t.Error("no image, and no error")
		}
		taken := map[string]bool{}
		for _, held := range a.Images {
			for _, name := range held.Names {
				if normal, _ := image.NormalizeName(name); normal != name || taken[name] {
					t.Errorf("got the name %q in %+v", name, a.Images)
				}
				taken[name] = true
			}
		}
	})
}

func (m memory) ListBlobs() ([]ocispec.Descriptor, error) {
	var blobs []ocispec.Descriptor
	for _, data := range m {
		blobs = append(blobs, ocispec.Descriptor{Digest: digest.FromBytes(data), Size: int64(len(data))})
	}
	return blobs, nil
}
