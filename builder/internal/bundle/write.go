package bundle

import (
	"archive/tar"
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
	d := b.Sorted()
	if err := d.Validate(); err != nil {
		return err
	}
	described, err := d.index()
	if err != nil {
		return err
	}
	index, err := json.Marshal(described)
	if err != nil {
		return err
	}
	if len(index) > maxDescriptionSize {
		return fmt.Errorf("the images have so many names that %s would be over the limit of %d MiB", ocispec.ImageIndexFile, maxDescriptionSize>>20)
	}
	metadata, layers, err := b.Contents(ctx)
	if err != nil {
		return err
	}
	tw := tar.NewWriter(w)
	if err := writeFile(tw, ocispec.ImageLayoutFile, []byte(`{"imageLayoutVersion":"`+ocispec.ImageLayoutVersion+`"}`)); err != nil {
		return err
	}
	if err := writeFile(tw, ocispec.ImageIndexFile, index); err != nil {
		return err
	}
	buf := make([]byte, 256<<10)
	for _, desc := range slices.Concat(metadata, d.Carried(layers)) {
		if err := writeBlob(ctx, tw, b.Blobs, desc, buf); err != nil {
			return err
		}
	}
	return tw.Close()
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
