package bundle

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync/atomic"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

var errBomb = fmt.Errorf("it expands to over %d times its size, as a decompression bomb does: if you trust it, decompress it and pass the plain tar", maxExpansion)

// OpenTar opens a plain or compressed tar file, whatever its extension. A plain tar is read in place. A compressed tar, or a pipe,
// is first copied to an unlinked file in opts.SpoolDir.
func OpenTar(ctx context.Context, path string, opts OpenOptions) (*Tar, error) {
	f, err := OpenInput(ctx, path)
	if err != nil {
		return nil, err
	}
	t, err := openTar(ctx, f, opts)
	if err != nil || t.file != f {
		_ = f.Close()
	}
	return t, err
}

func openTar(ctx context.Context, f *os.File, opts OpenOptions) (*Tar, error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, errors.New("it is a folder, not a file")
	case !info.Mode().IsRegular():
		return openStream(ctx, f, opts)
	}
	// Verify the checksum first, so that no parser sees a file other than the one that the user asked for.
	sum, err := checkSum(ctx, io.NewSectionReader(f, 0, info.Size()), opts)
	if err != nil {
		return nil, err
	}
	t, err := listOrSpool(ctx, f, info.Size(), opts.SpoolDir)
	if err != nil {
		return nil, err
	}
	t.sum = sum
	t.size = info.Size()
	return t, nil
}

// checkSum computes the checksum of r if opts ask for one, and compares it with opts.SHA256 if that is set.
func checkSum(ctx context.Context, r io.Reader, opts OpenOptions) (string, error) {
	want, err := ParseSHA256(opts.SHA256)
	if err != nil {
		return "", err
	}
	if want == "" && !opts.Sum {
		return "", nil
	}
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, &meter{ctx: ctx, r: r}, make([]byte, 256<<10)); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	return sum, compareSum(sum, want)
}

func listOrSpool(ctx context.Context, f *os.File, size int64, spoolDir string) (*Tar, error) {
	var magic [MagicSize]byte
	n, _ := f.ReadAt(magic[:], 0) // A file that is too short fails below, as not a tar.
	if IsCompressed(magic[:n]) {
		return spool(ctx, f, expansionSlack+maxExpansion*size, spoolDir)
	}
	r := io.NewSectionReader(f, 0, size)
	position := func() int64 {
		at, _ := r.Seek(0, io.SeekCurrent) // This cannot fail on a section reader.
		return at
	}
	t := &Tar{file: f}
	if err := t.scan(ctx, r, position, math.MaxInt64); err != nil {
		return nil, err
	}
	return t, checkPadding(&meter{ctx: ctx, r: r})
}

func openStream(ctx context.Context, r io.Reader, opts OpenOptions) (*Tar, error) {
	want, err := ParseSHA256(opts.SHA256)
	if err != nil {
		return nil, err
	}
	stream := Interruptible(ctx, r)
	defer stream.Close()
	hash := sha256.New()
	whole := &meter{ctx: ctx, r: io.TeeReader(stream, hash)}
	t, err := spool(ctx, whole, math.MaxInt64, opts.SpoolDir)
	if err != nil {
		return nil, err
	}
	t.sum = hex.EncodeToString(hash.Sum(nil))
	t.size = whole.read.Load()
	if err := compareSum(t.sum, want); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// ParseSHA256 returns a checksum as lower-case hex. It takes a "sha256:" prefix, and a whole line of sha256sum.
func ParseSHA256(s string) (string, error) {
	if s == "" {
		return "", nil
	}
	sum, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(s)), " ")
	sum = strings.TrimPrefix(sum, "sha256:")
	if raw, err := hex.DecodeString(sum); err != nil || len(raw) != sha256.Size {
		return "", fmt.Errorf("%.100q is not a SHA-256 checksum: give the 64 hex digits that `prebake fetch` printed", s)
	}
	return sum, nil
}

func compareSum(got, want string) error {
	if want != "" && got != want {
		return fmt.Errorf("its SHA-256 checksum is %s, not %s: it is another file, or %w", got, want, ErrCorrupt)
	}
	return nil
}

func spool(ctx context.Context, src io.Reader, memberLimit int64, dir string) (*Tar, error) {
	t, err := newSpool(dir)
	if err != nil {
		return nil, err
	}
	if err := t.fill(ctx, t.file, src, memberLimit); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// newSpool returns an empty Tar that is backed by an unlinked file in dir.
func newSpool(dir string) (*Tar, error) {
	f, err := os.CreateTemp(dir, ".prebake-spool-*")
	if err != nil {
		return nil, failure.MarkFullDisk(fmt.Errorf("making room for a copy of it: %w", err))
	}
	t := &Tar{file: f}
	if os.Remove(f.Name()) != nil {
		t.leftover = f.Name()
	}
	return t, nil
}

// fill decompresses src into file, which must write to t's own file. It lists the members as they pass.
func (t *Tar) fill(ctx context.Context, file io.Writer, src io.Reader, memberLimit int64) error {
	in := &meter{ctx: ctx, r: src}
	plain, err := decompress(bufio.NewReaderSize(in, 256<<10))
	if err != nil {
		return err
	}
	defer plain.Close()
	out := &expansion{r: plain, in: in, credit: expansionSlack}
	w := bufio.NewWriterSize(file, 256<<10)
	if err := t.scan(ctx, io.TeeReader(out, w), func() int64 { return out.produced }, memberLimit); err != nil {
		return failure.MarkFullDisk(err)
	}
	// The compressor's own checksum follows the tar's last block.
	if err := checkPadding(out); err != nil {
		return err
	}
	return failure.MarkFullDisk(w.Flush())
}

// meter counts the bytes that are read, and fails when ctx ends. The count is atomic, because the zstd decoder reads from its own
// goroutine.
type meter struct {
	ctx  context.Context
	r    io.Reader
	read atomic.Int64
}

func (m *meter) Read(p []byte) (int, error) {
	if err := m.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p)
	m.read.Add(int64(n))
	return n, err
}

// expansion stops a decompression bomb anywhere in the stream. Each byte of input earns credit, up to a cap, and each byte of
// output spends credit.
type expansion struct {
	r                io.Reader
	in               *meter
	credit, produced int64
}

func (e *expansion) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	e.produced += int64(n)
	e.credit = min(e.credit+maxExpansion*e.in.read.Swap(0), expansionSlack) - int64(n)
	var pathErr *os.PathError
	switch {
	case e.credit < 0:
		return 0, errBomb
	case e.in.ctx.Err() != nil:
		return 0, e.in.ctx.Err()
	case isWindowError(err):
		return 0, errWindow
	case err == nil, errors.Is(err, io.EOF), errors.As(err, &pathErr):
		return n, err
	}
	return n, fmt.Errorf("%w (%w)", errTruncated, err)
}
