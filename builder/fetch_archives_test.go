package builder

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
)

const (
	appName   = "example.com/app:1"
	otherName = "example.com/other:1"
)

var (
	savedApp   = testarchive.Image{Names: []string{appName}, Architecture: "amd64", Files: []string{"base", "app"}}
	savedOther = testarchive.Image{Names: []string{otherName}, Architecture: "amd64", Files: []string{"other"}}
)

func nameless(image testarchive.Image) testarchive.Image {
	image.Names = nil
	return image
}

func forARM(image testarchive.Image) testarchive.Image {
	image.Architecture = "arm64"
	return image
}

// useFile makes a file of data the spec's only source.
func (r *fetchRig) useFile(data []byte, aliases ...string) string {
	r.writeHome("saved.tar", string(data))
	file := filepath.Join(r.home, "saved.tar")
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
	r.opts.Spec.Images = []spec.Image{{Source: file, Aliases: aliases}}
	r.log.Reset()
	return file
}

func (r *fetchRig) useArchive(a *testarchive.Archive, aliases ...string) string {
	return r.useFile(a.Pack(testarchive.Packing{}), aliases...)
}

// fetchIDs fetches, and returns the image ID that each tag has on a platform.
func (r *fetchRig) fetchIDs(platform string) map[string]digest.Digest {
	r.Helper()
	f, err := bundle.Open(r.Context(), r.fetch().File, bundle.OpenOptions{})
	r.check(err)
	defer f.Close()
	ids := map[string]digest.Digest{}
	for _, image := range f.Images {
		resolved, err := bundle.Resolve(r.Context(), f.Blobs, image.Target, platforms.MustParse(platform))
		r.check(err)
		for _, name := range image.Names {
			if !strings.Contains(name, "@") {
				ids[name] = resolved.Config.Digest
			}
		}
	}
	return ids
}

// wantImages fetches, and finds exactly these images, which are of one architecture.
func (r *fetchRig) wantImages(images ...testarchive.Image) {
	r.Helper()
	want := map[string]digest.Digest{}
	for _, image := range images {
		want[image.Names[0]] = image.ID(r)
	}
	if got := r.fetchIDs("linux/" + images[0].Architecture); !maps.Equal(got, want) {
		r.Errorf("got %v, want %v", got, want)
	}
}

func (r *fetchRig) wantWarning(part string) {
	r.Helper()
	for line := range strings.Lines(r.log.String()) {
		if strings.Contains(line, "level=WARN") && strings.Contains(line, part) {
			return
		}
	}
	r.Errorf("no warning with %q in:\n%s", part, &r.log)
}

func TestAnImageThatOnlyManifestJSONListsIsTaken(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.NewDocker(t, nameless(savedApp))
	a.Index.Manifests = nil
	r.useArchive(a)
	_ = r.refuse("has no name", "aliases")
	r.useArchive(a, appName)
	r.wantImages(savedApp)

	a = testarchive.NewDocker(t, savedApp, savedOther)
	a.Index.Manifests = a.Index.Manifests[:1]
	r.useArchive(a)
	r.wantImages(savedApp, savedOther)
}

func TestANamedImageThatTheArchiveLacksIsNotLeftOut(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.NewDocker(t, savedApp)
	a.Saved = append(a.Saved, testarchive.Saved{Config: "lost.json", RepoTags: []string{"example.com/lost:1"}})
	file := r.useArchive(a)
	_ = r.refuse("example.com/lost:1", "lists what it lacks")
	r.opts.Spec.Images[0].Source = "docker-archive:" + file + ":" + appName
	r.wantImages(savedApp)
}

func TestAnImageWithNoNameIsNotDroppedInSilence(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.NewDocker(t, nameless(savedApp), nameless(savedOther))
	a.Index.Manifests = a.Index.Manifests[:1]
	r.useArchive(a, appName)
	_ = r.refuse("holds 2 images", a.Index.Manifests[0].Digest.String()+" (which has no name)")

	file := r.useArchive(testarchive.OldDocker(t, savedApp, nameless(savedOther)))
	r.wantImages(savedApp)
	r.wantWarning("leaving out what has no name")
	_, named, _ := strings.Cut(r.log.String(), "has no name: ")
	selector, _, _ := strings.Cut(named, ".")
	r.opts.Spec.Images = []spec.Image{{Source: "oci-archive:" + file + ":" + selector, Aliases: []string{otherName}}}
	r.wantImages(savedOther)
}

