//go:build linux

package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/outfile"
)

// Copy is a working copy of an image file, which takes the file's place only when it is committed.
type Copy struct {
	*Disk
	original *os.File
	out      *outfile.File
}

// OpenCopy copies an image file within its folder. The copy has the same holes, and shares the file's
// blocks where the file system can do that. inputs are files that the image must not be. The caller must close the copy.
func OpenCopy(ctx context.Context, path string, inputs []string) (_ *Copy, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, failure.NotFound.Mark(err)
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file: for a device, mount its root and use --root")
	}
	c := new(Copy)
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.original, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return nil, err
	}
	if err := claim(c.original, info); err != nil {
		return nil, err
	}
	if c.out, err = outfile.CreatePrivate(path, inputs...); err != nil {
		return nil, err
	}
	file, err := c.out.Reopen()
	if err != nil {
		return nil, err
	}
	c.Disk = &Disk{File: file, SectorSize: 512}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		_ = file.Chown(int(owner.Uid), int(owner.Gid)) // some file systems have no owners
	}
	if err := errors.Join(c.Resize(info.Size()), copyData(ctx, file, c.original)); err != nil {
		return nil, failure.MarkFullDisk(fmt.Errorf("making a working copy beside it: %w", err))
	}
	return c, nil
}

// claim refuses an image that something else may be writing, and keeps other bakes away from it until it is closed.
func claim(file *os.File, info os.FileInfo) error {
	// QEMU holds locks of this kind on the images that it has open.
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); errors.Is(err, unix.EAGAIN) {
		return errors.New("it is in use by a virtual machine or by another prebake: stop that first")
	}
	loops, _ := filepath.Glob("/sys/block/*/loop/backing_file") // the pattern is good
	for _, loop := range loops {
		name, _ := os.ReadFile(loop) // the device may have gone since
		if backing, err := os.Stat(strings.TrimSpace(string(name))); err == nil && os.SameFile(backing, info) {
			return fmt.Errorf("it is in use by /dev/%s: unmount and detach that first", strings.Split(loop, "/")[3])
		}
	}
	return nil
}

// copyData copies all but the holes of a file, in steps between which it can be interrupted.
func copyData(ctx context.Context, to, from *os.File) error {
	const step = 256 * mib
	for offset := int64(0); ctx.Err() == nil; {
		start, err := from.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		hole, holeErr := from.Seek(start, unix.SEEK_HOLE)
		_, fromErr := from.Seek(start, io.SeekStart)
		_, toErr := to.Seek(start, io.SeekStart)
		if err := errors.Join(err, holeErr, fromErr, toErr); err != nil {
			return err
		}
		offset = min(hole, start+step)
		if _, err := io.CopyN(to, from, offset-start); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// Commit puts the copy in the place of the file.
func (c *Copy) Commit() error {
	return c.out.Commit()
}

// Close deletes the copy, unless it was committed.
func (c *Copy) Close() {
	if c.Disk != nil {
		_ = c.File.Close()
	}
	if c.out != nil {
		c.out.Discard()
	}
	_ = c.original.Close()
}
