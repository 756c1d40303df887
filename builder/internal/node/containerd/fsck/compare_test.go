//go:build linux

package fsck

import (
	"archive/tar"
	"bytes"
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

// A file that a later layer hides, and that is asked for all the same, would count as damage at every boot.
func TestOnlyWhatIsOnTopIsMissedInAnEmptyFolder(t *testing.T) {
	blobs := bundle.Dir(t.TempDir())
	var layers []ocispec.Descriptor
	for _, names := range []string{
		"./stays replaced gone dir/a opaque/old linked/a relinked",
		"/replaced .wh.gone .wh.dir opaque/new opaque/.wh..wh..opq linked@ relinked@ own/a own@",
	} {
		layers = append(layers, writeLayer(t, blobs, names))
	}
	wrong, err := wrongFiles(t.Context(), blobs, layers, t.TempDir())
	const want = "/linked /opaque/new /own /relinked /replaced /stays"
	if got := strings.Join(wrong, " "); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func writeLayer(t *testing.T, blobs bundle.Dir, names string) ocispec.Descriptor {
	t.Helper()
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, h := range headers(names) {
		if err := w.WriteHeader(h); err != nil {
			t.Fatal(err)
		}
	}
	blob := ocispec.Descriptor{Digest: digest.FromBytes(layer.Bytes()), Size: int64(layer.Len())}
	if err := os.MkdirAll(filepath.Dir(blobs.Path(blob.Digest)), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(blobs.Path(blob.Digest), layer.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	return blob
}
