package provisioner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// saveRecords writes what the settings ask to keep of the node's receipt.
func (b *bake) saveRecords(ctx context.Context, receipt []byte) error {
	if b.ReportFile != "" {
		if err := saveReport(b.ReportFile, receipt); err != nil {
			return fmt.Errorf("saving report_file: %w", err)
		}
		b.out.Sayf("Saved the receipt as %s", b.ReportFile)
	}
	if b.InventoryFile != "" {
		if err := saveInventory(ctx, b.InventoryFile, receipt); err != nil {
			return fmt.Errorf("saving inventory_file: %w", err)
		}
		b.out.Sayf("Saved the inventory as %s", b.InventoryFile)
	}
	return nil
}

func saveInventory(ctx context.Context, name string, receipt []byte) error {
	f, err := os.CreateTemp("", "prebake-receipt-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(receipt)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	inventory, err := builder.Inventory(ctx, builder.InventoryOptions{File: f.Name()})
	if err != nil {
		return err
	}
	return saveReport(name, inventory)
}

// saveReport replaces the file in one step, so that builds that share it cannot mix their reports.
func saveReport(name string, report []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	return outfile.Write(name, report)
}
