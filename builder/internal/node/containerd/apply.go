//go:build linux

package containerd

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/opencontainers/go-digest"
)

// errNeedsParent means that a layer cannot be unpacked before the ones below it.
var errNeedsParent = errors.New("the layer depends on the folders of a lower one")

// mountDirs are the folders that a snapshot's mount is made of.
type mountDirs struct {
	top     string   // a bind's source or an overlay's upper folder; a read-only overlay has none
	lower   []string // highest first
	overlay bool
}

// localDirs reads the folders out of a bind or overlay mount, as containerd's own differ does.
func (c *Client) localDirs(mounts []mount.Mount) (mountDirs, bool) {
	if len(mounts) != 1 {
		return mountDirs{}, false
	}
	m, all := mounts[0], true
	local := func(dir string) string {
		path, ok := c.local(dir)
		all = all && ok
		return path
	}
	dirs := mountDirs{overlay: m.Type == "overlay"}
	if m.Type == "bind" {
		dirs.top = local(m.Source)
		return dirs, all
	}
	for _, option := range m.Options {
		if dir, ok := strings.CutPrefix(option, "upperdir="); ok {
			dirs.top = local(dir)
		} else if list, ok := strings.CutPrefix(option, "lowerdir="); ok {
			for dir := range strings.SplitSeq(list, ":") {
				dirs.lower = append(dirs.lower, local(dir))
			}
		}
	}
	return dirs, all && dirs.overlay
}

// applyHere runs containerd's extractor in this process, straight from the source, and returns the diff ID.
func (s *stager) applyHere(ctx context.Context, job *layerJob, dirs mountDirs, early bool) (digest.Digest, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	blob, err := s.From.Open(ctx, job.blob.desc)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	layer, err := inflate(blob)
	if err != nil {
		return "", s.blame(ctx, job, err)
	}
	defer layer.Close()
	digester := job.diffID.Algorithm().Digester()
	stream := readAhead(io.TeeReader(layer, digester.Hash()))
	defer func() { cancel(); stream.Close() }()

	var opts []archive.ApplyOpt
	if dirs.overlay || early {
		opts = append(opts, archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(dirs.lower))
	}
	if early {
		opts = append(opts, archive.WithFilter(selfContained()))
	}
	err = onOwnThread(func() error {
		if _, err := archive.Apply(ctx, dirs.top, stream, opts...); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, stream) // the padding counts towards the diff ID
		return err
	})
	if err != nil {
		return "", s.blame(ctx, job, err)
	}
	return digester.Digest(), nil
}

// blame holds an error back until the blob's digest has been checked. If that is wrong,
// the import fails first and names the true cause.
func (s *stager) blame(ctx context.Context, job *layerJob, err error) error {
	if !errors.Is(err, errNeedsParent) {
		_ = await(ctx, job.blob.done)
	}
	return err
}

// selfContained stops at the first entry whose folder the layer has not declared:
// such a folder takes its mode and owner from a lower layer.
func selfContained() archive.Filter {
	declared := map[string]bool{"/": true}
	return func(h *tar.Header) (bool, error) {
		name := path.Join("/", h.Name)
		if !declared[path.Dir(name)] {
			return false, errNeedsParent
		}
		if h.Typeflag == tar.TypeDir {
			declared[name] = true
		} else if declared[name] { // it replaces a folder, and so all that was declared inside
			return false, errNeedsParent
		}
		return true, nil
	}
}
