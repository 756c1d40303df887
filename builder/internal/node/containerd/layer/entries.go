//go:build linux

package layer

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// EachEntry calls visit for the members of a layer, and checks the layer's digest.
func EachEntry(ctx context.Context, blobs bundle.Blobs, layer ocispec.Descriptor, visit func(*tar.Header, io.Reader) error) error {
	blob, err := bundle.OpenVerified(ctx, blobs, layer)
	if err != nil {
		return err
	}
	defer blob.Close()
	stream, err := inflate(blob)
	if err != nil {
		return err
	}
	defer stream.Close()
	entries := tar.NewReader(stream)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, blob) // the digest is checked at the end
			return err
		}
		if err == nil {
			err = visit(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

// UnpackedSize reads a layer and returns about what it takes on a disk.
func UnpackedSize(ctx context.Context, blobs bundle.Blobs, layer ocispec.Descriptor) (int64, error) {
	const (
		block = 4096
		// entry is an inode of XFS, the larger kind, and its name in a folder. It has room for a short link or attribute.
		entry, roomInEntry = 640, 200
	)
	var size int64
	err := EachEntry(ctx, blobs, layer, func(header *tar.Header, _ io.Reader) error {
		size += entry + (header.Size+block-1)/block*block
		extras := len(header.Linkname)
		for key, value := range header.PAXRecords {
			extras += len(key) + len(value)
		}
		if header.Typeflag == tar.TypeDir || extras > roomInEntry {
			size += block
		}
		return nil
	})
	return size, err
}
