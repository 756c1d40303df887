package testarchive

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Image is an image before a tool has saved it.
type Image struct {
	// Names have a tag each, and are as a user types them.
	Names        []string
	Architecture string
	// Files has one name for each layer, which holds only that file.
	Files []string
}

// Layers returns the layers as plain tars.
func (i Image) Layers(t testing.TB) [][]byte {
	var layers [][]byte
	for _, file := range i.Files {
		var layer bytes.Buffer
		w := tar.NewWriter(&layer)
		check(t, w.WriteHeader(&tar.Header{Name: file, Mode: 0o644}))
		check(t, w.Close())
		layers = append(layers, layer.Bytes())
	}
	return layers
}

// Config returns the image's config.
func (i Image) Config(t testing.TB) []byte {
	config := ocispec.Image{Platform: *i.platform(), RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{}}}
	config.Config.Cmd = append([]string{"/app"}, i.Files...)
	for _, layer := range i.Layers(t) {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.FromBytes(layer))
	}
	return marshal(t, config)
}

// ID returns what CRI and Docker call the image's ID.
func (i Image) ID(t testing.TB) digest.Digest { return digest.FromBytes(i.Config(t)) }

func (i Image) platform() *ocispec.Platform {
	return &ocispec.Platform{OS: "linux", Architecture: i.Architecture}
}

// Gzip compresses data.
func Gzip(t testing.TB, data []byte) []byte {
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write(data)
	check(t, err)
	check(t, w.Close())
	return compressed.Bytes()
}

// Zstd compresses data.
func Zstd(t testing.TB, data []byte) []byte {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	check(t, err)
	return w.EncodeAll(data, nil)
}
