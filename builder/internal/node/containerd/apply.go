//go:build linux

package containerd

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/opencontainers/go-digest"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// errNeedsParent means that a layer cannot be unpacked before the ones below it.
var errNeedsParent = errors.New("the layer depends on the folders of a lower one")

// applyHere runs containerd's extractor in this process, straight from the source, and returns the diff ID.
func (s *stager) applyHere(ctx context.Context, job *layerJob, dirs mountDirs, early bool) (digest.Digest, error) {
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	blob, err := s.From.Open(reading, job.blob.desc)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	var opts []archive.ApplyOpt
	if dirs.overlay || early {
		opts = overlayOptions(dirs.lower)
	}
	if early {
		opts = append(opts, archive.WithFilter(selfContained()))
	}
	diffID, err := extract(ctx, source{blob, stopReading}, job.diffID.Algorithm(), dirs.top, opts)
	if err != nil {
		return "", s.blame(ctx, job, err)
	}
	return diffID, nil
}

// overlayOptions are for a layer that lies on other folders, given highest first.
func overlayOptions(lower []string) []archive.ApplyOpt {
	return []archive.ApplyOpt{archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(lower)}
}

// source is a blob that is being read. Its bytes may be slow to arrive, and interrupt ends the wait for them.
type source struct {
	io.Reader
	interrupt func()
}

// extract unpacks a compressed layer into a folder, and returns its diff ID.
func extract(ctx context.Context, blob source, algorithm digest.Algorithm, folder string, opts []archive.ApplyOpt) (digest.Digest, error) {
	layer, err := inflate(blob)
	if err != nil {
		return "", err
	}
	defer layer.Close()
	digester := algorithm.Digester()
	stream := readAhead(io.TeeReader(layer, digester.Hash()))
	defer stream.Close()
	defer blob.interrupt()

	err = rootfs.OnOwnThread(func() error {
		if _, err := archive.Apply(ctx, folder, stream, opts...); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, stream) // the padding counts towards the diff ID
		return err
	})
	if err != nil {
		return "", err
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
