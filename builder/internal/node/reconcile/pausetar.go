//go:build linux

package reconcile

import (
	"bytes"
	"context"
	"fmt"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
)

// writePauseTar keeps an EKS node's archive the same image as the baked one, and reports whether it had to write.
// nodeadm imports the archive at boot for SOCI, and a stale one would move the name back.
func (in *install) writePauseTar(ctx context.Context) (bool, error) {
	if in.node.Flavor == node.Generic {
		return false, nil
	}
	pause := in.want.Pause()
	image := bundle.Image{Source: pause.Source, Target: pause.Target(), Names: pause.Names, Pause: true, Settings: image.DefaultSettings()}
	if in.adopting {
		if old, err := openPauseTar(ctx, in.Root, in.want.PauseName); err == nil {
			same := old.image.ID() == pause.ID()
			if err := old.Close(); same || err != nil {
				return false, err
			}
		}
		// The store may lack the index's other manifests, without which ctr cannot import it.
		image.Target, image.Names = pause.Manifest, []string{in.want.PauseName}
	}
	var archive bytes.Buffer
	err := bundle.Write(ctx, &archive, &bundle.Bundle{
		Description: bundle.Description{PauseName: in.want.PauseName, Platforms: []ocispec.Platform{hostPlatform()}, Images: []bundle.Image{image}},
		Blobs:       firstOf{in.kept, in.blobs},
	})
	if err != nil {
		return false, fmt.Errorf("writing %s: %w", node.PauseTar, err)
	}
	return in.Root.WriteFile(node.PauseTar, archive.Bytes(), 0o644)
}
