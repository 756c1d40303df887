//go:build linux

package bundle_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
)

// Each archive is a small file that asks for much. The cap is on the data segment, which a Go program's heap counts towards.
func TestAnArchivePastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	app := testarchive.Image{Names: []string{"app:1"}, Architecture: runtime.GOARCH, Files: []string{"app"}}
	list := func(values int) string { return "[" + strings.Repeat("{},", values) + "{}]" }
	only := func(name, text string) *testarchive.Archive {
		a := testarchive.OldDocker(t)
		a.Members = []testarchive.Member{{Name: name, Data: []byte(text)}}
		return a
	}
	pointingAt := func(mediaType, text string) *testarchive.Archive {
		a := testarchive.Skopeo(t, app)
		entry := a.Blob(mediaType, []byte(text))
		entry.Annotations = a.Index.Manifests[0].Annotations
		a.Index.Manifests[0] = entry
		return a
	}
	manyImages := testarchive.OldDocker(t, app)
	manyImages.Saved = slices.Repeat(manyImages.Saved, 2001)
	manyLayers := testarchive.OldDocker(t, app)
	manyLayers.Saved[0].Layers = slices.Repeat(manyLayers.Saved[0].Layers, 1001)
	deep := testarchive.Skopeo(t, app)
	for range 100 {
		entry := deep.Index.Manifests[0]
		deep.Index.Manifests[0] = deep.Blob(ocispec.MediaTypeImageIndex,
			fmt.Appendf(nil, `{"manifests":[{"mediaType":%q,"digest":%q,"size":%d}]}`, entry.MediaType, entry.Digest, entry.Size))
	}

	d := newDesk(t)
	for _, c := range []struct {
		want    string
		archive *testarchive.Archive
	}{
		{"more values than the limit of 1000000", only("index.json", `{"manifests":`+list(10e6)+"}")},
		{"more values than the limit of 1000000", only("manifest.json", list(10e6))},
		{"over the limit of 32 MiB", only("manifest.json", strings.Repeat(" ", 33<<20))},
		{"max depth", only("index.json", strings.Repeat("[", 500_000))},
		{"more values than the limit of 100000", pointingAt(ocispec.MediaTypeImageManifest, `{"layers":`+list(1e6)+"}")},
		{"more values than the limit of 100000", pointingAt(ocispec.MediaTypeImageIndex, `{"manifests":`+list(1e6)+"}")},
		{"more images than the limit of 2000", manyImages},
		{"more layers than the limit of 1000", manyLayers},
		{"nested deeper than the limit of 4", deep},
	} {
		check(t, os.WriteFile(filepath.Join(d.dir, "large.tar"), testarchive.Zstd(t, c.archive.Pack(testarchive.Packing{})), 0o644))
		d.run("ulimit -d 300000; prebake fetch --adopt-pause -o out.tar ./large.tar", 1, c.want)
	}
}
