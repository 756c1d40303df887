package bundle

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// readBack opens a file and writes it again, which reads and checks every blob.
func readBack(t testing.TB, path string) ([]byte, error) {
	f, err := Open(t.Context(), path, OpenOptions{})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var buf bytes.Buffer
	err = Write(t.Context(), &buf, &f.Bundle)
	return buf.Bytes(), err
}

func zstdOf(t testing.TB, data []byte) []byte {
	w, err := zstd.NewWriter(nil)
	must(t, err)
	return w.EncodeAll(data, nil)
}

// The folder holds the members of a released format. It must open for ever.
func TestVersion1(t *testing.T) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	must(t, w.AddFS(os.DirFS("testdata/v1")))
	must(t, w.Close())
	f, err := Open(t.Context(), saved(t, packed.Bytes()), OpenOptions{})
	must(t, err)
	defer f.Close()
	if diff := cmp.Diff(sample().Description, f.Description); diff != "" {
		t.Error(diff)
	}
	// Users pin checksums, so the writer's bytes must not drift either.
	const want = "a2464f1074a531a3d999c7fcdda5fa04c668e6c54be7fce45e457fa8404bdf51"
	if got := fmt.Sprintf("%x", sha256.Sum256(written(t, &f.Bundle))); got != want {
		t.Errorf("written again, it has the checksum %s, not %s", got, want)
	}
}

func TestWriteIgnoresOrder(t *testing.T) {
	b := sample()
	slices.Reverse(b.Images[0].Names)
	slices.Reverse(b.Images)
	b.Platforms = append(b.Platforms, ocispec.Platform{OS: "linux", Architecture: "x86_64"})
	if !bytes.Equal(written(t, b), written(t, sample())) {
		t.Error("the bytes differ")
	}
}

func TestWriteRefusesABadDescription(t *testing.T) {
	for want, change := range map[string]func(*Bundle){
		"claim the name":         func(b *Bundle) { b.Images = append(b.Images, b.Images[1]) },
		"the node's pause image": func(b *Bundle) { b.Images[0].Pause = false },
		"not written in full":    func(b *Bundle) { b.Images[1].Names = []string{"app:1"} },
		"has no name":            func(b *Bundle) { b.Images[1].Names = nil },
		"lacks the name":         func(b *Bundle) { b.Images[1].Pause = true },
		"over the limit":         func(b *Bundle) { b.Images = make([]Image, MaxImages+1) },
		"no image for platform":  func(b *Bundle) { b.Platforms[0].Architecture = "arm64" },
	} {
		b := sample()
		change(b)
		wantError(t, Write(t.Context(), io.Discard, b), want)
	}
}

func TestOpenGoesByContent(t *testing.T) {
	plain := written(t, sample())
	var gz bytes.Buffer
	w := gzip.NewWriter(&gz)
	_, _ = w.Write(plain)
	must(t, w.Close())
	skippable := []byte{0x50, 0x2a, 0x4d, 0x18, 0, 0, 0, 0}
	for _, data := range [][]byte{plain, gz.Bytes(), zstdOf(t, plain), append(skippable, zstdOf(t, plain)...)} {
		path, spool, sum := saved(t, data), t.TempDir(), fmt.Sprintf("%X", sha256.Sum256(data))
		f, err := Open(t.Context(), path, OpenOptions{SpoolDir: spool, SHA256: "sha256:" + sum + "  bundle\n"})
		must(t, err)
		if !bytes.Equal(written(t, &f.Bundle), plain) {
			t.Error("the bundle changed")
		}
		must(t, f.Close())
		if left, _ := os.ReadDir(spool); len(left) > 0 {
			t.Errorf("left %v", left)
		}
		_, err = Open(t.Context(), path, OpenOptions{SHA256: strings.Repeat("0", 64)})
		wantError(t, err, "checksum is "+strings.ToLower(sum))
		_, err = Open(t.Context(), path, OpenOptions{SHA256: sum[1:]})
		wantError(t, err, "64 hex digits")
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	plain := written(t, sample())
	for _, data := range [][]byte{plain, zstdOf(t, plain)} {
		path := saved(t, data)
		for size := len(data) - 1; size >= 0; size-- {
			if size%512 <= 1 || size%61 == 0 || size > len(data)-8 {
				must(t, os.Truncate(path, int64(size)))
				_, err := Open(t.Context(), path, OpenOptions{})
				wantError(t, err, "truncated")
			}
		}
	}
}

func TestNoFlippedBitChangesWhatIsInstalled(t *testing.T) {
	plain := written(t, sample())
	path, random := saved(t, nil), rand.New(rand.NewPCG(5, 5))
	for range 600 {
		altered, at := slices.Clone(plain), random.IntN(len(plain))
		altered[at] ^= 1 << random.IntN(8)
		must(t, os.WriteFile(path, altered, 0o644))
		if got, err := readBack(t, path); err == nil && !bytes.Equal(got, plain) {
			t.Errorf("a flip at %d went unnoticed", at)
		}
	}
}

func TestOpenRefusals(t *testing.T) {
	with := func(hdr tar.Header) func([]entry) []entry {
		return func(e []entry) []entry { return append(e, entry{Header: hdr}) }
	}
	replace := func(old, changed string) func([]entry) []entry {
		return func(e []entry) []entry {
			e[1].data = bytes.ReplaceAll(e[1].data, []byte(old), []byte(changed))
			return e
		}
	}
	for _, c := range []struct {
		want   string
		change func([]entry) []entry
	}{
		{"outside the archive", with(tar.Header{Name: "blobs/../../evil"})},
		{"outside the archive", with(tar.Header{Name: "/etc/evil"})},
		{"outside the archive", with(tar.Header{Name: "blobs/link", Typeflag: tar.TypeSymlink, Linkname: "/etc/shadow"})},
		{"outside the archive", with(tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "../x"})},
		{"is there twice", with(tar.Header{Name: "./index.json"})},
		{"format version 3", replace(`version":"1"`, `version":"3"`)},
		{"is no format version", replace(`version":"1"`, `version":"one"`)},
		{`requires the feature "quanta"`, replace(`version":"1"`, `version":"2","prebake.bundle.requires":"quanta"`)},
		{"changed after", replace("app:1", "app:2")},
		{"oci-archive:FILE", replace("prebake.", "other.")},
		{"is missing", func(e []entry) []entry { return e[:len(e)-1] }},
		{"docker-archive:FILE", func([]entry) []entry { return []entry{{Header: tar.Header{Name: "manifest.json"}}} }},
	} {
		_, err := Open(t.Context(), saved(t, retar(t, c.change(untar(t, written(t, sample()))))), OpenOptions{})
		wantError(t, err, c.want)
	}
	_, err := Open(t.Context(), t.TempDir(), OpenOptions{})
	wantError(t, err, "is a folder")
}

