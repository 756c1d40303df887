//go:build linux

package containerd

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const viewPrefix = "prebake-view-"

// File is a regular file that an unpacked image must have.
type File struct {
	Path string
	// Layer is the position of the layer that it comes from.
	Layer int
	// Digest is that of its contents. If it is empty, any contents will do, but not none.
	Digest digest.Digest
}

// ListFiles reads an image's layers and returns the regular files that show from the top.
func ListFiles(ctx context.Context, blobs bundle.Blobs, image bundle.Resolved) ([]File, error) {
	files, dirs := map[string]File{}, map[string]bool{}
	for i, layer := range image.Layers {
		if err := addLayerFiles(ctx, blobs, layer, i, files, dirs); err != nil {
			return nil, err
		}
	}
	return slices.SortedFunc(maps.Values(files), func(a, b File) int { return strings.Compare(a.Path, b.Path) }), nil
}

// addLayerFiles applies a layer to files. dirs has every folder that has held one.
func addLayerFiles(ctx context.Context, blobs bundle.Blobs, layer ocispec.Descriptor, position int, files map[string]File, dirs map[string]bool) error {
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
	hideInside := func(dir string, belowLayer int) {
		prefix := strings.TrimSuffix(dir, "/") + "/"
		maps.DeleteFunc(files, func(name string, f File) bool { return f.Layer < belowLayer && strings.HasPrefix(name, prefix) })
	}
	for r := tar.NewReader(stream); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, blob) // the digest is checked at the end
			return err
		} else if err != nil {
			return err
		}
		name := path.Join("/", h.Name)
		dir, base := path.Split(name)
		if base == ".wh..wh..opq" {
			hideInside(dir, position)
			continue
		}
		hidden, whiteout := strings.CutPrefix(base, ".wh.")
		name = path.Join(dir, hidden)
		delete(files, name)
		if dirs[name] && (whiteout || h.Typeflag != tar.TypeDir) {
			hideInside(name, position+1)
		}
		if h.Typeflag == tar.TypeReg && !whiteout {
			for dir := path.Dir(name); !dirs[dir]; dir = path.Dir(dir) {
				dirs[dir] = true
			}
			sum, err := digest.FromReader(r)
			if err != nil {
				return err
			}
			files[name] = File{name, position, sum}
		}
	}
}

// DamagedFiles returns those of files that the image's snapshot lacks or has wrong.
// It looks through a read-only view, which it removes again.
func (c *Client) DamagedFiles(ctx context.Context, snapshotter string, image bundle.Resolved, files []File) (damaged []File, err error) {
	chain := ChainIDs(image)
	if len(chain) == 0 || len(files) == 0 {
		return nil, nil
	}
	l, err := c.Lease(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.Release(ctx, false)) }()
	service, key := c.api.SnapshotService(snapshotter), viewPrefix+rand.Text()
	mounts, err := service.View(leases.WithLease(ctx, l.lease.ID), key, chain[len(chain)-1])
	if err != nil {
		return nil, ignoreNotFound(err) // an image that is not unpacked has no damaged files
	}
	defer func() { err = errors.Join(err, ignoreNotFound(service.Remove(ctx, key))) }()

	check := func(dirs ...string) {
		damaged = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return intact(dirs, f) })
	}
	dirs, local := c.localDirs(mounts)
	switch {
	case local: // nothing is mounted, so nothing keeps containerd's root busy if we are killed
		check(append([]string{dirs.top}, dirs.lower...)...)
	case c.sharesOurView():
		if err = mount.WithReadonlyTempMount(ctx, mounts, func(dir string) error { check(dir); return nil }); err != nil {
			err = fmt.Errorf("mounting a snapshot of %s: %w", snapshotter, err)
		}
	}
	return damaged, err
}

func (c *Client) sharesOurView() bool {
	_, same := c.local("/")
	return same && c.root == rootfs.Host
}

// intact looks for a file in the highest of dirs that has it.
func intact(dirs []string, want File) bool {
	for _, dir := range dirs {
		if dir == "" {
			continue
		}
		name, err := rootfs.Root(dir).Path(want.Path)
		if err != nil {
			continue
		}
		info, err := os.Stat(name)
		if err != nil {
			continue
		}
		if want.Digest == "" || !info.Mode().IsRegular() {
			return info.Mode().IsRegular() && info.Size() > 0
		}
		f, err := os.Open(name)
		if err != nil {
			return false
		}
		defer f.Close()
		sum, err := digest.FromReader(f)
		return err == nil && sum == want.Digest
	}
	// Without the layers, a link from one of them into another cannot be followed here.
	return want.Digest == "" && len(dirs) > 1
}
