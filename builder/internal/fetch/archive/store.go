package archive

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// store serves an archive's blobs. It also serves members whose names are not digests, and the manifests that were generated for
// the archive.
type store struct {
	files     bundle.Files
	described map[string]ocispec.Descriptor
	members   map[digest.Digest]string
	documents map[digest.Digest][]byte
	// flaws holds an error for each member that must not be used.
	flaws map[digest.Digest]error
}

func newStore(files bundle.Files) *store {
	return &store{
		files:     files,
		described: map[string]ocispec.Descriptor{},
		members:   map[digest.Digest]string{},
		documents: map[digest.Digest][]byte{},
		flaws:     map[digest.Digest]error{},
	}
}

// Open implements [bundle.Blobs].
func (s *store) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if flaw := s.flaws[blob.Digest]; flaw != nil {
		return nil, flaw
	}
	if data, ok := s.documents[blob.Digest]; ok {
		return io.NopCloser(bytes.NewReader(data)), nil
	}
	if name, ok := s.members[blob.Digest]; ok {
		return s.files.OpenFile(name)
	}
	return s.files.Open(ctx, blob)
}

func addDocument[T ocispec.Index | ocispec.Manifest](s *store, mediaType string, document T) (ocispec.Descriptor, error) {
	data, err := json.Marshal(document)
	if err != nil {
		return ocispec.Descriptor{}, err
	}
	desc := ocispec.Descriptor{MediaType: mediaType, Digest: digest.FromBytes(data), Size: int64(len(data))}
	s.documents[desc.Digest] = data
	return desc, nil
}

var namedByDigest = regexp.MustCompile(`(?:^|[/:])([0-9a-f]{64})(?:\.json)?$`)

// digestInName returns the digest that a config's name states, or "".
func digestInName(name string) digest.Digest {
	match := namedByDigest.FindStringSubmatch(name)
	if match == nil {
		return ""
	}
	return digest.NewDigestFromEncoded(digest.SHA256, match[1])
}

// addMember hashes a member, and describes it as a layer.
func (s *store) addMember(ctx context.Context, name string) (ocispec.Descriptor, error) {
	desc, known := s.described[name]
	if known || ctx.Err() != nil {
		return desc, ctx.Err()
	}
	f, err := s.files.OpenFile(name)
	if err != nil {
		return desc, fmt.Errorf("its manifest.json lists what it lacks, as if it were cut short: %w", err)
	}
	defer f.Close()
	r := bufio.NewReaderSize(f, 256<<10)
	magic, _ := r.Peek(bundle.MagicSize) // A read error shows again below.
	desc.MediaType = ocispec.MediaTypeImageLayer
	if compression := bundle.Compression(magic); compression != "" {
		desc.MediaType += "+" + compression
	} else if bundle.IsCompressed(magic) {
		return desc, fmt.Errorf("member %.200q is compressed with xz or bzip2, which containerd cannot unpack: `docker load` the archive, and save it again", name)
	}
	sum := digest.Canonical.Digester()
	desc.Size, err = io.Copy(sum.Hash(), r)
	if err != nil {
		return desc, err
	}
	desc.Digest = sum.Digest()
	s.described[name] = desc
	s.members[desc.Digest] = name
	return desc, nil
}

// hasOtherSize reports whether a blob exists with a size that differs from its descriptor's.
func (s *store) hasOtherSize(ctx context.Context, blob ocispec.Descriptor) bool {
	r, err := s.files.Open(ctx, blob)
	if err != nil {
		return false
	}
	defer r.Close()
	file, ok := r.(io.Seeker)
	if !ok {
		return false
	}
	size, err := file.Seek(0, io.SeekEnd)
	return err == nil && size != blob.Size
}
