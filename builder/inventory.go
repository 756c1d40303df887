package builder

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/inventory"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// InventoryOptions say what [Inventory] lists. The zero value is this node.
type InventoryOptions struct {
	// File is a bundle, a receipt, or a disk that [Volume] made. Only root can read the last.
	File string
	// Root is a node's tree that is mounted here, if there is no File.
	Root string
}

// Inventory lists the images of a bundle, a receipt or a node as CycloneDX 1.6 in JSON. The same images give the same bytes.
// A node's inventory also has the images in its containerd that are not baked, if the caller may read that store.
// Signers are those that the file records: [Inspect] checks a bundle's.
func Inventory(ctx context.Context, opts InventoryOptions) ([]byte, error) {
	if opts.File == "" {
		return nodeInventory(ctx, opts.Root)
	}
	c, err := catalog.Open(ctx, opts.File, catalog.Options{ReadVolume: readVolumeReceipt})
	if err != nil {
		return nil, err
	}
	if c.Kind == catalog.Lock {
		return nil, fmt.Errorf("%q is a lock, which knows no platform and no signer: name a bundle or a receipt", opts.File)
	}
	return inventory.Encode(c)
}

func nodeInventory(ctx context.Context, dir string) ([]byte, error) {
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
	c := catalog.FromReceipt(receipt.File, r)
	listed, err := listStore(ctx, rootfs.Root(root), r)
	if c.Unlisted = err; err == nil {
		c.AddUnbaked(listed)
	}
	return inventory.Encode(c)
}

// readVolumeReceipt mounts a disk that [Volume] made, read-only, and returns its receipt.
func readVolumeReceipt(disk *os.File, partitioned bool) (*receipt.Receipt, error) {
	if partitioned {
		return readVolume(disk, LayoutBottlerocket)
	}
	return readVolume(disk, LayoutContainerd)
}
