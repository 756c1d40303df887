package bundle

import (
	"archive/tar"
	"context"
	"encoding/json"
	"io"
	"slices"

	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// WriteSingle writes one platform of one image as an OCI layout in a tar, and verifies each blob. Like `docker save` it adds a
// manifest.json, because some scanners read only that file.
func WriteSingle(ctx context.Context, w io.Writer, blobs Blobs, variant Variant, name image.Source) error {
	index, err := json.Marshal(singleIndex(variant, name))
	if err != nil {
		return err
	}
	saved, err := json.Marshal([]savedImage{newSavedImage(variant, name)})
	if err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	if err := writeFile(tw, ocispec.ImageLayoutFile, []byte(`{"imageLayoutVersion":"`+ocispec.ImageLayoutVersion+`"}`)); err != nil {
		return err
	}
	if err := writeFile(tw, ocispec.ImageIndexFile, index); err != nil {
		return err
	}
	if err := writeFile(tw, "manifest.json", saved); err != nil {
		return err
	}
	distinct, err := blobSet{}.add(slices.Concat([]ocispec.Descriptor{variant.Manifest, variant.Config}, variant.Layers))
	if err != nil {
		return err
	}
	buf := make([]byte, 256<<10)
	for _, desc := range distinct {
		if err := writeBlob(ctx, tw, blobs, desc, buf); err != nil {
			return err
		}
	}
	return tw.Close()
}

func singleIndex(variant Variant, name image.Source) ocispec.Index {
	entry := Bare(variant.Manifest)
	entry.Platform = &variant.Platform
	entry.Annotations = map[string]string{keyName: name.Repository + "@" + entry.Digest.String()}
	if name.Tag != "" {
		entry.Annotations = map[string]string{keyName: name.Tagged(), ocispec.AnnotationRefName: name.Tag}
	}
	return ocispec.Index{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageIndex,
		Manifests: []ocispec.Descriptor{entry},
	}
}

// savedImage is an entry of manifest.json.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func newSavedImage(variant Variant, name image.Source) savedImage {
	saved := savedImage{Config: memberName(variant.Config.Digest), Layers: []string{}}
	if name.Tag != "" {
		saved.RepoTags = []string{name.Tagged()}
	}
	for _, layer := range variant.Layers {
		saved.Layers = append(saved.Layers, memberName(layer.Digest))
	}
	return saved
}