// reverseLayers gives the archive's one image a manifest that contradicts its config.
func reverseLayers(t *testing.T, a *testarchive.Archive) *testarchive.Archive {
	entry := &a.Index.Manifests[0]
	var manifest ocispec.Manifest
	if err := json.Unmarshal(a.Member(testarchive.BlobName(entry.Digest)).Data, &manifest); err != nil {
		t.Fatal(err)
	}
	slices.Reverse(manifest.Layers)
	reversed := a.Manifest(manifest.Config, manifest.Layers...)
	reversed.Annotations = entry.Annotations
	*entry = reversed
	return a
}

func TestLayersOutOfOrderAreMendedOrRefused(t *testing.T) {
	r := newFetchRig(t)
	a := reverseLayers(t, testarchive.NewDocker(t, savedApp))
	r.useArchive(a)
	r.wantImages(savedApp)
	r.wantWarning("made from manifest.json")

	a.Saved = nil
	crane := testarchive.Crane(t, savedApp)
	slices.Reverse(crane.Saved[0].Layers)
	for _, beyondMending := range []*testarchive.Archive{a, crane, reverseLayers(t, testarchive.Skopeo(t, savedApp))} {
		r.useArchive(beyondMending)
		_ = r.refuse("no node can unpack the image", "save the image again")
		r.wantError(FetchTo(t.Context(), new(bytes.Buffer), r.opts), "no node can unpack the image")
	}
}

func TestOneNameForEachPlatform(t *testing.T) {
	for _, tool := range testarchive.Tools() {
		if tool.Name == "ctr" {
			continue // it lists indexes, and of those the last has the name
		}
		t.Run(tool.Name, func(t *testing.T) {
			r := newFetchRig(t)
			r.useArchive(tool.Save(t, savedApp, forARM(savedApp)))
			r.wantImages(savedApp)
			r.opts.Spec.Platforms = []string{"linux/amd64", "linux/arm64"}
			r.wantImages(forARM(savedApp))
			r.opts.Spec.Platforms = []string{"linux/riscv64"}
			_ = r.refuse("linux/riscv64", "linux/amd64", "linux/arm64")
		})
	}
}

func TestAnImageForAnotherPlatformIsLeftOutBesideOneThatFits(t *testing.T) {
	for _, tool := range testarchive.Tools() {
		t.Run(tool.Name, func(t *testing.T) {
			r := newFetchRig(t)
			r.useArchive(tool.Save(t, savedApp, forARM(savedOther)))
			r.wantImages(savedApp)
			r.wantWarning("leaving out " + otherName)
		})
	}
}

func TestDamageStopsOnlyTheImageThatItIsIn(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.Podman(t, savedApp, savedOther)
	a.Member(a.Saved[1].Layers[0]).Data[0]++
	file := r.useArchive(a)
	_ = r.refuse(a.Saved[1].Layers[0], "is corrupt")
	r.opts.Spec.Images[0].Source = "docker-archive:" + file + ":" + appName
	r.wantImages(savedApp)
}

func TestTheLastToClaimANameHasIt(t *testing.T) {
	rebuilt := savedOther
	rebuilt.Names = savedApp.Names
	for _, tool := range testarchive.Tools() {
		t.Run(tool.Name, func(t *testing.T) {
			r := newFetchRig(t)
			r.useArchive(tool.Save(t, savedApp, rebuilt))
			r.wantImages(rebuilt)
			r.wantWarning("the last has that name")
		})
	}
}

func TestASignatureUnderItsImagesNameIsLeftOut(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.Hauler(t, savedApp)
	file := r.useArchive(a)
	r.wantImages(savedApp)
	r.wantWarning("not baking the signatures")
	r.opts.Spec.Images[0].Source = "oci-archive:" + file + ":" + appName
	r.wantImages(savedApp)

	a.Index.Manifests = a.Index.Manifests[1:]
	r.useArchive(a)
	_ = r.refuse("cosign.simplesigning", "not a container image")
}

func TestANameThatNoPodCouldUseIsNotDroppedInSilence(t *testing.T) {
	const bad = "example.com/App:1"
	r := newFetchRig(t)
	saved := testarchive.Crane(t, savedApp)
	saved.Saved[0].RepoTags = []string{bad, appName}
	layout := testarchive.Skopeo(t, savedApp)
	layout.Index.Manifests = append(layout.Index.Manifests, bundle.Named(layout.Index.Manifests[0], bad))
	for _, a := range []*testarchive.Archive{saved, layout} {
		r.useArchive(a)
		r.wantImages(savedApp)
		r.wantWarning(bad)
	}
}

