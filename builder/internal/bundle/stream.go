package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Stream is a bundle that may still be arriving. A layer's reader waits for its bytes, and fails if they never come.
type Stream struct {
	Bundle
	name string
	tar  *Tar
	// arrival is nil if the whole stream has already arrived and been checked.
	arrival *arrival
}

// OpenStream is like [OpenReader], but returns as soon as the metadata has arrived. Nothing that
// lasts may be made from the bundle until [Stream.Wait] has returned nil.
//
// With opts.SHA256 it waits for all of r, so that no layer is unpacked from a stream that was not asked for.
func OpenStream(ctx context.Context, name string, r io.Reader, opts OpenOptions) (*Stream, error) {
	if opts.SHA256 != "" {
		f, err := OpenReader(ctx, name, r, opts)
		if err != nil {
			return nil, err
		}
		return &Stream{Bundle: f.Bundle, name: name, tar: f.tar}, nil
	}

	t, err := newSpool(opts.SpoolDir)
	if err != nil {
		return nil, fmt.Errorf("opening %q: %w", name, err)
	}
	s := &Stream{name: name, tar: t, arrival: startArrival(ctx, t, r)}
	s.Bundle, err = describeArrival(ctx, s.arrival)
	if err != nil {
		// Prefer the error from checking the whole file, because its message is clearer.
		if whole := s.Wait(ctx); whole != nil {
			return nil, errors.Join(whole, s.Close())
		}
		return nil, errors.Join(fmt.Errorf("reading %q: %w", name, err), s.Close())
	}
	return s, nil
}

// Wait returns when the stream has ended. It returns an error unless the stream was a whole bundle that [Open] would accept.
func (s *Stream) Wait(ctx context.Context) error {
	if s.arrival == nil {
		return nil
	}
	if err := s.checkWhole(ctx); err != nil {
		return fmt.Errorf("reading %q: %w", s.name, err)
	}
	return nil
}

func (s *Stream) checkWhole(ctx context.Context) error {
	if err := s.arrival.wait(ctx); err != nil {
		return err
	}
	index, err := readIndexFile(s.tar)
	if err != nil {
		return err
	}
	_, err = describeBundle(ctx, s.tar, index)
	return err
}

// Close closes the spool file. The bundle's blobs must not be used afterwards. A read of the stream that is in progress is not
// interrupted.
func (s *Stream) Close() error { return s.tar.Close() }

func describeArrival(ctx context.Context, a *arrival) (Bundle, error) {
	index, err := ReadLayout(arrivingFiles{ctx: ctx, arrival: a})
	if err != nil {
		return Bundle{}, err
	}
	description, err := Describe(index)
	if err != nil {
		return Bundle{}, err
	}
	b := Bundle{Description: description, Blobs: a}
	_, layers, err := b.Contents(ctx)
	if err != nil {
		return Bundle{}, err
	}
	blobs := arrivingBlobs{arrival: a, carried: map[digest.Digest]bool{}}
	for _, layer := range layers {
		blobs.carried[layer.Digest] = !description.LeavesOut(layer.Digest)
	}
	b.Blobs = blobs
	return b, nil
}

// arrivingFiles adapts an arrival to [Files].
type arrivingFiles struct {
	*arrival
	ctx context.Context
}

func (f arrivingFiles) OpenFile(name string) (io.ReadCloser, error) { return f.openMember(f.ctx, name) }

// arrivingBlobs serves the blobs of a stream. The description says which layers will arrive, so opening a layer never waits.
type arrivingBlobs struct {
	arrival *arrival
	// carried has an entry for every layer.
	carried map[digest.Digest]bool
}

func (b arrivingBlobs) Open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	carried, isLayer := b.carried[blob.Digest]
	switch {
	case !isLayer:
		return b.arrival.Open(ctx, blob)
	case !carried:
		return nil, fmt.Errorf("the delta leaves out the layer %s: %w", blob.Digest, fs.ErrNotExist)
	}
	return io.NopCloser(&comingLayer{ctx: ctx, arrival: b.arrival, layer: blob}), nil
}

// comingLayer is a layer that may not have arrived yet. Its first read waits for the layer's member.
type comingLayer struct {
	ctx     context.Context
	arrival *arrival
	layer   ocispec.Descriptor
	content io.Reader
}

func (l *comingLayer) Read(p []byte) (int, error) {
	if l.content == nil {
		content, err := l.arrival.Open(l.ctx, l.layer)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, fmt.Errorf("the stream lacks the layer %s, so %w", l.layer.Digest, errTruncated)
		}
		if err != nil {
			return 0, err
		}
		l.content = content
	}
	return l.content.Read(p)
}
