package bundle

import (
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

func TestResolve(t *testing.T) {
	m := memory{}
	amd64, v3, i386 := m.image("linux/amd64"), m.image("linux/amd64/v3"), m.image("linux/386")
	arm64, v7, v6 := m.image("linux/arm64/v8"), m.image("linux/arm/v7"), m.image("linux/arm/v6")
	mislabelled := amd64
	mislabelled.Platform = arm64.Platform
	deep := amd64
	for range MaxIndexDepth {
		deep = m.index(deep)
	}
	huge := m.index(amd64)
	huge.Size = MaxManifestSize + 1
	escaping := amd64
	escaping.Digest = "sha256:../../../etc/passwd"
	confused := m.add(ocispec.MediaTypeImageManifest, []byte(`{"mediaType": "`+DockerIndex+`"}`))
	for name, c := range map[string]struct {
		target   ocispec.Descriptor
		platform string
		want     ocispec.Descriptor
		refusal  string
	}{
		"amd64 after 386":            {m.index(i386, v3, amd64), "linux/amd64", amd64, ""},
		"the best variant":           {m.index(v6, v7), "linux/arm/v7", v7, ""},
		"an older variant":           {m.index(v6), "linux/arm/v7", v6, ""},
		"v8 is arm64":                {m.index(v7, arm64), "linux/arm64", arm64, ""},
		"a single manifest":          {Bare(amd64), "linux/amd64", amd64, ""},
		"an entry without platform":  {m.index(arm64, Bare(amd64)), "linux/amd64", amd64, ""},
		"the index beats the config": {m.index(mislabelled), "linux/arm64", amd64, ""},
		"nested to the limit":        {deep, "linux/amd64", amd64, ""},
		"nested too deep":            {m.index(deep), "linux/amd64", amd64, "deeper than the limit"},
		"no 386 for amd64":           {m.index(i386, arm64), "linux/amd64", amd64, "linux/amd64: it holds linux/386, linux/arm64/v8"},
		"no arm for arm64":           {m.index(v7), "linux/arm64", amd64, "it holds linux/arm/v7"},
		"a foreign single manifest":  {Bare(i386), "linux/amd64", amd64, "it holds linux/386"},
		"an empty index":             {m.index(), "linux/amd64", amd64, "no runnable image"},
		"too large":                  {huge, "linux/amd64", amd64, "limit of 4 MiB"},
		"too many":                   {m.index(slices.Repeat([]ocispec.Descriptor{amd64}, MaxManifests+1)...), "linux/amd64", amd64, "more manifests"},
		"a path for a digest":        {m.index(escaping), "linux/amd64", amd64, "invalid checksum digest"},
		"an index called a manifest": {confused, "linux/amd64", amd64, "something else"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Resolve(t.Context(), m, c.target, platforms.MustParse(c.platform))
			if c.refusal != "" {
				wantError(t, err, c.refusal)
			} else if err != nil || got.Manifest.Digest != c.want.Digest || got.DiffIDs[0] != got.Layers[0].Digest || !slices.Equal(got.Entrypoint, []string{"/pause", "-v"}) {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

func TestResolveReadsOnlyItsPath(t *testing.T) {
	m := memory{}
	target := m.index(memory{}.image("linux/386"), m.image("linux/amd64"))
	got, err := Resolve(t.Context(), m, target, platforms.MustParse("linux/amd64"))
	if err != nil || len(got.Indexes) != 1 || got.Indexes[0].Digest != target.Digest {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestResolveTakesAnImageThatStatesNoPlatform(t *testing.T) {
	m := memory{}
	target := m.add(DockerManifest, toJSON(ocispec.Manifest{Config: m.add(dockerConfig, []byte("{}"))}))
	if got, err := Resolve(t.Context(), m, target, platforms.MustParse("linux/arm64")); err != nil || !got.Unstated {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOpenVerified(t *testing.T) {
	desc := memory{}.add("", []byte("right"))
	for held, good := range map[string]bool{"right": true, "wrong": false, "righ": false, "right!": false, "": false} {
		r, err := OpenVerified(t.Context(), memory{desc.Digest: []byte(held)}, desc)
		must(t, err)
		// A caller that stops at the size must see the verdict too.
		_, err = io.ReadFull(r, make([]byte, desc.Size))
		if good && err != nil || !good && (!errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), desc.Digest.String())) {
			t.Errorf("%q: got %v", held, err)
		}
	}
}

func TestDirKeepsABadDigestInside(t *testing.T) {
	for _, d := range []digest.Digest{"", "..", "sha256:../../x", "../..:abc"} {
		if path := Dir("top").Path(d); !strings.HasPrefix(path, "top") || strings.Contains(path, "..") {
			t.Errorf("%q gave %q", d, path)
		}
	}
}

func TestNormalizeName(t *testing.T) {
	at := "@" + digest.FromString("").String()
	for typed, want := range map[string]string{
		"busybox":                     "docker.io/library/busybox:latest",
		"index.docker.io/team/app:1":  "docker.io/team/app:1",
		"localhost/kubernetes/pause":  "localhost/kubernetes/pause:latest",
		"example.com:5000/app:1" + at: "example.com:5000/app" + at,
		"Busybox":                     "",
	} {
		if got, _ := image.NormalizeName(typed); got != want {
			t.Errorf("%q: got %q, want %q", typed, got, want)
		}
	}
}
