// Package guardzip lets the prebake program carry the guard's, as a zip archive at the end of its file.
//
// Every package that is linked into a program is initialised at each start, and the guard starts with containerd.
// So it has a program without the code for registries and signatures. A node still needs only one file to be baked,
// and the kernel never maps what follows a program's last segment.
package guardzip

import (
	"archive/zip"
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
)

// Package is the guard's main package, from the top of the checkout.
const Package = "./builder/internal/cmd/" + member

const member = "prebake-guard"

// Append returns program with guard in it. The same two give the same bytes.
func Append(program, guard []byte) ([]byte, error) {
	out := bytes.NewBuffer(slices.Clip(program))
	archive := zip.NewWriter(out)
	archive.SetOffset(int64(len(program)))
	w, err := archive.Create(member)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(guard)
	if err := errors.Join(err, archive.Close()); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// Guard is the guard's program, inside another.
type Guard struct {
	program string
	size    uint64
	crc     uint32
}

// Find returns the guard that a program carries, or nil if it carries none, as after a plain `go build`.
func Find(program string) (*Guard, error) {
	archive, err := zip.OpenReader(program)
	if errors.Is(err, zip.ErrFormat) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	at := slices.IndexFunc(archive.File, func(f *zip.File) bool { return f.Name == member })
	if at < 0 {
		return nil, nil
	}
	return &Guard{program: program, size: archive.File[at].UncompressedSize64, crc: archive.File[at].CRC32}, nil
}

// Size is that of the guard's own file, in bytes.
func (g *Guard) Size() int64 { return int64(g.size) }

// CopyTo writes the guard's program to w. It fails if that is damaged.
func (g *Guard) CopyTo(w io.Writer) error {
	archive, err := zip.OpenReader(g.program)
	if err != nil {
		return err
	}
	defer archive.Close()
	f, err := archive.Open(member)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// IsAt reports whether a file is a sound copy of the guard's program. It inflates nothing.
func (g *Guard) IsAt(file string) bool {
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, f)
	return err == nil && size == g.Size() && sum.Sum32() == g.crc
}
