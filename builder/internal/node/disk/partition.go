//go:build linux

package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// Where the first sector of a disk keeps its four partitions.
const (
	mbrEntries      = 446
	mbrEntrySize    = 16
	mbrSignature    = 510
	mbrTypeForGPT   = 0xee
	mbrEntryType    = 4
	mbrEntryStart   = 8
	mbrEntrySectors = 12
)

// partition is a part of a disk. A disk with no table is one partition.
type partition struct {
	Extent
	name string
	// growTo makes the partition end near the end of a disk that has grown, and returns its new length.
	growTo func(diskSize int64) (int64, error)
}

func (d *Disk) partitions() ([]partition, error) {
	kind, err := d.kindAt(0)
	if err != nil {
		return nil, err
	}
	if kind != "" {
		whole := partition{Extent: Extent{Length: d.Size}, growTo: func(diskSize int64) (int64, error) { return diskSize, nil }}
		return []partition{whole}, nil
	}
	sector := make([]byte, 512)
	if _, err := d.File.ReadAt(sector, 0); err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint16(sector[mbrSignature:]) != 0xaa55 {
		return nil, errors.New("it has no partition table and no XFS or ext4 file system: if it is a qcow2, VMDK or VHD image, convert it with qemu-img convert -O raw")
	}
	var found []partition
	for at := mbrEntries; at < mbrSignature; at += mbrEntrySize {
		entry := sector[at : at+mbrEntrySize]
		if entry[mbrEntryType] == mbrTypeForGPT {
			return d.gptPartitions()
		}
		if entry[mbrEntryType] != 0 {
			found = append(found, d.mbrPartition(entry, int64(at)))
		}
	}
	return found, nil
}

func (d *Disk) mbrPartition(entry []byte, entryOffset int64) partition {
	sectorSize := int64(d.SectorSize)
	offset := int64(binary.LittleEndian.Uint32(entry[mbrEntryStart:])) * sectorSize
	return partition{
		Extent: Extent{Offset: offset, Length: int64(binary.LittleEndian.Uint32(entry[mbrEntrySectors:])) * sectorSize},
		growTo: func(diskSize int64) (int64, error) {
			sectors := (diskSize - offset) / sectorSize
			if sectors > math.MaxUint32 {
				return 0, errors.New("a partition in an MBR table cannot be larger than 2TiB")
			}
			_, err := d.File.WriteAt(binary.LittleEndian.AppendUint32(nil, uint32(sectors)), entryOffset+mbrEntrySectors)
			return sectors * sectorSize, err
		},
	}
}

func (d *Disk) gptPartitions() ([]partition, error) {
	table, err := gpt.Read(d.File, d.SectorSize, d.SectorSize)
	if err != nil {
		return nil, fmt.Errorf("reading the partition table: %w", err)
	}
	var found []partition
	for _, entry := range table.Partitions {
		if entry.Type == gpt.Unused {
			continue
		}
		found = append(found, partition{
			Extent: Extent{Offset: entry.GetStart(), Length: entry.GetSize()},
			name:   entry.Name,
			growTo: func(diskSize int64) (int64, error) {
				length := diskSize - mib - entry.GetStart() // the last MiB holds the table's copy
				entry.Size = uint64(length)
				entry.End = 0 // the library works it out
				table.Resize(uint64(diskSize))
				return length, table.Write(d.File, diskSize)
			},
		})
	}
	return found, nil
}

// Named returns the file system in the partition that has this name in the disk's GPT.
func (d *Disk) Named(name string) (FileSystem, error) {
	partitions, err := d.partitions()
	if err != nil {
		return FileSystem{}, err
	}
	for _, p := range partitions {
		if p.name == name {
			kind, err := d.kindAt(p.Offset)
			return FileSystem{Extent: p.Extent, Kind: kind}, err
		}
	}
	return FileSystem{}, fmt.Errorf("no partition is named %s", name)
}

// Grow enlarges an image file to size, and with it a file system and its partition, which must be the last on the disk.
func (d *Disk) Grow(ctx context.Context, fs FileSystem, size int64) (FileSystem, error) {
	partitions, err := d.partitions()
	if err != nil {
		return fs, err
	}
	var last partition
	for _, p := range partitions {
		if p.Offset >= last.Offset {
			last = p
		}
	}
	if last.Offset != fs.Offset {
		return fs, errors.New("the file system cannot grow, because another partition follows it: start from a disk that has more room")
	}
	if err := d.Resize(size); err != nil {
		return fs, err
	}
	fs.Length, err = last.growTo(size)
	if err != nil {
		return fs, fmt.Errorf("growing the partition: %w", err)
	}
	return fs, d.growFileSystem(ctx, fs)
}
