//go:build linux

package volume

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// target is where a volume goes. It holds either a whole volume or nothing of ours.
type target interface {
	// checkRoom refuses a store that would not fit.
	checkRoom(store storeSize) error
	// prepare returns a disk with room for the store, in place of any that it has returned before.
	prepare(store storeSize) (*disk.Disk, error)
	// explain returns the cause of err, which may be nil, where the target knows a better one.
	explain(err error) error
	commit() error
	// discard takes back what was written, unless it was committed.
	discard() error
}

func openTarget(ctx context.Context, opts Options, programs tools) (target, error) {
	if opts.Disk != nil {
		return &imageFile{path: opts.Disk.File.Name(), size: opts.Size, leastSize: opts.LeastSize, disk: opts.Disk}, nil
	}
	if opts.Device != "" {
		return openDevice(ctx, opts.Device, opts.Layout, programs.wipefs)
	}
	return createImageFile(opts.Output, opts.Size, opts.Inputs)
}

// imageFile is a sparse file that takes its name when it is committed.
type imageFile struct {
	path string
	// size is the user's choice, or 0. leastSize is the smallest size that we choose.
	size, leastSize int64
	disk            *disk.Disk
	// out is nil for a disk that belongs to the caller.
	out *outfile.File
}

func createImageFile(path string, size int64, inputs []string) (target, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is not a regular file: name one, or fill a blank device with --device", path)
	}
	out, err := outfile.CreatePrivate(path, inputs...)
	if err != nil {
		return nil, err
	}
	file, err := out.Reopen()
	if err != nil {
		out.Discard()
		return nil, err
	}
	return &imageFile{path: path, size: size, out: out, disk: &disk.Disk{File: file, SectorSize: 512}}, nil
}

func (f *imageFile) checkRoom(store storeSize) error {
	if f.size != 0 {
		if err := store.checkFits(f.size); err != nil {
			return err
		}
	}
	free, err := f.free()
	if err != nil {
		return err
	}
	if need := int64(store) + logBytes; free < need {
		return failure.DiskFull.Mark(fmt.Errorf("%q will take %s, and %s has %s free: free some space, or write it elsewhere",
			f.path, bytesize.FormatDisk(need), filepath.Dir(f.path), bytesize.FormatDisk(free)))
	}
	return nil
}

func (f *imageFile) prepare(store storeSize) (*disk.Disk, error) {
	d := f.disk
	if err := d.Resize(0); err != nil {
		return nil, err
	}
	if err := f.checkRoom(store); err != nil {
		return nil, err
	}
	if err := d.Resize(cmp.Or(roundUp(f.size, mib), max(f.leastSize, store.disk()))); err != nil {
		return nil, err
	}
	return d, nil
}

// free returns the bytes that are left on the disk under the file.
func (f *imageFile) free() (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(f.disk.File.Fd()), &stat); err != nil {
		return 0, fmt.Errorf("measuring the disk of %q: %w", f.path, err)
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil //nolint:unconvert // Bsize is narrower on some architectures
}

// explain sees a full disk under the file, which the file system inside reports as a failing one.
func (f *imageFile) explain(err error) error {
	if free, statErr := f.free(); err == nil || statErr != nil || free > 32*mib {
		return err
	}
	return failure.DiskFull.Mark(fmt.Errorf("the disk that holds %q is full: free some space, or write it elsewhere: %w", f.path, err))
}

func (f *imageFile) commit() error {
	if f.out == nil {
		return nil
	}
	return f.out.Commit()
}

func (f *imageFile) discard() error {
	if f.out == nil {
		return nil
	}
	f.out.Discard()
	return f.disk.File.Close()
}
