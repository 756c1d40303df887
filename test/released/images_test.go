//go:build linux && amd64

package released_test

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// The fixtures name their blobs by digest, and this file makes those blobs, so that no program is checked in.
// Its bytes must therefore never change, which is why no library writes the JSON.

const (
	pauseName = "localhost/kubernetes/pause:latest"
	app       = "registry.example.com/app:1"
	loose     = "registry.example.com/loose:1"
)

// appNames are all that the spec calls the application.
var appNames = []string{app, "example.com/alias:1", "602401143452.dkr.ecr.eu-west-1.amazonaws.com/app:1"}

// pauseProgram returns the least amd64 program that waits for ever.
func pauseProgram() []byte {
	const address, headerSize, segmentSize = 0x400000, 64, 56
	code := []byte{
		0xb8, 34, 0, 0, 0, // mov eax, SYS_pause
		0x0f, 0x05, // syscall
		0xeb, 0xf7, // jmp to the start
	}
	size := uint64(headerSize + segmentSize + len(code))
	var program bytes.Buffer
	_ = binary.Write(&program, binary.LittleEndian, elf.Header64{
		Ident:     [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:      uint16(elf.ET_EXEC),
		Machine:   uint16(elf.EM_X86_64),
		Version:   uint32(elf.EV_CURRENT),
		Entry:     address + headerSize + segmentSize,
		Phoff:     headerSize,
		Ehsize:    headerSize,
		Phentsize: segmentSize,
		Phnum:     1,
	})
	_ = binary.Write(&program, binary.LittleEndian, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: address, Filesz: size, Memsz: size, Align: 0x1000,
	})
	return append(program.Bytes(), code...)
}

type file struct {
	name string
	mode int64
	data []byte
}

// tarOf writes its headers as the release does those of a bundle.
func tarOf(files ...file) []byte {
	var archive bytes.Buffer // takes every write
	w := tar.NewWriter(&archive)
	for _, f := range files {
		_ = w.WriteHeader(&tar.Header{Name: f.name, Size: int64(len(f.data)), Mode: f.mode, ModTime: time.Unix(0, 0), Format: tar.FormatGNU})
		_, _ = w.Write(f.data)
	}
	_ = w.Close()
	return archive.Bytes()
}

// images are the blobs of registry.example.com, and what each repository's one tag points at.
type images struct {
	blobs      map[digest.Digest][]byte
	mediaTypes map[digest.Digest]string
	tagged     map[string]digest.Digest
}

func newImages() images {
	i := images{blobs: map[digest.Digest][]byte{}, mediaTypes: map[digest.Digest]string{}, tagged: map[string]digest.Digest{}}
	var platforms []string
	for _, arch := range []string{"amd64", "arm64"} {
		platform := fmt.Sprintf(`"platform":{"architecture":%q,"os":"linux"}`, arch)
		platforms = append(platforms, "{"+i.describe(i.addImage("pause for "+arch, arch))+","+platform+"}")
	}
	i.tagged["pause"] = i.add(ocispec.MediaTypeImageIndex, fmt.Appendf(nil,
		`{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, ocispec.MediaTypeImageIndex, strings.Join(platforms, ",")))
	i.tagged["app"] = i.addImage("app", "amd64")
	i.tagged["loose"] = i.addImage("loose", "amd64")
	return i
}

func (i images) add(mediaType string, data []byte) digest.Digest {
	d := digest.FromBytes(data)
	i.blobs[d] = data
	i.mediaTypes[d] = mediaType
	return d
}

// describe returns the members of a blob's descriptor.
func (i images) describe(d digest.Digest) string {
	return fmt.Sprintf(`"mediaType":%q,"digest":%q,"size":%d`, i.mediaTypes[d], d, len(i.blobs[d]))
}

func (i images) addImage(variant, arch string) digest.Digest {
	base := i.add(ocispec.MediaTypeImageLayer, tarOf(file{"pause", 0o755, pauseProgram()}))
	own := i.add(ocispec.MediaTypeImageLayer, tarOf(file{"variant", 0o644, []byte(variant)}))
	config := i.add(ocispec.MediaTypeImageConfig, fmt.Appendf(nil,
		`{"architecture":%q,"os":"linux","config":{"Entrypoint":["/pause"]},"rootfs":{"type":"layers","diff_ids":[%q,%q]}}`, arch, base, own))
	return i.add(ocispec.MediaTypeImageManifest, fmt.Appendf(nil,
		`{"schemaVersion":2,"mediaType":%q,"config":{%s},"layers":[{%s},{%s}]}`,
		ocispec.MediaTypeImageManifest, i.describe(config), i.describe(base), i.describe(own)))
}

// ServeHTTP answers as the registry does, or as a proxy before it.
func (i images) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/v2/" {
		return
	}
	d := digest.Digest(path.Base(req.URL.Path))
	if d.Validate() != nil {
		repository, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/v2/"), "/")
		d = i.tagged[repository]
	}
	data, found := i.blobs[d]
	if !found {
		http.NotFound(w, req)
		return
	}
	w.Header().Set("Content-Type", i.mediaTypes[d])
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	w.Header().Set("Docker-Content-Digest", d.String())
	_, _ = w.Write(data)
}
