package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// dockerSave gives an archive of Docker before 25, or of crane or Podman, the OCI manifests that it lacks.
// Configs and layers keep their bytes, so an image keeps its ID.
type dockerSave struct {
	files     bundle.Files
	described map[string]ocispec.Descriptor
	members   map[digest.Digest]string
	manifests map[digest.Digest][]byte
}

// namedByDigest matches the configs of every tool, and the layers of all but Docker.
var namedByDigest = regexp.MustCompile(`(?:^|[/:])([0-9a-f]{64})(?:\.json|\.tar|\.tar\.gz)?$`)

type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func readDockerSave(ctx context.Context, files bundle.Files) (ocispec.Index, bundle.Blobs, error) {
	var index ocispec.Index
	data, err := bundle.ReadSmall(files, "manifest.json")
	if errors.Is(err, fs.ErrNotExist) {
		return index, nil, errors.New("it is neither an OCI layout nor the output of `docker save`: it has no index.json and no manifest.json")
	} else if err != nil {
		return index, nil, err
	}
	var saved []savedImage
	if err := json.Unmarshal(data, &saved); err != nil {
		return index, nil, fmt.Errorf("its manifest.json is not that of `docker save`: %w", err)
	}
	if len(saved) > bundle.MaxImages {
		return index, nil, fmt.Errorf("it has more images than the limit of %d", bundle.MaxImages)
	}
	d := &dockerSave{files, map[string]ocispec.Descriptor{}, map[digest.Digest]string{}, map[digest.Digest][]byte{}}
	for _, image := range saved {
		entry, err := d.convert(ctx, image)
		if err != nil {
			return index, nil, err
		}
		index.Manifests = append(index.Manifests, entry)
		for _, tag := range image.RepoTags {
			entry.Annotations = map[string]string{ocispec.AnnotationRefName: tag}
			index.Manifests = append(index.Manifests, entry)
		}
	}
	return index, d, nil
}

func (d *dockerSave) convert(ctx context.Context, image savedImage) (ocispec.Descriptor, error) {
	config, err := d.describe(ctx, image.Config)
	if err != nil {
		return config, err
	}
	config.MediaType = ocispec.MediaTypeImageConfig
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    config,
		Layers:    []ocispec.Descriptor{},
	}
	for _, name := range image.Layers {
		layer, err := d.describe(ctx, name)
		if err != nil {
			return layer, err
		}
		manifest.Layers = append(manifest.Layers, layer)
	}
	data, err := json.Marshal(manifest)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	desc := ocispec.Descriptor{MediaType: manifest.MediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	d.manifests[desc.Digest] = data
	return desc, d.checkPlainLayers(ctx, manifest, image.Layers)
}

// checkPlainLayers holds layers to their diff IDs, since this format has no other digest for them.
func (d *dockerSave) checkPlainLayers(ctx context.Context, manifest ocispec.Manifest, names []string) error {
	data, err := bundle.ReadBlob(ctx, d, manifest.Config)
	if err != nil {
		return err
	}
	var config struct{ RootFS ocispec.RootFS }
	if err := json.Unmarshal(data, &config); err != nil {
		return fmt.Errorf("parsing the image's config: %w", err)
	}
	for i, id := range config.RootFS.DiffIDs[:min(len(config.RootFS.DiffIDs), len(names))] {
		if layer := manifest.Layers[i]; layer.MediaType == ocispec.MediaTypeImageLayer && layer.Digest != id {
			return fmt.Errorf("layer %q is %w: it has the digest %s, and its image's config says %s", names[i], bundle.ErrCorrupt, layer.Digest, id)
		}
	}
	return nil
}

// describe hashes a member, and takes it for a layer.
func (d *dockerSave) describe(ctx context.Context, name string) (ocispec.Descriptor, error) {
	desc, known := d.described[name]
	if known || ctx.Err() != nil {
		return desc, ctx.Err()
	}
	f, err := d.files.OpenFile(name)
	if err != nil {
		return desc, err
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 256<<10)
	magic, _ := r.Peek(bundle.MagicSize) // a read error shows again below
	desc.MediaType = ocispec.MediaTypeImageLayer
	if compression := bundle.Compression(magic); compression != "" {
		desc.MediaType += "+" + compression
	}
	sum := digest.Canonical.Digester()
	if desc.Size, err = io.Copy(sum.Hash(), r); err != nil {
		return desc, err
	}
	desc.Digest = sum.Digest()
	if m := namedByDigest.FindStringSubmatch(name); m != nil && m[1] != desc.Digest.Encoded() {
		return desc, fmt.Errorf("member %q is %w: its bytes have the digest %s", name, bundle.ErrCorrupt, desc.Digest)
	}
	d.described[name], d.members[desc.Digest] = desc, name
	return desc, nil
}

// Open implements [bundle.Blobs].
func (d *dockerSave) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if data, ok := d.manifests[blob.Digest]; ok {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	if name, ok := d.members[blob.Digest]; ok {
		return d.files.OpenFile(name)
	}
	return nil, fmt.Errorf("blob %s: %w", blob.Digest, fs.ErrNotExist)
}
