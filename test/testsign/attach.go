//go:build linux

package testsign

import (
	"io"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Layer is the one layer of an attachment.
type Layer struct {
	MediaType   string
	Annotations map[string]string
	Data        []byte
	// ManifestAnnotations are those of the attachment itself. Only [Attach] uses them.
	ManifestAnnotations map[string]string
}

func parse(t testing.TB, reference string) name.Digest {
	t.Helper()
	ref, err := name.NewDigest(reference)
	check(t, err)
	return ref
}

func cosignTag(ref name.Digest, suffix string) name.Tag {
	return ref.Context().Tag(strings.Replace(ref.DigestStr(), ":", "-", 1) + suffix)
}

// Attach puts a layer under the cosign tag with this suffix, or with no suffix into a referrer.
func Attach(t testing.TB, reference, suffix string, layer Layer) {
	t.Helper()
	ref := parse(t, reference)
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.Append(base, mutate.Addendum{Layer: static.NewLayer(layer.Data, types.MediaType(layer.MediaType)), Annotations: layer.Annotations})
	check(t, err)
	if layer.ManifestAnnotations != nil {
		image = mutate.Annotations(image, layer.ManifestAnnotations).(v1.Image)
	}
	if suffix != "" {
		check(t, remote.Write(cosignTag(ref, suffix), image))
		return
	}
	subject, err := remote.Head(ref)
	check(t, err)
	image = mutate.Subject(image, *subject).(v1.Image)
	digest, err := image.Digest()
	check(t, err)
	check(t, remote.Write(ref.Context().Digest(digest.String()), image))
}

// Attached is the inverse of [Attach].
func Attached(t testing.TB, reference, suffix string) Layer {
	t.Helper()
	ref := parse(t, reference)
	var attachment name.Reference = cosignTag(ref, suffix)
	if suffix == "" {
		referrers, err := remote.Referrers(ref)
		check(t, err)
		list, err := referrers.IndexManifest()
		check(t, err)
		if len(list.Manifests) != 1 {
			t.Fatalf("%s has %d referrers, want one", reference, len(list.Manifests))
		}
		attachment = ref.Context().Digest(list.Manifests[0].Digest.String())
	}
	image, err := remote.Image(attachment)
	check(t, err)
	manifest, err := image.Manifest()
	check(t, err)
	desc := manifest.Layers[0]
	layer, err := image.LayerByDigest(desc.Digest)
	check(t, err)
	r, err := layer.Compressed()
	check(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	check(t, err)
	return Layer{MediaType: string(desc.MediaType), Annotations: desc.Annotations, Data: data}
}
