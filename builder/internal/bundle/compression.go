package bundle

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// MagicSize is how many bytes [Compression] and [IsCompressed] need.
const MagicSize = 10

// Compression returns "gzip", "zstd" or "", based on the first bytes of a layer.
func Compression(magic []byte) string {
	switch compression.DetectCompression(magic) {
	case compression.Gzip:
		return "gzip"
	case compression.Zstd:
		return "zstd"
	}
	return ""
}

// IsCompressed reports whether an archive is compressed. `docker load` accepts xz and bzip2 as well as gzip and zstd.
func IsCompressed(magic []byte) bool {
	return Compression(magic) != "" || isXZ(magic) || isBzip2(magic)
}

func isXZ(magic []byte) bool { return bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")) }

// isBzip2 also checks the marker of the first block, because a plain tar starts with a file name, which could be "BZh".
func isBzip2(magic []byte) bool {
	return bytes.HasPrefix(magic, []byte("BZh")) && bytes.Index(magic, []byte("1AY&SY")) == 4
}

var errWindow = fmt.Errorf("its compression window is over the limit of %d MiB: decompress it and pass the plain tar", maxWindow>>20)

func isWindowError(err error) bool {
	return errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, xz.ErrMemlimit)
}

// decompress returns an archive as a plain tar.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	plain, err := newDecompressor(r)
	switch {
	case isWindowError(err):
		return nil, errWindow
	case err != nil:
		return nil, fmt.Errorf("%w (%w)", errTruncated, err)
	}
	return plain, nil
}

func newDecompressor(r *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := r.Peek(MagicSize) // A read error shows again at the next read.
	switch {
	case isXZ(magic):
		plain, err := xz.NewReader(r, maxWindow)
		return io.NopCloser(plain), err
	case isBzip2(magic):
		return io.NopCloser(bzip2.NewReader(r)), nil
	}
	return decompressLayer(r, zstd.WithDecoderMaxWindow(maxWindow))
}

// DecompressLayer returns a layer's tar stream. Like containerd, it detects the compression from the content,
// because media types are often wrong.
func DecompressLayer(blob io.Reader) (io.ReadCloser, error) {
	return decompressLayer(bufio.NewReaderSize(blob, 128<<10), zstd.WithDecoderConcurrency(1))
}

func decompressLayer(r *bufio.Reader, zstdOption zstd.DOption) (io.ReadCloser, error) {
	magic, _ := r.Peek(MagicSize) // A read error shows again at the next read.
	switch Compression(magic) {
	case "gzip":
		return gzip.NewReader(r)
	case "zstd":
		zr, err := zstd.NewReader(r, zstdOption)
		if err != nil {
			return nil, err
		}
		return zr.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
