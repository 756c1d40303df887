//go:build linux

package volume

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const loopControl = "/dev/loop-control"

// access is whether a disk may be written.
type access int

const (
	readWrite access = iota
	readOnly
)

// withLoop calls work with a loop device that shows a stretch of a disk. The kernel frees the device when
// its last user has gone, even if we are killed.
func withLoop(d *disk, part extent, mode access, work func(loop *os.File) error) error {
	loop, err := attach(d, part, mode)
	if err != nil {
		return err
	}
	return errors.Join(work(loop), loop.Close())
}

func attach(d *disk, part extent, mode access) (*os.File, error) {
	config := unix.LoopConfig{
		Fd:   uint32(d.file.Fd()),
		Size: uint32(d.sectorSize),
		Info: unix.LoopInfo64{
			Offset:    uint64(part.offset),
			Sizelimit: uint64(part.length),
			Flags:     unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO,
		},
	}
	if mode == readOnly {
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	// Another process may take the free device first.
	for tries := 100; ; tries-- {
		loop, err := configureFreeLoop(&config)
		if err == nil {
			return loop, nil
		}
		if !errors.Is(err, unix.EBUSY) || tries == 0 {
			return nil, fmt.Errorf("attaching a loop device, which needs Linux 5.8 and, in a container, privileges and the host's /dev: %w", err)
		}
	}
}

func configureFreeLoop(config *unix.LoopConfig) (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(loop.Fd()), config); err != nil {
		_ = loop.Close()
		return nil, err
	}
	return loop, nil
}
