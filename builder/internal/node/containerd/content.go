//go:build linux

package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// chunkSize is how much moves at a time, to the daemon and between goroutines.
const chunkSize = 512 << 10

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

type blobJob struct {
	desc   ocispec.Descriptor
	labels map[string]string
	done   chan struct{} // closed once the store has the blob
}

func (s *stager) importBlob(ctx context.Context, job *blobJob) error {
	err := s.write(ctx, job)
	if errdefs.IsAlreadyExists(err) { // and now held by the lease
		err = s.label(ctx, job.desc, job.labels)
	}
	if err != nil {
		return fmt.Errorf("importing blob %s: %w", job.desc.Digest, err)
	}
	close(job.done)
	return nil
}

// write streams a blob to the daemon, which hashes it and refuses the commit if the digest is wrong.
func (s *stager) write(ctx context.Context, job *blobJob) error {
	left := job.desc.Size
	defer func() { s.advance(left) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := s.api.ContentStore().Writer(ctx, content.WithRef("prebake-"+rand.Text()), content.WithDescriptor(job.desc))
	if err != nil {
		return err
	}
	defer w.Close()
	status, err := w.Status()
	if err != nil {
		return err
	}
	if status.Offset < job.desc.Size { // else another namespace has it, and shares it
		r, err := s.From.Open(ctx, job.desc)
		if err != nil {
			return err
		}
		defer r.Close()
		chunk := chunks.Get().(*[chunkSize]byte)
		defer chunks.Put(chunk)
		for left > 0 {
			n, err := io.ReadFull(r, chunk[:min(left, chunkSize)])
			if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
				return fmt.Errorf("%w: it ends early", bundle.ErrCorrupt)
			} else if err != nil {
				return err
			}
			if _, err := w.Write(chunk[:n]); err != nil {
				return err
			}
			left -= int64(n)
			s.advance(int64(n))
		}
	}
	err = w.Commit(ctx, job.desc.Size, job.desc.Digest, content.WithLabels(job.labels))
	if errdefs.IsFailedPrecondition(err) {
		return fmt.Errorf("%w: %w", bundle.ErrCorrupt, err)
	}
	return err
}

// label adds labels to a blob, and keeps its others.
func (c *Client) label(ctx context.Context, blob ocispec.Descriptor, labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	_, err := c.api.ContentStore().Update(ctx, content.Info{Digest: blob.Digest, Labels: labels}, labelPaths(labels)...)
	return err
}

func labelPaths(labels map[string]string) []string {
	var paths []string
	for key := range labels {
		paths = append(paths, "labels."+key)
	}
	return paths
}

// DiscardBlobs deletes damaged blobs, files included, so that they can be imported again.
func (c *Client) DiscardBlobs(ctx context.Context, blobs []ocispec.Descriptor) error {
	for _, blob := range blobs {
		if err := ignoreNotFound(c.api.ContentStore().Delete(ctx, blob.Digest)); err != nil {
			return fmt.Errorf("deleting the damaged blob %s: %w", blob.Digest, err)
		}
	}
	// Until the collector has run, the store would take the damaged file for a new import.
	l, err := c.Lease(ctx)
	if err != nil {
		return err
	}
	return l.Release(ctx, true)
}
