// Package testarchive makes image archives in the shapes that other tools write, with the faults that they have had.
//
// The shapes are written out by hand, so that a test needs none of the tools and can vary each part.
package testarchive

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"path"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Archive is the members of a tar, and the two lists of images that it may have. A test may change any of them.
type Archive struct {
	// Index becomes index.json, beside oci-layout, unless it is nil.
	Index *ocispec.Index
	// Saved becomes manifest.json, unless it is nil.
	Saved   []Saved
	Members []Member

	t testing.TB
}

// Saved is an image in manifest.json.
type Saved struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// Member is a file, or a symbolic link if Link is set.
type Member struct {
	Name string
	Data []byte
	Link string
}

func newLayout(t testing.TB) *Archive {
	return &Archive{t: t, Index: &ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex}}
}

// Member returns the member of that name, or nil.
func (a *Archive) Member(name string) *Member {
	at := slices.IndexFunc(a.Members, func(m Member) bool { return m.Name == name })
	if at < 0 {
		return nil
	}
	return &a.Members[at]
}

// Remove takes a member out.
func (a *Archive) Remove(name string) {
	a.Members = slices.DeleteFunc(a.Members, func(m Member) bool { return m.Name == name })
}

func (a *Archive) add(member Member) string {
	if a.Member(member.Name) == nil {
		a.Members = append(a.Members, member)
	}
	return member.Name
}

// BlobName returns the member that holds a blob in an OCI layout.
func BlobName(d digest.Digest) string { return "blobs/sha256/" + d.Encoded() }

// Blob adds data as an OCI layout has it.
func (a *Archive) Blob(mediaType string, data []byte) ocispec.Descriptor {
	desc := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	a.add(Member{Name: BlobName(desc.Digest), Data: data})
	return desc
}

// Manifest adds a manifest.
func (a *Archive) Manifest(config ocispec.Descriptor, layers ...ocispec.Descriptor) ocispec.Descriptor {
	return a.Blob(ocispec.MediaTypeImageManifest, marshal(a.t, ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2},
		MediaType: ocispec.MediaTypeImageManifest,
		Config:    config,
		Layers:    append([]ocispec.Descriptor{}, layers...),
	}))
}

// Packing is how members become a tar. The zero value is how the tools themselves do it.
type Packing struct {
	// Prefix goes before each name, as "./" does after `tar -C DIR .`.
	Prefix string
	// Folders gives each folder a member.
	Folders bool
	Format  tar.Format
	// Shuffle, if set, decides the order.
	Shuffle *rand.Rand
}

// Files returns the members, followed by the lists.
func (a *Archive) Files() []Member {
	members := slices.Clone(a.Members)
	if a.Index != nil {
		members = append(members,
			Member{Name: ocispec.ImageLayoutFile, Data: []byte(`{"imageLayoutVersion":"1.0.0"}`)},
			Member{Name: ocispec.ImageIndexFile, Data: marshal(a.t, *a.Index)})
	}
	if a.Saved != nil {
		members = append(members, Member{Name: "manifest.json", Data: marshal(a.t, a.Saved)})
	}
	return members
}

// Pack returns the archive as a plain tar.
func (a *Archive) Pack(how Packing) []byte {
	members := a.Files()
	if how.Shuffle != nil {
		how.Shuffle.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	}
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	written := map[string]bool{".": true}
	for _, m := range members {
		if folder := path.Dir(m.Name); how.Folders && !written[folder] {
			written[folder] = true
			check(a.t, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: how.Prefix + folder + "/", Mode: 0o755, Format: how.Format}))
		}
		header := &tar.Header{Name: how.Prefix + m.Name, Size: int64(len(m.Data)), Mode: 0o644, Format: how.Format}
		if m.Link != "" {
			header.Typeflag = tar.TypeSymlink
			header.Linkname = m.Link
		}
		check(a.t, w.WriteHeader(header))
		_, err := w.Write(m.Data)
		check(a.t, err)
	}
	check(a.t, w.Close())
	return packed.Bytes()
}

func marshal[T ocispec.Index | ocispec.Manifest | ocispec.Image | []Saved](t testing.TB, document T) []byte {
	data, err := json.Marshal(document)
	check(t, err)
	return data
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
