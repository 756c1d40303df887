package testregistry

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"math/rand/v2"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Layer returns a plain tar with one file of random bytes that depend only on seed.
// The layer has exactly size bytes if size is 2,048 or more. A smaller size is rounded up to what a tar needs.
func Layer(seed string, size int) v1.Layer {
	const block = 512
	data := make([]byte, max(size, 2*block))
	// Any remainder that is less than a block must come after the two empty blocks that end a tar.
	content := len(data) - block
	if content%block != 0 {
		data = make([]byte, max(size, 4*block))
		content = (len(data) - 3*block) / block * block
	}
	var header bytes.Buffer
	_ = tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "file", Mode: 0o644, Size: int64(content)})
	copy(data, header.Bytes())
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(seed))).Read(data[block : block+content])
	return static.NewLayer(data, types.OCIUncompressedLayer)
}

// Image returns an OCI image for a platform such as "linux/arm64", which runs /pause.
func Image(t testing.TB, platform string, layers ...v1.Layer) v1.Image {
	t.Helper()
	p, err := v1.ParsePlatform(platform)
	check(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: p.OS, Architecture: p.Architecture, Variant: p.Variant,
		RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: []string{"/pause"}},
	})
	check(t, err)
	image, err = mutate.AppendLayers(mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON), layers...)
	check(t, err)
	return image
}

// Index returns an index of images, each under the platform of its config.
func Index(t testing.TB, images ...v1.Image) v1.ImageIndex {
	t.Helper()
	index := v1.ImageIndex(empty.Index)
	for _, image := range images {
		config, err := image.ConfigFile()
		check(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index
}

// Attestation returns what BuildKit lists beside each image.
func Attestation(t testing.TB, seed string) v1.Image {
	return Image(t, "unknown/unknown", static.NewLayer([]byte(`{"subject":"`+seed+`"}`), "application/vnd.in-toto+json"))
}

// Multi returns an index as Docker Hub has them: 386, amd64, arm64 and an attestation.
// Each platform has the one layer Layer(seed+platform, 1000).
func Multi(t testing.TB, seed string) v1.ImageIndex {
	var images []v1.Image
	for _, platform := range []string{"linux/386", "linux/amd64", "linux/arm64"} {
		images = append(images, Image(t, platform, Layer(seed+platform, 1000)))
	}
	return Index(t, append(images, Attestation(t, seed))...)
}

// Digest returns the digest of a layer, an image or an index.
func Digest(t testing.TB, of interface{ Digest() (v1.Hash, error) }) string {
	t.Helper()
	d, err := of.Digest()
	check(t, err)
	return d.String()
}
