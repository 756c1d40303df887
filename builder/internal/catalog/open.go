package catalog

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// maxTextSize bounds a lock or a receipt.
const maxTextSize = 128 << 20

// headSize covers a tar's first header and a disk's first sector.
const headSize = 512

// Options are the options of [Open].
type Options struct {
	// Sum reads the whole file, to set [Catalog.SHA256].
	Sum bool
	// ReadVolume reads the receipt of a data volume. If it is nil, a volume is refused: reading a volume mounts it,
	// and the kernel must not parse a file that may have come from a pull request.
	ReadVolume func(disk *os.File, partitioned bool) (*receipt.Receipt, error)
}

// Open reads a lock, a bundle or a receipt, and tells them apart by their content. It reads no layer.
func Open(ctx context.Context, path string, opts Options) (*Catalog, error) {
	f, err := bundle.OpenInput(ctx, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The file is read only once, because it may be a pipe, as in <(git show HEAD:prebake.lock).
	stream := bundle.Interruptible(ctx, f)
	defer stream.Close()
	content := bufio.NewReader(stream)
	head, _ := content.Peek(headSize) // a read error is returned again by the next read
	switch {
	case isArchive(head):
		return readBundle(ctx, f, content, bundle.OpenOptions{Sum: opts.Sum})
	case !isXFS(head) && !isPartitioned(head):
		return readText(path, content)
	case opts.ReadVolume == nil:
		return nil, fmt.Errorf("%q is a disk image, which this command never mounts: name the bundle that the volume was made from, "+
			"or list the volume's images with `prebake inventory`", path)
	}
	listed, err := opts.ReadVolume(f, isPartitioned(head))
	if err != nil {
		return nil, fmt.Errorf("reading the volume %q: %w", path, err)
	}
	return FromReceipt(path, listed), nil
}

// isArchive reports whether head starts a tar or a compressed stream.
func isArchive(head []byte) bool {
	const ustarOffset = 257
	isTar := len(head) > ustarOffset && bytes.HasPrefix(head[ustarOffset:], []byte("ustar")) && bytes.Contains(head, []byte{0})
	return isTar || bundle.IsCompressed(head)
}

func isXFS(head []byte) bool { return bytes.HasPrefix(head, []byte("XFSB\x00")) }

// isPartitioned reports whether head is the protective MBR that precedes a GUID partition table.
func isPartitioned(head []byte) bool {
	const firstPartitionType, protectiveType, bootSignature = 450, 0xee, 510
	return len(head) > bootSignature && head[firstPartitionType] == protectiveType && bytes.HasPrefix(head[bootSignature:], []byte{0x55, 0xaa})
}

// readBundle reads a regular file in place. It reads a pipe through content, which has buffered the pipe's first bytes.
func readBundle(ctx context.Context, f *os.File, content io.Reader, opts bundle.OpenOptions) (*Catalog, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var opened *bundle.File
	if info.Mode().IsRegular() {
		opened, err = bundle.Open(ctx, f.Name(), opts)
	} else {
		opened, err = bundle.OpenReader(ctx, f.Name(), content, opts)
	}
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	c, err := fromBundle(ctx, f.Name(), &opened.Bundle)
	if err != nil {
		return nil, err
	}
	c.SHA256, _ = opened.Sum()
	return c, nil
}

// readText reads a receipt or a lock.
func readText(path string, content io.Reader) (*Catalog, error) {
	sum := sha256.New()
	file, err := input.ReadFrom(path, io.TeeReader(content, sum), maxTextSize)
	if err != nil {
		return nil, err
	}
	c, err := parseText(file)
	if err != nil {
		return nil, err
	}
	c.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return c, nil
}

func parseText(file input.File) (*Catalog, error) {
	// Every receipt has the key "flavor", and no lock does. The text need not be valid, so that damage is reported as damage.
	if strings.HasPrefix(strings.TrimSpace(file.Text), "{") && strings.Contains(file.Text, `"flavor"`) {
		parsed, err := receipt.Parse(file.Name, []byte(file.Text))
		if err != nil {
			return nil, err
		}
		return FromReceipt(file.Name, parsed), nil
	}
	lock, err := spec.ParseLock(file.Name, strings.NewReader(file.Text))
	if err != nil {
		return nil, fmt.Errorf("%q is no bundle or receipt, and cannot be read as a lock:\n%w", file.Name, err)
	}
	return fromLock(file.Name, lock), nil
}
