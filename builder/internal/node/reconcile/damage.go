//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

// findDamage reads an image's blobs and unpacked files, which a power cut can leave empty while all
// metadata looks well. Only the pause image is small enough for this. With no client, only blobs are read.
func (d *difference) findDamage(ctx context.Context, c *containerd.Client, have *containerd.State, good bundle.Blobs) error {
	if len(d.moved) == len(d.image.Names) {
		return nil
	}
	for _, blob := range d.image.Blobs() {
		if !have.Has(blob) {
			continue
		}
		if err := receipt.CheckBlob(ctx, have.Blobs, blob); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			d.damagedBlobs = append(d.damagedBlobs, blob)
		}
	}
	resolved := d.image.Resolved()
	if chain := containerd.ChainIDs(resolved); c == nil || len(chain) == 0 || !have.Snapshots[chain[len(chain)-1]] {
		return nil
	}
	files, err := containerd.ListFiles(ctx, good, resolved)
	if err != nil { // the layers are gone, so all that we know is that the program cannot be empty
		files = nil
		if r, err := bundle.Resolve(ctx, have.Blobs, d.image.Target(), hostPlatform()); err == nil && len(r.Entrypoint) > 0 && path.IsAbs(r.Entrypoint[0]) {
			files = []containerd.File{{Path: r.Entrypoint[0]}}
		}
	}
	d.damagedFiles, err = c.DamagedFiles(ctx, have.Snapshotter, resolved, files)
	if err != nil {
		return fmt.Errorf("reading the files of %s: %w", d.image.Source, err)
	}
	return nil
}

// discardDamage removes what findDamage found, so that staging makes it anew. If a damaged layer is in use,
// as a base that other images share may be, those above it still go, and left says what stays damaged.
func (d *difference) discardDamage(ctx context.Context, c *containerd.Client, snapshotter string) (left, err error) {
	chain := containerd.ChainIDs(d.image.Resolved())
	var stuck []string
	for layer := range chain {
		var paths []string
		for _, f := range d.damagedFiles {
			if f.Layer == layer {
				paths = append(paths, f.Path)
			}
		}
		if len(paths) == 0 {
			continue
		}
		err := c.DiscardSnapshots(ctx, snapshotter, chain[layer:])
		if err == nil {
			break
		} else if !errors.Is(err, containerd.ErrInUse) {
			return nil, err
		}
		stuck = append(stuck, paths...)
		left = fmt.Errorf("%s is damaged, and %w", listed(stuck), err)
	}
	if len(d.damagedBlobs) > 0 {
		return left, c.DiscardBlobs(ctx, d.damagedBlobs)
	}
	return left, nil
}

// hashBudget bounds how much of the kept copy is read to look for damage. Beyond it, only sizes are checked.
const hashBudget = 64 << 20

// checkKept calls bad for each kept blob of images that is missing or damaged. Pass pause first.
func checkKept(ctx context.Context, kept receipt.Kept, images []receipt.Image, bad func(receipt.Image, ocispec.Descriptor, error)) {
	budget, checked := int64(hashBudget), map[digest.Digest]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if checked[blob.Digest] {
				continue
			}
			checked[blob.Digest] = true
			deep := blob.Size <= budget
			if deep {
				budget -= blob.Size
			}
			if err := kept.Check(ctx, blob, deep); err != nil && ctx.Err() == nil {
				bad(image, blob, err)
			}
		}
	}
}
