//go:build linux

package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

type blobJob struct {
	desc   ocispec.Descriptor
	labels map[string]string
	done   chan struct{} // closed once the store has the blob
}

func (s *stager) importBlob(ctx context.Context, job *blobJob) error {
	err := s.write(ctx, job)
	if errdefs.IsAlreadyExists(err) { // containerd has added the existing blob to the lease
		err = s.relabel(ctx, job)
	}
	if err != nil {
		return fmt.Errorf("importing blob %s: %w", job.desc.Digest, err)
	}
	close(job.done)
	return nil
}

// needsFile reports whether a blob's bytes must be sent even if containerd has a record of the blob. It removes a
// damaged file, because containerd accepts any existing file as the blob without reading it.
func (s *stager) needsFile(ctx context.Context, blob ocispec.Descriptor) (bool, error) {
	if !s.seesFiles {
		return false, nil
	}
	dir := containerd.ContentDir(s.store.DataRoot)
	if _, err := os.Lstat(dir.Path(blob.Digest)); errors.Is(err, fs.ErrNotExist) {
		// containerd creates its ingest folder only when it starts, and the folder may have been deleted since.
		return true, rootfs.MkdirAll(filepath.Join(string(dir), "ingest"), 0o755)
	}
	_, err := s.API.ContentStore().Info(ctx, blob.Digest)
	if containerd.IgnoreNotFound(err) != nil {
		return false, err
	}
	unrecorded := err != nil // no observation has checked a blob that has no record
	if sound, err := fsck.SoundFile(ctx, dir, blob, unrecorded || s.Damaged[blob.Digest]); sound || err != nil {
		return false, err
	}
	return true, os.RemoveAll(dir.Path(blob.Digest))
}

// write streams a blob to the daemon, which hashes it.
func (s *stager) write(ctx context.Context, job *blobJob) error {
	var sent int64
	defer func() { s.advance(job.desc.Size - sent) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	needsFile, err := s.needsFile(ctx, job.desc)
	if err != nil {
		return err
	}
	// If containerd has a record of the announced digest, it ends the import without writing the missing file.
	// So the digest is left out, unless containerd needs it to choose another hash than SHA-256.
	announced := job.desc
	if needsFile && job.desc.Digest.Algorithm() == digest.Canonical {
		announced.Digest = ""
	}
	w, err := s.API.ContentStore().Writer(ctx, content.WithRef("prebake-"+rand.Text()), content.WithDescriptor(announced))
	if err != nil {
		return err
	}
	defer w.Close()
	status, err := w.Status()
	if err != nil {
		return err
	}
	if status.Offset < job.desc.Size { // the offset is at the end if another namespace shares the blob
		sent, err = s.send(ctx, w, job.desc)
		if err != nil {
			return err
		}
	}
	err = w.Commit(ctx, job.desc.Size, announced.Digest, content.WithLabels(job.labels))
	if errdefs.IsFailedPrecondition(err) {
		return fmt.Errorf("%w: %w", bundle.ErrCorrupt, err)
	}
	// containerd names the file after the digest that it computed. If the expected file is missing, the bytes were wrong.
	committed := err == nil || errdefs.IsAlreadyExists(err)
	if !needsFile || !committed {
		return err
	}
	if sound, readErr := fsck.SoundFile(ctx, containerd.ContentDir(s.store.DataRoot), job.desc, false); !sound {
		return cmp.Or(readErr, fmt.Errorf("%w: its bytes have another digest", bundle.ErrCorrupt))
	}
	return err
}

// send copies a blob to w, and returns the number of bytes that it wrote.
func (s *stager) send(ctx context.Context, w io.Writer, blob ocispec.Descriptor) (int64, error) {
	r, err := s.From.Open(ctx, blob)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	chunk := layer.Chunks.Get().(*[layer.ChunkSize]byte)
	defer layer.Chunks.Put(chunk)
	var sent int64
	for sent < blob.Size {
		n, err := io.ReadFull(r, chunk[:min(blob.Size-sent, layer.ChunkSize)])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return sent, fmt.Errorf("%w: it ends early", bundle.ErrCorrupt)
		}
		if err != nil {
			return sent, err
		}
		if _, err := w.Write(chunk[:n]); err != nil {
			return sent, err
		}
		sent += int64(n)
		s.advance(int64(n))
	}
	return sent, nil
}

// label adds labels to a blob, and keeps the labels that the blob already has.
func (s *Store) label(ctx context.Context, blob ocispec.Descriptor, labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	_, err := s.API.ContentStore().Update(ctx, content.Info{Digest: blob.Digest, Labels: labels}, labelPaths(labels)...)
	return err
}

func labelPaths(labels map[string]string) []string {
	var paths []string
	for key := range labels {
		paths = append(paths, "labels."+key)
	}
	return paths
}

// ReleaseSnapshots removes the reference from an image's config to its snapshots, so that the garbage collector may
// delete them.
func (s *Store) ReleaseSnapshots(ctx context.Context, config ocispec.Descriptor, snapshotter string) error {
	return s.label(ctx, config, map[string]string{snapshotRef(snapshotter): ""})
}
