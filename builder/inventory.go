package builder

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/inventory"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// InventoryOptions say what [Inventory] lists. The zero value is this node.
type InventoryOptions struct {
	// File is a bundle, a receipt, or a disk that [Volume] made. Only root can read the last.
	File string
	// Root is a node's tree that is mounted here, if there is no File.
	Root string
}

// Inventory lists the images of a bundle, a receipt or a node as CycloneDX 1.6 in JSON. The same images give the same bytes.
// Signers are those that the file records: [Inspect] checks a bundle's.
func Inventory(ctx context.Context, opts InventoryOptions) ([]byte, error) {
	if opts.File == "" {
		return nodeInventory(opts.Root)
	}
	c, err := readCatalog(ctx, opts.File)
	if err != nil {
		return nil, err
	}
	if c.kind == lockCatalog {
		return nil, fmt.Errorf("%q is a lock, which knows no platform and no signer: name a bundle or a receipt", opts.File)
	}
	return c.inventory()
}

func nodeInventory(dir string) ([]byte, error) {
	root, err := filepath.Abs(cmp.Or(dir, string(rootfs.Host)))
	if err != nil {
		return nil, err
	}
	r, err := receipt.Load(rootfs.Root(root))
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, failure.NotFound.Mark(fmt.Errorf("nothing is baked on this node, which has no %s: name a bundle or a receipt", receipt.File))
	}
	return catalogOfReceipt(receipt.File, r).inventory()
}

func (c *catalog) inventory() ([]byte, error) {
	var images []inventory.Image
	for _, held := range c.images {
		for _, variant := range held.variants {
			images = append(images, inventory.Image{
				Source:   held.source,
				Digest:   held.digest,
				Manifest: variant.Manifest.Digest,
				Config:   variant.Config.Digest,
				Platform: variant.platform,
				Names:    held.names,
				Pause:    held.pause,
				Groups:   []string{held.group},
				Signers:  held.signers,
			})
		}
	}
	if c.kind == receiptCatalog {
		return inventory.Encode(images, inventory.AtInstall)
	}
	return inventory.Encode(images, inventory.AtFetch)
}
