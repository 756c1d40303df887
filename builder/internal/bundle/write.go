package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Write writes b as an OCI layout in a plain tar, checking each blob. The bytes depend only on
// the description, in whatever order it is, and on which foreign manifests b.Blobs holds.
func Write(ctx context.Context, w io.Writer, b *Bundle) error {
	files, blobs, err := b.members(ctx)
	if err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	for _, file := range files {
		if err := writeFile(tw, file.name, file.data); err != nil {
			return err
		}
	}
	buf := make([]byte, 256<<10)
	for _, desc := range blobs {
		if err := writeBlob(ctx, tw, b.Blobs, desc, buf); err != nil {
			return err
		}
	}
	return tw.Close()
}

// topFile is a member that is not a blob, such as index.json.
type topFile struct {
	name string
	data []byte
}

// members returns what the bundle's file holds, in order.
func (b *Bundle) members(ctx context.Context) ([]topFile, []ocispec.Descriptor, error) {
	d := b.Sorted()
	if err := d.Validate(); err != nil {
		return nil, nil, err
	}
	described, err := d.index()
	if err != nil {
		return nil, nil, err
	}
	index, err := json.Marshal(described)
	if err != nil {
		return nil, nil, err
	}
	if len(index) > maxDescriptionSize {
		return nil, nil, fmt.Errorf("the images have so many names that %s would be over the limit of %d MiB", ocispec.ImageIndexFile, maxDescriptionSize>>20)
	}
	metadata, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, nil, err
	}
	files := []topFile{
		{ocispec.ImageLayoutFile, []byte(`{"imageLayoutVersion":"` + ocispec.ImageLayoutVersion + `"}`)},
		{ocispec.ImageIndexFile, index},
	}
	return files, slices.Concat(metadata, d.Carried(layers)), nil
}

// offsets returns where [Write] puts the first byte of each member.
func (b *Bundle) offsets(ctx context.Context) (map[string]int64, error) {
	files, blobs, err := b.members(ctx)
	if err != nil {
		return nil, err
	}
	var headers []*tar.Header
	for _, file := range files {
		headers = append(headers, header(file.name, int64(len(file.data))))
	}
	for _, blob := range blobs {
		headers = append(headers, header(memberName(blob.Digest), blob.Size))
	}
	const block = 512
	offsets := map[string]int64{}
	var end int64
	for _, hdr := range headers {
		var encoded bytes.Buffer // A long name makes a header take more than one block.
		if err := tar.NewWriter(&encoded).WriteHeader(hdr); err != nil {
			return nil, err
		}
		offsets[hdr.Name] = end + int64(encoded.Len())
		end = offsets[hdr.Name] + (hdr.Size+block-1)/block*block
	}
	return offsets, nil
}

func header(name string, size int64) *tar.Header {
	// GNU format holds sizes over 8 GiB without an extra member.
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0), Format: tar.FormatGNU}
}

func writeFile(tw *tar.Writer, name string, data []byte) error {
	if err := tw.WriteHeader(header(name, int64(len(data)))); err != nil {
		return err
	}
	_, err := tw.Write(data)
	return err
}

func writeBlob(ctx context.Context, tw *tar.Writer, blobs Blobs, desc ocispec.Descriptor, buf []byte) error {
	r, err := OpenVerified(ctx, blobs, desc)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := tw.WriteHeader(header(memberName(desc.Digest), desc.Size)); err != nil {
		return err
	}
	_, err = io.CopyBuffer(tw, r, buf)
	return err
}
