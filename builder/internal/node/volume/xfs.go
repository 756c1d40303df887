//go:build linux

package volume

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// featureOptions give the features of Linux 5.15, whatever mkfs.xfs's defaults are. Each is refused by a release
// before its own. xfsprogs has a file for this, lts_5.15.conf, but that of 6.1 cannot be read.
var featureOptions = []struct {
	major, minor int
	args         []string
}{
	{4, 9, []string{"-m", "reflink=1,rmapbt=0"}},
	{5, 10, []string{"-m", "bigtime=1,inobtcount=1"}},
	{5, 19, []string{"-i", "nrext64=0"}},
	{6, 10, []string{"-i", "exchange=0", "-n", "parent=0"}},
}

// featureArgs returns the options for the release that printed this version.
func featureArgs(version string) ([]string, error) {
	var major, minor int
	if _, err := fmt.Sscanf(version, "mkfs.xfs version %d.%d", &major, &minor); err != nil {
		return nil, fmt.Errorf("mkfs.xfs gives its version as %.80q: install the package xfsprogs", version)
	}
	var args []string
	for _, option := range featureOptions {
		if slices.Compare([]int{major, minor}, []int{option.major, option.minor}) >= 0 {
			args = append(args, option.args...)
		}
	}
	return args, nil
}

// Where a superblock lists the features that a kernel must know, and those that Linux 5.15 does.
const (
	writeFeaturesOffset = 212
	mountFeaturesOffset = 216

	knownWriteFeatures = 0b1111 // finobt, rmapbt, reflink, inobtcount
	knownMountFeatures = 0b1111 // ftype, sparse inodes, meta_uuid, bigtime
)

// format makes an XFS file system that Bottlerocket's and Amazon Linux's kernels can mount.
func (t tools) format(ctx context.Context, loop *os.File, layout Layout, length int64) error {
	version, err := rootfs.Host.Output(ctx, t.mkfs, "-V")
	if err != nil {
		return fmt.Errorf("running mkfs.xfs: %w", err)
	}
	args, err := featureArgs(version)
	if err != nil {
		return err
	}
	// Sectors of 4096 bytes mount on any disk. With no cap on inodes, only bytes can run out.
	args = append(args, "-q", "-f", "-K", "-s", "size=4096", "-i", "maxpct=0")
	// XFS grows by adding allocation groups of the first one's size, and every mount reads each group. The default of
	// four groups would become 401 when a disk of 1 GiB grows to 100. xfs_repair needs a second group, which may be smaller.
	if length < 16*gib {
		args = append(args, "-d", fmt.Sprintf("agsize=%dm", length/mib*2/3))
	}
	if layout == Containerd {
		args = append(args, "-L", "containerd")
	}
	if _, err := rootfs.Host.Output(ctx, t.mkfs, append(args, loop.Name())...); err != nil {
		return fmt.Errorf("running mkfs.xfs: %w", err)
	}
	superblock := make([]byte, 512)
	if _, err := loop.ReadAt(superblock, 0); err != nil {
		return err
	}
	if hasNewFeatures(superblock) {
		return fmt.Errorf("%s turned on features that Linux 5.15 refuses: upgrade prebake, or use an older xfsprogs", version)
	}
	return nil
}

func hasNewFeatures(superblock []byte) bool {
	toWrite := binary.BigEndian.Uint32(superblock[writeFeaturesOffset:])
	toMount := binary.BigEndian.Uint32(superblock[mountFeaturesOffset:])
	return toWrite&^knownWriteFeatures != 0 || toMount&^knownMountFeatures != 0
}

// check has xfs_repair look at an unmounted file system, and change nothing.
func (t tools) check(ctx context.Context, loop *os.File) error {
	if _, err := rootfs.Host.Output(ctx, t.fsck, "-n", loop.Name()); err != nil {
		return fmt.Errorf("checking the file system with xfs_repair: %w", err)
	}
	return nil
}

// Usage is how full a file system is, as kubelet sees it.
type Usage struct {
	Used, Capacity int64
}

func usageOf(dir string) (Usage, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Usage{}, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(stat.Bsize)
	return Usage{Used: int64((stat.Blocks - stat.Bavail) * block), Capacity: int64(stat.Blocks * block)}, nil
}

func (u Usage) share() float64 {
	return float64(u.Used) / float64(u.Capacity)
}
