//go:build linux

package containerd

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// headers reads "dir/", "link@" and "file".
func headers(names string) (list []*tar.Header) {
	for name := range strings.FieldsSeq(names) {
		h := &tar.Header{Name: strings.TrimSuffix(name, "@"), Typeflag: tar.TypeReg}
		if strings.HasSuffix(name, "/") {
			h.Typeflag = tar.TypeDir
		} else if strings.HasSuffix(name, "@") {
			h.Typeflag, h.Linkname = tar.TypeSymlink, "elsewhere"
		}
		list = append(list, h)
	}
	return list
}

// A file that is listed wrongly would count as damage at every boot.
func TestListFilesShowsOnlyWhatIsOnTop(t *testing.T) {
	blobs := bundle.Dir(t.TempDir())
	var image bundle.Resolved
	for _, names := range []string{
		"./stays replaced gone dir/a opaque/old linked/a relinked",
		"/replaced .wh.gone .wh.dir opaque/new opaque/.wh..wh..opq linked@ relinked@ own/a own@",
	} {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		for _, h := range headers(names) {
			if err := w.WriteHeader(h); err != nil {
				t.Fatal(err)
			}
		}
		desc := ocispec.Descriptor{Digest: digest.FromBytes(layer.Bytes()), Size: int64(layer.Len())}
		_ = os.MkdirAll(filepath.Dir(blobs.Path(desc.Digest)), 0o755)
		if err := os.WriteFile(blobs.Path(desc.Digest), layer.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
		image.Layers = append(image.Layers, desc)
	}
	files, err := ListFiles(t.Context(), blobs, image)
	var got []string
	for _, f := range files {
		got = append(got, fmt.Sprint(f.Path, ":", f.Layer))
	}
	if want := "/opaque/new:1 /replaced:1 /stays:0"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
}

func TestSelfContained(t *testing.T) {
	for names, want := range map[string]bool{
		"./ ./a/ ./a/b/ ./a/b/file top a/.wh.x": true,
		"a/file":                                false,
		"a/ a/b/file":                           false,
		"a@ a/file":                             false,
		"a/ a/b/ a@ a/b/file":                   false,
	} {
		filter, got := selfContained(), true
		for _, h := range headers(names) {
			if _, err := filter(h); err != nil {
				got = false
			}
		}
		if got != want {
			t.Errorf("%s: got %v", names, got)
		}
	}
}
