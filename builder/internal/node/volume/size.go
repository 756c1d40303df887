//go:build linux

package volume

import (
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

const (
	mib = 1 << 20
	gib = 1 << 30

	// kubeletLimit is the share of the disk from which kubelet, by default, collects images and evicts pods.
	kubeletLimit = 0.85
	// roomyShare is what kubelet collects down to, and what a size that we choose keeps under.
	roomyShare = 0.80

	// XFS keeps its log out of the size that it reports, and counts its reserves as used.
	logBytes     = 66 * mib // with the partition tables
	reserveBytes = 48 * mib
	reserveShare = 0.01
	// smallestDisk is a little over what mkfs.xfs accepts.
	smallestDisk = 320 * mib
)

// storeSize is the bytes that a store of some images takes in a file system.
type storeSize int64

// store returns what a file system holds, without the reserves that [storeSize.diskAt] allows for.
func (u Usage) store() storeSize {
	return storeSize(u.Used - reserveBytes - int64(reserveShare*float64(u.Capacity)))
}

// diskAt returns the size of a disk of which the store takes this share.
func (s storeSize) diskAt(share float64) int64 {
	fileSystem := float64(s+reserveBytes) / (share - reserveShare)
	return max(int64(fileSystem)+logBytes, smallestDisk)
}

// disk returns the size that a disk for the store has, unless the user names one.
func (s storeSize) disk() int64 {
	return roundUp(s.diskAt(roomyShare), gib)
}

// checkFits refuses a disk on which kubelet would be under pressure from the start.
func (s storeSize) checkFits(diskSize int64) error {
	if diskSize >= s.diskAt(kubeletLimit) {
		return nil
	}
	return failure.DiskFull.Mark(fmt.Errorf(
		"a disk of %s is too small to hold %s of images and a file system, and stay under kubelet's limit of %.0f%%: make it %dGiB",
		bytesize.FormatDisk(diskSize), bytesize.FormatDisk(int64(s)), 100*kubeletLimit, s.disk()/gib))
}

func roundUp(n, unit int64) int64 {
	return (n + unit - 1) / unit * unit
}