func TestBombs(t *testing.T) {
	plain := written(t, sample())
	headerOf := func(size int64) []byte {
		var buf bytes.Buffer
		must(t, tar.NewWriter(&buf).WriteHeader(header("blobs/sha256/bomb", size)))
		return zstdOf(t, buf.Bytes())
	}
	zeros := bytes.Repeat(zstdOf(t, make([]byte, 1<<20)), 1000)
	padding := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(padding)
	for name, data := range map[string][]byte{
		"a huge member":            slices.Concat(headerOf(1<<40), zeros),
		"after the end":            slices.Concat(zstdOf(t, plain), zeros),
		"behind credit from noise": slices.Concat(headerOf(1<<30), zstdOf(t, padding), zeros),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Open(t.Context(), saved(t, data), OpenOptions{SpoolDir: t.TempDir()})
			wantError(t, err, "decompression bomb")
		})
	}
	_, err := Open(t.Context(), saved(t, []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 1, 0, 0}), OpenOptions{})
	wantError(t, err, "window is over the limit")
}

func TestOpenArchive(t *testing.T) {
	b := sample()
	var index ocispec.Index
	for _, annotations := range []map[string]string{
		{keyName: "localhost/kubernetes/pause", ocispec.AnnotationRefName: "latest"},
		{ocispec.AnnotationRefName: "pause:3.10"},
		{ocispec.AnnotationRefName: "3.10"},
		{keyName: b.Images[0].Target.Digest.String()},
	} {
		desc := b.Images[0].Target
		desc.Annotations = annotations
		index.Manifests = append(index.Manifests, desc)
	}
	entries := untar(t, written(t, b))
	entries[1].data, _ = json.Marshal(index)
	foreign := memberName(memory{}.image("linux/386").Digest)
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Name == foreign })
	f, err := OpenArchive(t.Context(), saved(t, retar(t, entries)), OpenOptions{})
	must(t, err)
	defer f.Close()
	want := Description{Platforms: b.Platforms, Images: []Image{{
		Source: "oci-archive:bundle", Target: b.Images[0].Target, Settings: image.DefaultSettings(),
		Names: []string{"docker.io/library/pause:3.10", "localhost/kubernetes/pause:latest"},
	}}}
	if diff := cmp.Diff(want, f.Description); diff != "" {
		t.Error(diff)
	}
	must(t, Write(t.Context(), io.Discard, &f.Bundle))
}

func FuzzOpen(f *testing.F) {
	plain := written(f, sample())
	f.Add(plain)
	f.Add(zstdOf(f, plain))
	f.Add(bytes.ReplaceAll(plain, []byte("prebake.bundle"), []byte("another.bundle")))
	f.Fuzz(func(t *testing.T, data []byte) {
		path := saved(t, data)
		if archive, err := OpenArchive(t.Context(), path, OpenOptions{}); err == nil {
			must(t, archive.Close())
		}
		first, err := readBack(t, path)
		if err != nil {
			return
		}
		if second, err := readBack(t, saved(t, first)); err != nil || !bytes.Equal(first, second) {
			t.Errorf("what was accepted does not survive being written and read: %v", err)
		}
	})
}
