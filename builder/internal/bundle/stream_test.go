package bundle

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// twoLargeLayers returns the sample with an image whose layers outgrow every buffer. They come last in its file.
func twoLargeLayers() (b *Bundle, first, second ocispec.Descriptor) {
	b = sample()
	m := b.Blobs.(memory)
	noise := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	first = m.add(ocispec.MediaTypeImageLayer, noise[:2<<20])
	second = m.add(ocispec.MediaTypeImageLayer, noise[2<<20:])
	config := ocispec.Image{Platform: b.Platforms[0], RootFS: ocispec.RootFS{Type: "layers", DiffIDs: []digest.Digest{first.Digest, second.Digest}}}
	manifest := ocispec.Manifest{Config: m.add(ocispec.MediaTypeImageConfig, toJSON(config)), Layers: []ocispec.Descriptor{first, second}}
	manifest.SchemaVersion = 2
	b.Images[1].Target = m.add(ocispec.MediaTypeImageManifest, toJSON(manifest))
	return b, first, second
}

func readLayer(ctx context.Context, blobs Blobs, layer ocispec.Descriptor) error {
	r, err := OpenVerified(ctx, blobs, layer)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(io.Discard, r)
	return err
}

// stallNearTheEnd opens a stream of all but the last megabyte of b. Then rest follows, as the test writes it.
func stallNearTheEnd(t *testing.T, b *Bundle) (s *Stream, rest []byte, w *io.PipeWriter) {
	data := written(t, b)
	at := len(data) - 1<<20
	r, w := io.Pipe()
	t.Cleanup(func() { w.Close() })
	s, err := OpenStream(t.Context(), "stdin", io.MultiReader(bytes.NewReader(data[:at]), r), OpenOptions{SpoolDir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s, data[at:], w
}

// In a bubble, a call that waits for what never comes fails the test at once.
func TestALayerIsReadBeforeTheStreamEnds(t *testing.T) {
	for how, want := range map[string]error{"whole": nil, "cut": failure.DamagedBundle, "cancelled": context.Canceled} {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, first, second := twoLargeLayers()
				s, rest, w := stallNearTheEnd(t, b)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				must(t, readLayer(ctx, s.Blobs, first))
				must(t, Probe(ctx, s.Blobs, second))

				results := make(chan error, 2)
				go func() { results <- readLayer(ctx, s.Blobs, second) }()
				go func() { results <- s.Wait(ctx) }()
				synctest.Wait()
				if len(results) > 0 {
					t.Fatalf("before the end, got %v", <-results)
				}
				switch how {
				case "whole":
					_, err := w.Write(rest)
					must(t, errors.Join(err, w.Close()))
				case "cut":
					must(t, w.Close())
				case "cancelled":
					cancel()
				}
				for range 2 {
					if err := <-results; !errors.Is(err, want) {
						t.Errorf("got %v, want %v", err, want)
					}
				}
			})
		})
	}
}

func TestALeftOutLayerIsNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, first, _ := twoLargeLayers()
		b.Delta = NewDelta(sampleDelta().Delta.Base, []digest.Digest{first.Digest})
		s, _, _ := stallNearTheEnd(t, b)
		if err := Probe(t.Context(), s.Blobs, first); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAStreamIsJudgedAsAFileIs(t *testing.T) {
	judge := func(data []byte, opts OpenOptions) ([]byte, error) {
		s, err := OpenStream(t.Context(), "stdin", bytes.NewReader(data), opts)
		if err != nil {
			return nil, err
		}
		defer s.Close()
		if err := s.Wait(t.Context()); err != nil {
			return nil, err
		}
		return written(t, &s.Bundle), nil
	}
	plain := written(t, sample())
	for _, data := range [][]byte{plain, zstdOf(t, plain)} {
		for _, opts := range []OpenOptions{{}, {SHA256: digest.FromBytes(data).Encoded()}} {
			if got, err := judge(data, opts); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("with %+v the bundle changed: %v", opts, err)
			}
		}
		for size := range len(data) {
			if size%512 > 1 && size%61 != 0 {
				continue
			}
			if _, err := judge(data[:size], OpenOptions{}); !errors.Is(err, failure.DamagedBundle) {
				t.Errorf("cut at %d: %v", size, err)
			}
		}
	}
	_, err := judge(plain, OpenOptions{SHA256: strings.Repeat("0", 64)})
	wantError(t, err, "checksum is")
	_, err = judge(bytes.ReplaceAll(plain, []byte("prebake.bundle"), []byte("another.bundle")), OpenOptions{})
	wantError(t, err, "oci-archive:FILE")
	entries := untar(t, plain)
	_, err = judge(retar(t, entries[:len(entries)-1]), OpenOptions{})
	wantError(t, err, "is missing")
}
