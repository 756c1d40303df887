package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// memory holds the blobs that a test makes.
type memory map[digest.Digest][]byte

func (m memory) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	data, ok := m[blob.Digest]
	if !ok {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (m memory) add(mediaType string, data []byte) ocispec.Descriptor {
	m[digest.FromBytes(data)] = data
	return ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
}

func toJSON[T any](v T) []byte {
	data, _ := json.Marshal(v)
	return data
}

// image returns a manifest with one layer, as an index would list it.
func (m memory) image(platform string) ocispec.Descriptor {
	p := platforms.MustParse(platform)
	layer := m.add(ocispec.MediaTypeImageLayer, []byte("the layer of "+platform+"\n"))
	config := ocispec.Image{
		Platform: p, Config: ocispec.ImageConfig{Entrypoint: []string{"/pause"}, Cmd: []string{"-v"}},
		RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{layer.Digest}},
	}
	manifest := ocispec.Manifest{Config: m.add(ocispec.MediaTypeImageConfig, toJSON(config)), Layers: []ocispec.Descriptor{layer}}
	manifest.SchemaVersion = 2
	desc := m.add(ocispec.MediaTypeImageManifest, toJSON(manifest))
	desc.Platform = &p
	return desc
}

func (m memory) index(entries ...ocispec.Descriptor) ocispec.Descriptor {
	index := ocispec.Index{Manifests: entries}
	index.SchemaVersion = 2
	return m.add(ocispec.MediaTypeImageIndex, toJSON(index))
}

// sample is the bundle whose members are in testdata/v1.
func sample() *Bundle {
	m := memory{}
	pause := m.index(m.image("linux/386"), m.image("linux/amd64"))
	return &Bundle{Blobs: m, Description: Description{
		PauseName: "localhost/kubernetes/pause:latest",
		Platforms: []ocispec.Platform{{OS: "linux", Architecture: "amd64"}},
		Images: []Image{
			{Source: "registry.k8s.io/pause:3.10", Target: pause, Pause: true, Settings: image.DefaultSettings(),
				Names: []string{"localhost/kubernetes/pause:latest", "registry.k8s.io/pause:3.10", "registry.k8s.io/pause@" + pause.Digest.String()}},
			{Source: "oci-archive:app.tar", Target: Bare(m.image("linux/amd64")), Names: []string{"docker.io/library/app:1"}, Settings: image.Settings{Unpack: true}},
		},
	}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func written(t testing.TB, b *Bundle) []byte {
	var buf bytes.Buffer
	must(t, Write(t.Context(), &buf, b))
	return buf.Bytes()
}

func saved(t testing.TB, data []byte) string {
	path := filepath.Join(t.TempDir(), "bundle")
	must(t, os.WriteFile(path, data, 0o644))
	return path
}

type entry struct {
	tar.Header
	data []byte
}

func untar(t testing.TB, data []byte) []entry {
	var entries []entry
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		hdr, err := r.Next()
		if err != nil {
			return entries
		}
		body, err := io.ReadAll(r)
		must(t, err)
		entries = append(entries, entry{*hdr, body})
	}
}

func retar(t testing.TB, entries []entry) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.data))
		must(t, w.WriteHeader(&e.Header))
		_, err := w.Write(e.data)
		must(t, err)
	}
	must(t, w.Close())
	return buf.Bytes()
}
