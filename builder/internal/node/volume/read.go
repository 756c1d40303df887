//go:build linux

package volume

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

// maxReceipt bounds what is read from a disk that may not be ours.
const maxReceipt = 128 << 20

// ReadReceipt returns what [Build] put on an image file or a device. It mounts that read-only.
func ReadReceipt(file *os.File, layout Layout) (*receipt.Receipt, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, fmt.Errorf("a volume cannot be read from a pipe: %w", err)
	}
	return ReceiptOf(&disk.Disk{File: file, Size: size, SectorSize: sectorSizeOf(file)}, layout)
}

// ReceiptOf is [ReadReceipt] for an open disk.
func ReceiptOf(d *disk.Disk, layout Layout) (*receipt.Receipt, error) {
	part, err := findFileSystem(d, layout)
	if err != nil {
		return nil, err
	}
	var text []byte
	err = d.WithLoop(part.Extent, disk.ReadOnly, func(loop *os.File) error {
		return disk.WithMounted(loop, disk.XFS, disk.ReadOnly, func(disk.Namespace) (err error) {
			text, err = readReceiptFile(filepath.Join(layout.storeIn("/"), receiptName))
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return receipt.Parse(receiptName, text)
}

// sectorSizeOf returns the sector size that a disk's partition table was written for, which an image file does not record.
// The table's header is in the second sector. A disk with no table can be read with the smallest size.
func sectorSizeOf(file *os.File) int {
	const smallest, largest, signature = 512, 64 << 10, "EFI PART"
	for size := smallest; size <= largest; size *= 2 {
		found := make([]byte, len(signature))
		if _, err := file.ReadAt(found, int64(size)); err == nil && string(found) == signature {
			return size
		}
	}
	return smallest
}

func readReceiptFile(name string) ([]byte, error) {
	mounted := rootfs.Root(disk.MountPoint)
	info, err := mounted.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("it has no %s, so prebake volume did not make it", name)
	}
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxReceipt {
		return nil, fmt.Errorf("its %s is no file of at most %s", name, bytesize.FormatDisk(maxReceipt))
	}
	return mounted.ReadFile(name)
}
