package testarchive

import (
	"fmt"
	"strings"
	"testing"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Tool is one way of saving images.
type Tool struct {
	Name string
	Save func(t testing.TB, images ...Image) *Archive
}

// Tools lists them all.
func Tools() []Tool {
	return []Tool{
		{"docker 24", OldDocker}, {"docker 25", NewDocker}, {"podman", Podman}, {"crane", Crane},
		{"skopeo", Skopeo}, {"ctr", Ctr}, {"hauler", Hauler},
	}
}

// OldDocker is `docker save` before 25: a folder for each place in a chain of layers, and a link where a layer comes again.
func OldDocker(t testing.TB, images ...Image) *Archive {
	a := &Archive{t: t}
	first := map[digest.Digest]string{}
	for _, image := range images {
		saved := Saved{Config: a.add(Member{Name: image.ID(t).Encoded() + ".json", Data: image.Config(t)}), RepoTags: image.Names}
		for i, layer := range image.Layers(t) {
			folder := digest.FromString(fmt.Sprint(image.Files[:i+1])).Encoded()
			a.add(Member{Name: folder + "/VERSION", Data: []byte("1.0")})
			member := Member{Name: folder + "/layer.tar", Data: layer}
			if earlier := first[digest.FromBytes(layer)]; earlier != "" {
				member = Member{Name: member.Name, Link: "../" + earlier}
			} else {
				first[digest.FromBytes(layer)] = member.Name
			}
			saved.Layers = append(saved.Layers, a.add(member))
		}
		a.Saved = append(a.Saved, saved)
	}
	a.add(Member{Name: "repositories", Data: []byte("{}")})
	return a
}

// NewDocker is `docker save` since 25: an OCI layout of plain layers, and a manifest.json that points into it.
func NewDocker(t testing.TB, images ...Image) *Archive {
	a := newLayout(t)
	for _, image := range images {
		manifest, saved := a.addImage(image, ocispec.MediaTypeImageLayer)
		a.list(manifest, image.Names, containerdNames)
		a.Saved = append(a.Saved, saved)
	}
	return a
}

// Podman is `podman save`, and skopeo's docker-archive: layers at the top, named by diff ID, and names in full.
func Podman(t testing.TB, images ...Image) *Archive {
	a := &Archive{t: t}
	for _, image := range images {
		saved := Saved{Config: a.add(Member{Name: image.ID(t).Encoded() + ".json", Data: image.Config(t)}), RepoTags: []string{}}
		for _, name := range image.Names {
			saved.RepoTags = append(saved.RepoTags, FullName(t, name))
		}
		for _, layer := range image.Layers(t) {
			name := a.add(Member{Name: digest.FromBytes(layer).Encoded() + ".tar", Data: layer})
			a.add(Member{Name: digest.FromString(name).Encoded() + "/layer.tar", Link: "../" + name})
			saved.Layers = append(saved.Layers, name)
		}
		a.Saved = append(a.Saved, saved)
	}
	return a
}

// Crane is `crane pull`, and so kaniko and ko: gzip layers, and a config with a colon in its name.
func Crane(t testing.TB, images ...Image) *Archive {
	a := &Archive{t: t}
	for _, image := range images {
		saved := Saved{Config: a.add(Member{Name: image.ID(t).String(), Data: image.Config(t)}), RepoTags: image.Names}
		for _, layer := range image.Layers(t) {
			data := Gzip(t, layer)
			saved.Layers = append(saved.Layers, a.add(Member{Name: digest.FromBytes(data).Encoded() + ".tar.gz", Data: data}))
		}
		a.Saved = append(a.Saved, saved)
	}
	return a
}

// Skopeo is an oci-archive of skopeo's or podman's, here with zstd layers. A name is in the one annotation that OCI has for it.
func Skopeo(t testing.TB, images ...Image) *Archive {
	a := newLayout(t)
	a.Index.MediaType = ""
	for _, image := range images {
		manifest, _ := a.addImage(image, ocispec.MediaTypeImageLayerZstd)
		a.list(manifest, image.Names, func(name string) map[string]string { return map[string]string{ocispec.AnnotationRefName: name} })
	}
	return a
}

// Ctr is `ctr images export`, and Docker on containerd's store: the registry's index, with nothing of what it lists for other platforms.
func Ctr(t testing.TB, images ...Image) *Archive {
	a := newLayout(t)
	for _, image := range images {
		manifest, saved := a.addImage(image, ocispec.MediaTypeImageLayerGzip)
		manifest.Platform = image.platform()
		absent := func(os, architecture string) ocispec.Descriptor {
			platform := &ocispec.Platform{OS: os, Architecture: architecture}
			return ocispec.Descriptor{MediaType: ocispec.MediaTypeImageManifest, Digest: digest.FromString(os), Size: 500, Platform: platform}
		}
		index := a.Blob(ocispec.MediaTypeImageIndex, marshal(t, ocispec.Index{
			Versioned: specs.Versioned{SchemaVersion: 2},
			MediaType: ocispec.MediaTypeImageIndex,
			Manifests: []ocispec.Descriptor{absent("linux", "s390x"), manifest, absent("unknown", "unknown")},
		}))
		a.list(index, image.Names, containerdNames)
		a.Saved = append(a.Saved, saved)
	}
	return a
}

// Hauler is hauler's store, in which an image's signature and attestation have the image's own name.
func Hauler(t testing.TB, images ...Image) *Archive {
	a := newLayout(t)
	for _, image := range images {
		manifest, _ := a.addImage(image, ocispec.MediaTypeImageLayerGzip)
		a.list(manifest, image.Names, containerdNames)
		for _, kind := range []string{"application/vnd.dev.cosign.simplesigning.v1+json", "application/vnd.dsse.envelope.v1+json"} {
			attached := a.Manifest(a.Blob(ocispec.MediaTypeImageConfig, []byte("{}")), a.Blob(kind, []byte(kind+manifest.Digest.String())))
			a.list(attached, image.Names, containerdNames)
		}
	}
	return a
}

func (a *Archive) addImage(image Image, layerType string) (ocispec.Descriptor, Saved) {
	config := a.Blob(ocispec.MediaTypeImageConfig, image.Config(a.t))
	saved := Saved{Config: BlobName(config.Digest), RepoTags: image.Names}
	var layers []ocispec.Descriptor
	for _, data := range image.Layers(a.t) {
		switch layerType {
		case ocispec.MediaTypeImageLayerGzip:
			data = Gzip(a.t, data)
		case ocispec.MediaTypeImageLayerZstd:
			data = Zstd(a.t, data)
		}
		layer := a.Blob(layerType, data)
		layers = append(layers, layer)
		saved.Layers = append(saved.Layers, BlobName(layer.Digest))
	}
	return a.Manifest(config, layers...), saved
}

// list adds an entry to index.json for each name, or one with no name.
func (a *Archive) list(entry ocispec.Descriptor, names []string, annotate func(name string) map[string]string) {
	if len(names) == 0 {
		a.Index.Manifests = append(a.Index.Manifests, entry)
	}
	for _, name := range names {
		entry.Annotations = annotate(FullName(a.t, name))
		a.Index.Manifests = append(a.Index.Manifests, entry)
	}
}

func containerdNames(name string) map[string]string {
	tag := name[strings.LastIndex(name, ":")+1:]
	return map[string]string{"io.containerd.image.name": name, ocispec.AnnotationRefName: tag}
}

// FullName returns a name as CRI lists it.
func FullName(t testing.TB, name string) string {
	full, err := reference.ParseDockerRef(name)
	check(t, err)
	return full.String()
}
