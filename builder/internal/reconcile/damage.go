//go:build linux

package reconcile

import (
	"context"
	"fmt"
	"path"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/store"
)

// findDamage reads an image's blobs and unpacked files, which a power cut can leave empty while all
// metadata looks well. Only the pause image is small enough for this. With no client, only blobs are read.
func (d *difference) findDamage(ctx context.Context, c *store.Client, have *store.State, good bundle.Blobs) error {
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
	if chain := store.ChainIDs(resolved); c == nil || len(chain) == 0 || !have.Snapshots[chain[len(chain)-1]] {
		return nil
	}
	files, err := store.ListFiles(ctx, good, resolved)
	if err != nil { // the layers are gone, so all that we know is that the program cannot be empty
		files = nil
		if r, err := bundle.Resolve(ctx, have.Blobs, d.image.Target(), hostPlatform()); err == nil && len(r.Entrypoint) > 0 && path.IsAbs(r.Entrypoint[0]) {
			files = []store.File{{Path: r.Entrypoint[0]}}
		}
	}
	d.damagedFiles, err = c.DamagedFiles(ctx, have.Snapshotter, resolved, files)
	if err != nil {
		return fmt.Errorf("reading the files of %s: %w", d.image.Source, err)
	}
	return nil
}

// discardDamage removes what findDamage found, so that staging makes it anew.
func (d *difference) discardDamage(ctx context.Context, c *store.Client, snapshotter string) error {
	if len(d.damagedFiles) > 0 {
		chain := store.ChainIDs(d.image.Resolved())
		lowest := len(chain)
		for _, f := range d.damagedFiles {
			lowest = min(lowest, f.Layer)
		}
		if err := c.DiscardSnapshots(ctx, snapshotter, chain[lowest:]); err != nil {
			return fmt.Errorf("%s is damaged, and %w", listed(d.damage()), err)
		}
	}
	if len(d.damagedBlobs) > 0 {
		return c.DiscardBlobs(ctx, d.damagedBlobs)
	}
	return nil
}
