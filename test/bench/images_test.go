//go:build linux

package bench_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

type layer struct {
	ocispec.Descriptor
	diffID   digest.Digest
	unpacked int64
}

// library makes images out of this machine's files, and keeps them for the registry.
type library struct {
	b   *testing.B
	dir string
	// manifests are by repository, and by digest. A signature is by its tag.
	manifests map[string]ocispec.Descriptor
	// served counts the bytes that the registries have sent.
	served atomic.Int64
}

func (l *library) check(err error) {
	l.b.Helper()
	if err != nil {
		l.b.Fatal(err)
	}
}

func (l *library) path(d digest.Digest) string { return filepath.Join(l.dir, d.Encoded()) }

// blob stores what write produces.
func (l *library) blob(mediaType string, write func(io.Writer)) ocispec.Descriptor {
	f, err := os.CreateTemp(l.dir, "")
	l.check(err)
	sum := digest.Canonical.Digester()
	write(io.MultiWriter(f, sum.Hash()))
	size, err := f.Seek(0, io.SeekCurrent)
	l.check(errors.Join(err, f.Close(), os.Rename(f.Name(), l.path(sum.Digest()))))
	return ocispec.Descriptor{MediaType: mediaType, Digest: sum.Digest(), Size: size}
}

type counter int64

func (c *counter) Write(p []byte) (int, error) { *c += counter(len(p)); return len(p), nil }

// layer stores the tar that write produces, compressed at gzip's default level.
func (l *library) layer(write func(io.Writer)) layer {
	sum, size := digest.Canonical.Digester(), counter(0)
	desc := l.blob(ocispec.MediaTypeImageLayerGzip, func(w io.Writer) {
		z, err := gzip.NewWriterLevel(w, 6)
		l.check(err)
		write(io.MultiWriter(z, sum.Hash(), &size))
		l.check(z.Close())
	})
	return layer{desc, sum.Digest(), int64(size)}
}

// tree makes a layer of a folder, at the top or under a name.
func (l *library) tree(dir, under string) layer {
	return l.layer(func(w io.Writer) {
		cmd := exec.Command("tar", "-C", dir, "--sort=name", "--numeric-owner", "--transform", "s,^\\.,./"+under+",S", "-cf", "-", ".")
		cmd.Stdout, cmd.Stderr = w, os.Stderr
		l.check(cmd.Run())
	})
}

func writeFile(w io.Writer, name string, data []byte) error {
	t := tar.NewWriter(w)
	err := t.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))})
	if err == nil {
		_, err = t.Write(data)
	}
	return errors.Join(err, t.Flush())
}

func (l *library) file(name string, data []byte) layer {
	return l.layer(func(w io.Writer) {
		l.check(writeFile(w, name, data))
		l.check(tar.NewWriter(w).Close())
	})
}

// variant returns a layer with one more file in front, in a gzip member of its own. It shares no digest
// with the original, and takes a fraction of the time that compressing it again would.
func (l *library) variant(of layer, n int) layer {
	var first bytes.Buffer
	l.check(writeFile(&first, "variant", fmt.Append(nil, n)))
	sum := digest.Canonical.Digester()
	desc := l.blob(of.MediaType, func(w io.Writer) {
		z := gzip.NewWriter(w)
		_, err := io.MultiWriter(z, sum.Hash()).Write(first.Bytes())
		l.check(errors.Join(err, z.Close()))
		f, err := os.Open(l.path(of.Digest))
		l.check(err)
		defer f.Close()
		rest, err := gzip.NewReader(io.TeeReader(f, w))
		l.check(err)
		_, err = io.Copy(sum.Hash(), rest)
		l.check(err)
	})
	return layer{desc, sum.Digest(), of.unpacked + int64(first.Len())}
}

func document[T ocispec.Image | ocispec.Manifest](l *library, mediaType string, value T) ocispec.Descriptor {
	return l.blob(mediaType, func(w io.Writer) { l.check(json.NewEncoder(w).Encode(value)) })
}

// set is the images of one part of the benchmark.
type set struct {
	repositories []string
	layers       map[digest.Digest]layer
}

func (s *set) String() string {
	var compressed, unpacked int64
	for _, l := range s.layers {
		compressed, unpacked = compressed+l.Size, unpacked+l.unpacked
	}
	return fmt.Sprintf("%d images and pause, %d MB of gzip layers, %d MB unpacked", len(s.repositories), compressed/1e6, unpacked/1e6)
}

func (l *library) add(s *set, repository string, layers ...layer) {
	config := ocispec.Image{Platform: ocispec.Platform{OS: "linux", Architecture: runtime.GOARCH}, RootFS: ocispec.RootFS{Type: "layers"}}
	config.Config.Entrypoint = []string{"/pause"}
	manifest := ocispec.Manifest{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest}
	if s.layers == nil {
		s.layers = map[digest.Digest]layer{}
	}
	for _, layer := range layers {
		config.RootFS.DiffIDs, manifest.Layers = append(config.RootFS.DiffIDs, layer.diffID), append(manifest.Layers, layer.Descriptor)
		s.layers[layer.Digest] = layer
	}
	manifest.Config = document(l, ocispec.MediaTypeImageConfig, config)
	desc := document(l, manifest.MediaType, manifest)
	l.manifests[repository], l.manifests[desc.Digest.String()] = desc, desc
	s.repositories = append(s.repositories, repository)
}

func (l *library) addPause() {
	program, err := os.ReadFile(testnode.Build(l.b, "./test/testnode/pause"))
	l.check(err)
	l.add(new(set), "pause", l.file("pause", program))
}

func (l *library) goRoot() string {
	out, err := exec.Command("go", "env", "GOROOT").Output()
	l.check(err)
	return strings.TrimSpace(string(out))
}

// large returns copies times three images on one Debian base: gcc and Go, a JDK, and Kubernetes' programs.
// On a machine that lacks gcc or a JDK, containerd's programs stand in.
func (l *library) large(copies int) *set {
	or := func(dir, tool string) string {
		if _, err := os.Stat(dir); err != nil {
			return testnode.ToolDir(l.b, tool)
		}
		return dir
	}
	originals := []layer{
		l.tree(testnode.ToolDir(l.b, "node"), "."), l.tree(or("/usr/lib/gcc", "containerd-1.7"), "gcc"), l.tree(l.goRoot(), "go"),
		l.tree(or("/usr/lib/jvm", "containerd-2.4"), "jvm"), l.tree(testnode.ToolDir(l.b, "kubelet"), "kubernetes"),
	}
	s := new(set)
	for n := range copies {
		v := append([]layer(nil), originals...)
		for i := 0; n > 0 && i < len(v); i++ {
			v[i] = l.variant(v[i], n)
		}
		l.add(s, fmt.Sprintf("compilers-%d", n), v[0], v[1], v[2])
		l.add(s, fmt.Sprintf("jdk-%d", n), v[0], v[3])
		l.add(s, fmt.Sprintf("kubernetes-%d", n), v[0], v[4])
	}
	return s
}

// small returns images of two layers: one that all share, and one file of Go's source tree each.
func (l *library) small(count int) *set {
	s, base := new(set), l.tree(filepath.Join(l.goRoot(), "src", "net"), "net")
	l.check(filepath.WalkDir(filepath.Join(l.goRoot(), "src"), func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || len(s.repositories) == count {
			return err
		}
		data, err := os.ReadFile(path)
		if n := len(s.repositories); len(data) > 50<<10 {
			l.add(s, fmt.Sprintf("small-%d", n), base, l.file(fmt.Sprintf("file-%d", n), data))
		}
		return err
	}))
	return s
}
