package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/fetch/registry"
)

// gatherMetadata reads the indexes, manifests and configs of an image that the bundle will carry, many in parallel. The documents
// of the wanted platforms were read earlier, so a document that is missing here belongs to another platform.
func (s *session) gatherMetadata(ctx context.Context, source *ResolvedSource, image bundle.Image) ([]ocispec.Descriptor, error) {
	var held []ocispec.Descriptor
	absent := 0
	seen := map[digest.Digest]bool{image.Target.Digest: true}
	level := []ocispec.Descriptor{image.Target}
	// These bounds only end the loop. bundle.Metadata later refuses an image that exceeds them.
	for depth := 0; depth <= bundle.MaxIndexDepth+1 && len(seen) <= 2*bundle.MaxManifests; depth++ {
		documents, err := s.readLevel(ctx, source.origin.blobs(), level)
		if err != nil {
			return nil, err
		}
		level = nil
		for _, doc := range documents {
			switch {
			case hasWrongSize(doc.err):
				s.Logger.Warn(fmt.Sprintf("%s lists %s, of another platform, with a wrong size, so that is left out: %s", source, doc.Digest, ctrAdvice))
				continue
			case doc.err != nil:
				absent++
				continue
			}
			held = append(held, doc.Descriptor)
			for _, child := range doc.children {
				// A local file costs nothing to read, and its manifests of other platforms help `push` to keep the index's digest.
				wanted := source.Local() || ctrReads(child, image.Platforms)
				if wanted && !seen[child.Digest] {
					seen[child.Digest] = true
					level = append(level, child)
				}
			}
		}
	}
	if absent > 0 && !source.Local() {
		s.Logger.Warn(fmt.Sprintf("the registry lacks %d manifests or configs of other platforms of %s: %s", absent, source, ctrAdvice))
	}
	return held, nil
}

const ctrAdvice = "prebake installs the bundle, but `ctr images import --local` may need --platform"

// ctrReads reports whether `ctr images import` reads an index entry on one of the wanted platforms. ctr reads every entry that it
// considers compatible, such as 386 on amd64. No other entry is fetched, because Docker Hub counts each manifest as a pull:
// https://docs.docker.com/docker-hub/usage/pulls/
func ctrReads(entry ocispec.Descriptor, wanted []ocispec.Platform) bool {
	return entry.Platform == nil || slices.ContainsFunc(wanted, func(p ocispec.Platform) bool {
		return platforms.Only(p).Match(*entry.Platform)
	})
}

func hasWrongSize(err error) bool {
	return errors.Is(err, bundle.ErrWrongSize) || errors.Is(err, bundle.ErrTooLarge)
}

// document is an index, a manifest or a config that was requested.
type document struct {
	ocispec.Descriptor
	children []ocispec.Descriptor
	// err is set if the document is not available.
	err error
}

// readLevel reads the documents in parallel. A document that the source lacks is not an error. A temporary failure is an error,
// because the bundle's bytes must not depend on luck.
func (s *session) readLevel(ctx context.Context, blobs bundle.Blobs, level []ocispec.Descriptor) ([]document, error) {
	documents := make([]document, len(level))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.client.Connections())
	for i, desc := range level {
		group.Go(func() error {
			children, err := bundle.Children(ctx, blobs, desc)
			documents[i] = document{Descriptor: desc, children: children, err: err}
			if errors.Is(err, fs.ErrNotExist) || hasWrongSize(err) || registry.Withheld(err) {
				return nil
			}
			return err
		})
	}
	return documents, group.Wait()
}
