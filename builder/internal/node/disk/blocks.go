// Package disk works on raw disks: it finds, mounts, grows and checks their file systems, and says which
// blocks they use. A disk is a file, a block device, or a [Lazy] file that loads a snapshot as it is read.
package disk

// BlockSize is the unit in which an EBS snapshot is read and written.
const BlockSize = 512 << 10

// Extent is a stretch of a disk, in bytes.
type Extent struct {
	Offset, Length int64
}

// End is the offset of the first byte after the extent.
func (e Extent) End() int64 { return e.Offset + e.Length }

// AllBlocks returns the index of every block of a disk.
func AllBlocks(size int64) []int32 {
	blocks := make([]int32, (size+BlockSize-1)/BlockSize)
	for i := range blocks {
		blocks[i] = int32(i)
	}
	return blocks
}

// WithoutFree returns the blocks that do not lie wholly in free space. Both lists must be in ascending order.
//
// Only free blocks may be left out of a snapshot. A block of zeros must stay, because a block that was left out
// reads as random bytes from an encrypted volume: https://github.com/awslabs/coldsnap/issues/395
func WithoutFree(blocks []int32, free []Extent) []int32 {
	var used []int32
	for _, index := range blocks {
		block := Extent{Offset: int64(index) * BlockSize, Length: BlockSize}
		for len(free) > 0 && free[0].End() < block.End() {
			free = free[1:]
		}
		if len(free) == 0 || free[0].Offset > block.Offset {
			used = append(used, index)
		}
	}
	return used
}
