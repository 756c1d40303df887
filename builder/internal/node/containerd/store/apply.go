//go:build linux

package store

import (
	"archive/tar"
	"context"
	"errors"
	"path"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
)

// errNeedsParent means that a layer cannot be unpacked before the ones below it.
var errNeedsParent = errors.New("the layer depends on the folders of a lower one")

// applyHere runs containerd's extractor in this process, reading the layer from its source and not from containerd. It
// returns the diff ID.
func (s *stager) applyHere(ctx context.Context, job *layerJob, dirs mountDirs, early bool) (digest.Digest, error) {
	var opts []archive.ApplyOpt
	if dirs.overlay || early {
		opts = layer.OverlayOptions(dirs.lower)
	}
	if early {
		opts = append(opts, archive.WithFilter(selfContained()))
	}
	diffID, err := layer.Extract(ctx, s.From, job.blob.desc, job.diffID.Algorithm(), dirs.top, opts)
	if err != nil {
		return "", s.awaitDigestCheck(ctx, job, err)
	}
	return diffID, nil
}

// awaitDigestCheck delays an extraction error until the blob's digest has been verified. If the blob is corrupt, its
// import fails first, and that error names the real cause.
func (s *stager) awaitDigestCheck(ctx context.Context, job *layerJob, err error) error {
	if !errors.Is(err, errNeedsParent) {
		_ = await(ctx, job.blob.done)
	}
	return err
}

// selfContained returns a filter that fails at the first entry whose parent folder is not in the layer. Such a folder
// takes its mode and owner from a lower layer, so the layer cannot be extracted before the lower ones.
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
