package bundle

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// Output is a bundle's file while it is being written. The file gets its name only when it is complete.
type Output struct {
	file     *outfile.File
	compress bool
}

// Create starts a file, which is compressed if its name ends in ".zst". It refuses to replace any of the inputs.
// The caller must call [Output.Discard] in the end.
func Create(path string, inputs ...string) (*Output, error) {
	if path == "" {
		return nil, errors.New("the bundle needs a file name, such as images.tar")
	}
	out := &Output{}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".gz", ".tgz", ".xz", ".bz2":
		return nil, fmt.Errorf("writing %q: a bundle is written as .tar or .tar.zst", path)
	case ".zst", ".tzst":
		out.compress = true
	}
	file, err := outfile.CreatePrivate(path, inputs...)
	if err != nil {
		return nil, err
	}
	out.file = file
	return out, nil
}

// Reserve returns the positions in the file of some of b's layers, which must be given in the file's order. The caller writes the
// layers there, and Save then only reads them. For a compressed file or a pipe the map is empty.
func (o *Output) Reserve(ctx context.Context, b *Bundle, layers []ocispec.Descriptor) (map[digest.Digest]*outfile.Stretch, error) {
	places := map[digest.Digest]*outfile.Stretch{}
	if o.compress || !o.file.CanReserve() {
		return places, nil
	}
	offsets, err := b.offsets(ctx)
	if err != nil {
		return nil, err
	}
	for _, layer := range layers {
		places[layer.Digest] = o.file.Reserve(offsets[memberName(layer.Digest)], layer.Size)
	}
	return places, nil
}

// Save writes b and gives the file its name. It returns the file's checksum in hex, and its size.
func (o *Output) Save(ctx context.Context, b *Bundle) (sum string, size int64, err error) {
	write := writePlain
	if o.compress {
		write = writeCompressed
	}
	hash := sha256.New()
	if err := write(ctx, io.MultiWriter(o.file, hash), b); err != nil {
		return "", 0, err
	}
	if err := ctx.Err(); err != nil {
		return "", 0, err
	}
	if err := o.file.Commit(); err != nil {
		return "", 0, err
	}
	return hex.EncodeToString(hash.Sum(nil)), o.file.Size(), nil
}

// Reset empties the file after a failed Save, so that Save can be called again. It fails for a pipe.
func (o *Output) Reset() error { return o.file.Reset() }

// Discard removes the file, unless it was saved.
func (o *Output) Discard() { o.file.Discard() }

func writePlain(ctx context.Context, w io.Writer, b *Bundle) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := Write(ctx, buffered, b); err != nil {
		return err
	}
	return buffered.Flush()
}

func writeCompressed(ctx context.Context, w io.Writer, b *Bundle) error {
	// The settings are fixed, so that the bytes do not depend on the machine.
	zw, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithEncoderConcurrency(2))
	if err != nil {
		return err
	}
	if err := Write(ctx, zw, b); err != nil {
		_ = zw.Close()
		return err
	}
	return zw.Close()
}
