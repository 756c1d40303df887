package builder

import (
	"fmt"
	"log/slog"
	"os"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
)

// savedWith returns an archive whose digests are all right. Its image has one layer, stored as blob, and more keys in its config.
func savedWith(t *testing.T, layer, blob []byte, more string) *testarchive.Archive {
	a := testarchive.Skopeo(t, savedApp)
	config := fmt.Sprintf(`{%s"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": [%q]}}`, more, digest.FromBytes(layer))
	manifest := a.Manifest(a.Blob(ocispec.MediaTypeImageConfig, []byte(config)), a.Blob(ocispec.MediaTypeImageLayer, blob))
	manifest.Annotations = a.Index.Manifests[0].Annotations
	a.Index.Manifests[0] = manifest
	return a
}

// inspectUnchecked inspects a bundle of a's image, which it writes with none of fetch's checks.
func (r *fetchRig) inspectUnchecked(a *testarchive.Archive) error {
	r.Helper()
	saved, err := bundle.OpenArchive(r.Context(), r.useArchive(a), bundle.OpenOptions{})
	r.check(err)
	defer saved.Close()
	file, err := os.Create(r.out)
	r.check(err)
	defer file.Close()
	r.check(bundle.Write(r.Context(), file, &bundle.Bundle{Blobs: saved.Blobs, Description: bundle.Description{
		PauseName: spec.DefaultPauseName,
		Platforms: []ocispec.Platform{platforms.MustParse("linux/amd64")},
		Images:    []bundle.Image{{Source: appName, Names: []string{appName}, Target: bundle.Bare(a.Index.Manifests[0])}},
	}}))
	_, err = Inspect(r.Context(), r.out, InspectOptions{Reporting: Reporting{Logger: slog.New(slog.NewTextHandler(&r.log, nil))}})
	return err
}

func TestAConfigThatCRICannotReadIsRefused(t *testing.T) {
	r := newFetchRig(t)
	layer := savedApp.Layers(t)[0]
	r.useArchive(savedWith(t, layer, layer, `"created": null, "container_config": {"Env": 1}, `))
	r.fetch()
	for _, more := range []string{`"created": "", `, `"config": {"Env": "A=b"}, `, `"history": {}, `} {
		a := savedWith(t, layer, layer, more)
		r.useArchive(a)
		_ = r.refuse("containerd cannot read its config", "build the image again")
		r.wantError(r.inspectUnchecked(a), "containerd cannot read its config")
	}
}

func TestALayerThatIsNoWholeTarIsRefused(t *testing.T) {
	r := newFetchRig(t)
	whole := savedWith(t, nil, nil, "").Pack(testarchive.Packing{})
	r.useArchive(savedWith(t, whole, testarchive.Gzip(t, whole), ""))
	r.fetch()
	for _, layer := range [][]byte{[]byte("no tar"), whole[:600], testarchive.Gzip(t, whole)} {
		a := savedWith(t, layer, testarchive.Gzip(t, layer), "")
		r.useArchive(a)
		_ = r.refuse("is no whole tar", "build the image again")
		r.wantError(r.inspectUnchecked(a), "is no whole tar")
	}
}
