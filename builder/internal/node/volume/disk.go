//go:build linux

package volume

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/outfile"
)

// disk is an image file or a block device, open for reading and writing.
type disk struct {
	file       *os.File
	size       int64
	sectorSize int
	// growable is set for an image file whose size is ours to choose.
	growable bool
}

// resize sets the length of an image file.
func (d *disk) resize(size int64) error {
	if err := unix.Ftruncate(int(d.file.Fd()), size); err != nil {
		return fmt.Errorf("making the output a file of %s: %w", sizeText(size), err)
	}
	d.size = size
	return nil
}

// target is where a volume goes. It holds either a whole volume or nothing of ours.
type target interface {
	// checkRoom refuses a store that would not fit.
	checkRoom(store storeSize) error
	// prepare returns a disk with room for the store, in place of any that it has returned before.
	prepare(store storeSize) (*disk, error)
	// explain returns the cause of err, which may be nil, where the target knows a better one.
	explain(err error) error
	commit() error
	// discard takes back what was written, unless it was committed.
	discard() error
}

func openTarget(ctx context.Context, opts Options, programs tools) (target, error) {
	if opts.Device != "" {
		return openDevice(ctx, opts.Device, opts.Layout, programs.wipefs)
	}
	return createImageFile(opts.Output, opts.Size, opts.Inputs)
}

// imageFile is a sparse file that takes its name when it is committed.
type imageFile struct {
	path string
	// size is the user's choice, or 0.
	size int64
	out  *outfile.File
	file *os.File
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
	return &imageFile{path: path, size: size, out: out, file: file}, nil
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
			f.path, sizeText(need), filepath.Dir(f.path), sizeText(free)))
	}
	return nil
}

func (f *imageFile) prepare(store storeSize) (*disk, error) {
	d := &disk{file: f.file, sectorSize: 512, growable: f.size == 0}
	if err := d.resize(0); err != nil {
		return nil, err
	}
	if err := f.checkRoom(store); err != nil {
		return nil, err
	}
	if err := d.resize(cmp.Or(roundUp(f.size, mib), store.disk())); err != nil {
		return nil, err
	}
	return d, nil
}

// free returns the bytes that are left on the disk under the file.
func (f *imageFile) free() (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(f.file.Fd()), &stat); err != nil {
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
	return f.out.Commit()
}

func (f *imageFile) discard() error {
	f.out.Discard()
	return f.file.Close()
}
