package bundle

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// Tar reads the members of a tar file in any order, without extracting them. Several goroutines may use it at once.
type Tar struct {
	file    *os.File
	members map[string]member
	// sum and size are the checksum and the size of the original file, before any decompression.
	sum  string
	size int64
	// ended is set if the tar has its end-of-archive marker.
	ended bool
	// twoIndexes is set if the tar has more than one index.json. For any repeated member the last one counts, as with ctr and
	// Docker.
	twoIndexes bool
	// leftover is a spool file that could not be unlinked while open.
	leftover string
	// listed, if set, is called for each member before the member's content is read.
	listed func(name string, m member)
}

type member struct {
	offset, size int64
	link         string
}

var (
	errTruncated = fmt.Errorf("it is truncated or %w: copy it again", ErrCorrupt)
	errTrailing  = failure.DamagedBundle.Mark(errors.New("more data follows the end of its archive, as when two are joined with cat: pass one at a time"))
	errNotTar    = failure.DamagedBundle.Mark(errors.New("it is not a tar archive, plain or compressed, or it is truncated"))
)

// scan lists the members of the tar that r reads. position must return how many bytes r has read.
func (t *Tar) scan(ctx context.Context, r io.Reader, position func() int64, limit int64) error {
	t.members = map[string]member{}
	tr := tar.NewReader(r)
	var end int64
	for count := 0; ; count++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		hdr, err := tr.Next()
		ended := errors.Is(err, io.EOF)
		malformed := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrHeader)
		switch {
		case ended && count > 0:
			t.ended = position()-end >= 1024
			return nil
		case ended, malformed && count == 0:
			return errNotTar
		case malformed:
			return errTruncated
		case err != nil:
			return err
		case count == maxMembers:
			return fmt.Errorf("it has more members than the limit of %d", maxMembers)
		case hdr.Size > limit:
			return errBomb
		}
		if err := t.add(hdr, position()); err != nil {
			return fmt.Errorf("member %.200q %w", hdr.Name, err)
		}
		end = position() + hdr.Size
	}
}

// checkPadding reads what follows the end of a tar, which may only be zeros.
func checkPadding(rest io.Reader) error {
	_, err := io.Copy(zerosOnly{}, rest)
	return err
}

type zerosOnly struct{}

func (zerosOnly) Write(p []byte) (int, error) {
	if len(bytes.TrimLeft(p, "\x00")) > 0 {
		return 0, errTrailing
	}
	return len(p), nil
}

func (t *Tar) add(hdr *tar.Header, offset int64) error {
	name := path.Clean(hdr.Name)
	m := member{offset: offset, size: hdr.Size}
	switch hdr.Typeflag {
	case tar.TypeSymlink:
		m.link = path.Join(path.Dir(name), hdr.Linkname)
	case tar.TypeLink:
		m.link = path.Clean(hdr.Linkname)
	}
	if escapes(name) || escapes(m.link) || path.IsAbs(hdr.Linkname) {
		return errors.New("points outside the archive")
	}
	if len(name) > maxMemberName || len(m.link) > maxMemberName {
		return fmt.Errorf("has a name over the limit of %d bytes", maxMemberName)
	}
	if isSparse(hdr) {
		return errors.New("is stored sparse: pack the archive again without --sparse")
	}
	if hdr.Typeflag != tar.TypeReg && m.link == "" {
		return nil
	}
	if _, twice := t.members[name]; twice && name == ocispec.ImageIndexFile {
		t.twoIndexes = true
	}
	t.members[name] = m
	if t.listed != nil {
		t.listed(name, m)
	}
	return nil
}

func escapes(name string) bool {
	return path.IsAbs(name) || name == ".." || strings.HasPrefix(name, "../")
}

func isSparse(hdr *tar.Header) bool {
	for key := range hdr.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return hdr.Typeflag == tar.TypeGNUSparse
}

func (t *Tar) find(name string) (member, bool) {
	m, ok := t.members[path.Clean(name)]
	for hops := 0; ok && m.link != "" && hops < 8; hops++ {
		m, ok = t.members[m.link]
	}
	return m, ok && m.link == ""
}

// OpenFile implements [Files].
func (t *Tar) OpenFile(name string) (io.ReadCloser, error) {
	m, ok := t.find(name)
	if !ok {
		return nil, fmt.Errorf("member %.200q: %w", name, fs.ErrNotExist)
	}
	return section{io.NewSectionReader(t.file, m.offset, m.size)}, nil
}

type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

// Open implements [Blobs].
func (t *Tar) Open(_ context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	if err := CheckDescriptor(blob); err != nil {
		return nil, err
	}
	r, err := t.OpenFile(memberName(blob.Digest))
	if err != nil {
		return nil, fmt.Errorf("blob %s is not in the archive: %w", blob.Digest, fs.ErrNotExist)
	}
	return r, nil
}

// holds checks that each blob is there and has its size.
func (t *Tar) holds(blobs []ocispec.Descriptor) error {
	for _, blob := range blobs {
		m, ok := t.find(memberName(blob.Digest))
		if !ok {
			return fmt.Errorf("blob %s is missing, so %w", blob.Digest, errTruncated)
		}
		if m.size != blob.Size {
			return fmt.Errorf("blob %s is %w: it has %d bytes, not %d", blob.Digest, ErrWrongSize, m.size, blob.Size)
		}
	}
	return nil
}

// Close releases the file, and with it the space of a spooled copy.
func (t *Tar) Close() error {
	err := t.file.Close()
	if t.leftover != "" {
		err = errors.Join(err, os.Remove(t.leftover))
	}
	return err
}
