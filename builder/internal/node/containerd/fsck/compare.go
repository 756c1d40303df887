//go:build linux

package fsck

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// wrongFiles returns the paths that a folder should hold after layers were unpacked into it, and does not.
func wrongFiles(ctx context.Context, blobs bundle.Blobs, layers []ocispec.Descriptor, folder string) ([]string, error) {
	c := comparison{folder: rootfs.Root(folder), wrong: map[string]int{}, parents: map[string]bool{}}
	for position, blob := range layers {
		c.position = position
		if err := layer.EachEntry(ctx, blobs, blob, c.add); err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(c.wrong)), nil
}

// comparison holds entries to a folder as they stream by. An entry that differs is wrong only until
// a later one replaces or hides it.
type comparison struct {
	folder   rootfs.Root
	position int
	// wrong has the position of the layer that each path comes from.
	wrong map[string]int
	// parents has every folder above a wrong path.
	parents map[string]bool
}

func (c *comparison) add(header *tar.Header, contents io.Reader) error {
	name := path.Join("/", header.Name)
	dir, base := path.Split(name)
	if base == opaqueWhiteout {
		c.forgiveInside(path.Clean(dir), c.position)
		return nil
	}
	hidden, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
	name = path.Join(dir, hidden)
	delete(c.wrong, name)
	if isWhiteout || header.Typeflag != tar.TypeDir {
		c.forgiveInside(name, c.position+1)
	}
	if isWhiteout {
		return nil
	}
	same, err := c.matches(name, header, contents)
	if err != nil || same {
		return err
	}
	c.wrong[name] = c.position
	for parent := path.Dir(name); !c.parents[parent]; parent = path.Dir(parent) {
		c.parents[parent] = true
	}
	return nil
}

// forgiveInside forgets the wrong paths in a folder that come from layers below a position.
func (c *comparison) forgiveInside(dir string, below int) {
	if !c.parents[dir] {
		return
	}
	prefix := strings.TrimSuffix(dir, "/") + "/"
	maps.DeleteFunc(c.wrong, func(name string, position int) bool {
		return position < below && strings.HasPrefix(name, prefix)
	})
}

// matches returns an error only if the layer cannot be read. A file that cannot be read does not match.
func (c *comparison) matches(name string, header *tar.Header, contents io.Reader) (bool, error) {
	file, err := c.folder.LinkPath(name)
	if err != nil {
		return false, nil //nolint:nilerr // see above
	}
	info, err := os.Lstat(file)
	exists := err == nil
	switch header.Typeflag {
	case tar.TypeDir:
		// containerd gives the top folder a mode of its own.
		return exists && info.IsDir() && (name == "/" || !hasLostAccess(info, header)), nil
	case tar.TypeSymlink:
		target, _ := os.Readlink(file)
		return target == header.Linkname, nil
	case tar.TypeLink, tar.TypeFifo:
		return exists, nil
	case tar.TypeReg:
		if !exists || !info.Mode().IsRegular() || info.Size() != header.Size {
			return false, nil
		}
		if hasLostAccess(info, header) {
			return false, nil
		}
		return Holds(file, contents)
	}
	return true, nil // devices are left out in a user namespace, and the rest are not files
}

// hasLostAccess reports whether someone can no longer read or run what the layer lets them.
func hasLostAccess(info fs.FileInfo, header *tar.Header) bool {
	const readOrRun, run = 0o555, 0o111
	want := fs.FileMode(header.Mode) & readOrRun
	if info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink > 1 { // its last link has set the mode
		return want&run != 0 && info.Mode()&run == 0
	}
	return want&^info.Mode() != 0
}

// Holds reports whether a file starts with the bytes of want. Its error is that of want.
func Holds(file string, want io.Reader) (bool, error) {
	f, err := os.Open(file)
	if err != nil {
		return false, nil // a file that cannot be read does not hold them
	}
	defer f.Close()
	buffer := layer.Chunks.Get().(*[layer.ChunkSize]byte)
	defer layer.Chunks.Put(buffer)
	wanted, got := buffer[:layer.ChunkSize/2], buffer[layer.ChunkSize/2:]
	for {
		n, err := want.Read(wanted)
		read, _ := io.ReadFull(f, got[:n])
		if !bytes.Equal(wanted[:n], got[:read]) {
			return false, nil
		}
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
}
