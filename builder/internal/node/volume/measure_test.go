//go:build linux

package volume

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// gzipped returns a gzip file with a member for each part.
func gzipped(t *testing.T, parts ...[]byte) []byte {
	var file bytes.Buffer
	for _, part := range parts {
		w := gzip.NewWriter(&file)
		_, err := w.Write(part)
		check(t, err)
		check(t, w.Close())
	}
	return file.Bytes()
}

func TestALayerIsReadUnlessItsTrailerGivesItsLength(t *testing.T) {
	const fileSize = 1 << 20
	var stream bytes.Buffer
	w := tar.NewWriter(&stream)
	check(t, w.WriteHeader(&tar.Header{Name: "zeros", Size: fileSize}))
	_, err := w.Write(make([]byte, fileSize))
	check(t, err)
	check(t, w.Close())
	encoder, err := zstd.NewWriter(nil)
	check(t, err)

	const inStream, onDisk = fileSize + 3*512, fileSize + 640
	for name, c := range map[string]struct {
		blob []byte
		want int64
	}{
		"gzip":                     {gzipped(t, stream.Bytes()), inStream},
		"gzip with eStargz's tail": {gzipped(t, stream.Bytes(), nil), onDisk},
		"zstd":                     {encoder.EncodeAll(stream.Bytes(), nil), onDisk},
		"not compressed":           {stream.Bytes(), onDisk},
		"empty":                    {nil, 0},
	} {
		blobs := bundle.Dir(t.TempDir())
		layer := ocispec.Descriptor{Digest: digest.FromBytes(c.blob), Size: int64(len(c.blob))}
		check(t, os.MkdirAll(filepath.Dir(blobs.Path(layer.Digest)), 0o755))
		check(t, os.WriteFile(blobs.Path(layer.Digest), c.blob, 0o644))
		sizes := newLayerSizes(blobs)
		if got, err := sizes.guess(t.Context(), layer); got != c.want || err != nil {
			t.Errorf("%s: got %d and %v, want %d", name, got, err, c.want)
		}
		// Only a layer that has been read can be measured once it is gone.
		check(t, os.Remove(blobs.Path(layer.Digest)))
		if _, err := sizes.exact(t.Context(), layer); (err == nil) != (c.want != inStream) {
			t.Errorf("%s: without its blob, got %v", name, err)
		}
	}
}

func TestTheTrailerOfALargeLayerIsNotBelieved(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	check(t, err)
	defer file.Close()
	_, err = file.Write(gzipped(t, nil))
	check(t, err)
	for _, size := range []int64{gib - 1, gib + 4} {
		_, err = file.WriteAt([]byte{0, 0, 0, 0x80}, size-4) // 2 GiB
		check(t, err)
		if length, believed := gzipLength(file, size); length != 2*gib || believed != (size < gib) {
			t.Errorf("a layer of %d bytes: got %d and %t", size, length, believed)
		}
	}
}