// `oras copy --to-oci-layout` lists the manifests of an index beside it.
func TestThePartsOfAnIndexAreNoImagesOfTheirOwn(t *testing.T) {
	r := newFetchRig(t)
	a := testarchive.Ctr(t, nameless(savedApp))
	var index ocispec.Index
	r.check(json.Unmarshal(a.Member(testarchive.BlobName(a.Index.Manifests[0].Digest)).Data, &index))
	a.Index.Manifests = append(a.Index.Manifests, index.Manifests[1])
	a.Saved = nil
	r.useArchive(a, appName)
	r.wantImages(savedApp)
}

// `tar --append` leaves two members of one name.
func TestOfTwoListsTheLastCounts(t *testing.T) {
	const endOfArchive = 1024
	for _, tool := range testarchive.Tools() {
		r := newFetchRig(t)
		first := tool.Save(t, savedApp).Pack(testarchive.Packing{})
		r.useFile(slices.Concat(first[:len(first)-endOfArchive], tool.Save(t, savedApp, savedOther).Pack(testarchive.Packing{})))
		r.wantImages(savedApp, savedOther)
	}
}

func TestArchivesInEachCompression(t *testing.T) {
	plain := testarchive.OldDocker(t, savedApp).Pack(testarchive.Packing{Prefix: "./", Folders: true, Format: tar.FormatGNU})
	for _, program := range []string{"gzip", "xz", "bzip2"} {
		t.Run(program, func(t *testing.T) {
			cmd := exec.Command(program, "-1")
			if cmd.Err != nil && os.Getenv("CI") != "true" { // there, running it fails the test
				t.Skip(cmd.Err)
			}
			cmd.Stdin = bytes.NewReader(plain)
			data, err := cmd.Output()
			r := newFetchRig(t)
			r.check(err)
			r.useFile(data)
			r.wantImages(savedApp)
			r.useFile(data[:len(data)-5])
			_ = r.refuse("truncated")
		})
	}
}

func TestAnArchivesErrorNamesWhatIsWrong(t *testing.T) {
	change := func(a *testarchive.Archive, how func(*testarchive.Archive)) *testarchive.Archive {
		how(a)
		return a
	}
	for want, a := range map[string]*testarchive.Archive{
		"it holds no image":    testarchive.Skopeo(t),
		"it holds linux/arm64": testarchive.OldDocker(t, forARM(savedApp)),
		"neither an OCI layout nor": change(testarchive.OldDocker(t, savedApp), func(a *testarchive.Archive) {
			a.Saved = nil
		}),
		"skopeo's dir: format": change(testarchive.OldDocker(t, savedApp), func(a *testarchive.Archive) {
			a.Saved = nil
			a.Members = append(a.Members, testarchive.Member{Name: "manifest.json", Data: []byte(`{"schemaVersion": 2, "layers": []}`)})
		}),
		"lists what it lacks": change(testarchive.Podman(t, savedApp), func(a *testarchive.Archive) {
			a.Remove(a.Saved[0].Layers[1])
		}),
		"lacks a layer of linux/amd64": change(testarchive.Ctr(t, savedApp), func(a *testarchive.Archive) {
			a.Remove(a.Saved[0].Layers[1])
		}),
		"lacks the manifest or config of linux/amd64": change(testarchive.Ctr(t, savedApp), func(a *testarchive.Archive) {
			a.Remove(a.Saved[0].Config)
		}),
		"compressed with xz or bzip2": change(testarchive.OldDocker(t, savedApp), func(a *testarchive.Archive) {
			a.Member(a.Saved[0].Layers[0]).Data = []byte("\xfd7zXZ\x00 and so on")
		}),
	} {
		t.Run(want, func(t *testing.T) {
			r := newFetchRig(t)
			r.useArchive(a)
			_ = r.refuse(want)
		})
	}
}

// Whatever fetch passes, inspect must pass too.
func FuzzArchiveAsSource(f *testing.F) {
	for seed := range 2 * len(testarchive.Tools()) {
		f.Add(testarchive.Random(f, seed).Data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		file := filepath.Join(dir, "saved.tar")
		if err := os.WriteFile(file, data, 0o644); err != nil {
			t.Fatal(err)
		}
		only := spec.Spec{Pause: spec.Pause{Adopt: true}, Platforms: []string{"linux/" + runtime.GOARCH}, Images: []spec.Image{{Source: file}}}
		info, err := Fetch(t.Context(), filepath.Join(dir, "images.tar"), FetchOptions{Spec: only, CacheDir: filepath.Join(dir, "cache")})
		if err != nil {
			return
		}
		if _, err := Inspect(t.Context(), info.File, InspectOptions{}); err != nil || len(info.Images) == 0 {
			t.Errorf("fetch passed %d images, and inspect says: %v", len(info.Images), err)
		}
	})
}
