//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// device is a blank block device that we hold for ourselves, so that nobody mounts it meanwhile.
type device struct {
	disk.Disk
	name string
	// unfinished is set from the first write until the commit.
	unfinished bool
}

func openDevice(ctx context.Context, name string, layout Layout, wipefs string) (target, error) {
	d, err := claimDevice(name)
	if err != nil {
		return nil, fmt.Errorf("refusing the device %q: %w", name, err)
	}
	if err := d.checkBlank(ctx, layout, wipefs); err != nil {
		return nil, errors.Join(fmt.Errorf("refusing the device %q: %w", name, err), d.File.Close())
	}
	return d, nil
}

func claimDevice(name string) (*device, error) {
	path, err := filepath.Abs(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it does not exist: attach the volume, and see its name with lsblk")
	}
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Mode().Type() != fs.ModeDevice {
		return nil, errors.New("it is not a block device: to write a file, use --output")
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil, errors.New("it or a partition of it is mounted or in use: name a blank volume")
	}
	if err != nil {
		return nil, err
	}
	size, sizeErr := file.Seek(0, io.SeekEnd)
	sectorSize, sectorErr := unix.IoctlGetUint32(int(file.Fd()), unix.BLKSSZGET)
	if err := errors.Join(sizeErr, sectorErr); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &device{Disk: disk.Disk{File: file, Size: size, SectorSize: int(sectorSize)}, name: name}, nil
}

func (d *device) checkBlank(ctx context.Context, layout Layout, wipefs string) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(d.File.Fd()), &stat); err != nil {
		return err
	}
	sysfs := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	if layout == Bottlerocket && rootfs.Host.Exists(sysfs+"/partition") {
		return errors.New("it is a partition, and this layout has a partition table of its own: name the whole volume")
	}
	if readOnly, _ := os.ReadFile(sysfs + "/ro"); strings.TrimSpace(string(readOnly)) == "1" {
		return errors.New("it is read-only")
	}
	if err := awaitUnused(ctx, d.File.Name()); err != nil {
		return err
	}
	found, err := signatures(ctx, wipefs, d.File.Name())
	if err != nil {
		return err
	}
	if len(found) > 0 {
		return fmt.Errorf("it holds the signature of %s: name a blank volume or, if its data may go, erase it with wipefs --all",
			strings.Join(found, " and "))
	}
	return nil
}

// signatures lists the file systems, partition tables and volume managers that have left a mark on a device.
func signatures(ctx context.Context, wipefs, path string) ([]string, error) {
	out, err := rootfs.Host.Output(ctx, wipefs, "--no-act", "--parsable", path)
	if err != nil {
		return nil, fmt.Errorf("looking for signatures with wipefs: %w", err)
	}
	var kinds []string
	for line := range strings.Lines(out) { // offset,uuid,label,type
		if !strings.HasPrefix(line, "#") {
			kinds = append(kinds, strings.TrimSpace(line[strings.LastIndexByte(line, ',')+1:]))
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds), nil
}

// awaitUnused refuses a device that is in use without a claim on it. It allows for udev, which looks into each new one.
func awaitUnused(ctx context.Context, path string) error {
	for tries := 30; ; tries-- {
		user := userOf(path)
		if user == "" {
			return nil
		}
		if tries == 0 {
			return fmt.Errorf("it is in use by %s: name a blank volume", user)
		}
		if err := containerd.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// userOf names a loop device or another process that has a device open, or returns "".
func userOf(path string) string {
	loops, _ := filepath.Glob("/sys/block/*/loop/backing_file")
	for _, file := range loops {
		if backing, _ := os.ReadFile(file); strings.TrimSpace(string(backing)) == path {
			return "/dev/" + strings.Split(file, "/")[3]
		}
	}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range descriptors {
		pid := strings.Split(link, "/")[2]
		if opened, _ := os.Readlink(link); opened == path && pid != strconv.Itoa(os.Getpid()) {
			return "process " + pid
		}
	}
	return ""
}

func (d *device) checkRoom(store storeSize) error {
	if err := store.checkFits(d.Size); err != nil {
		return fmt.Errorf("refusing the device %q: %w", d.name, err)
	}
	return nil
}

func (d *device) prepare(store storeSize) (*disk.Disk, error) {
	if err := d.checkRoom(store); err != nil {
		return nil, err
	}
	d.unfinished = true
	return &d.Disk, nil
}

func (d *device) explain(err error) error {
	return err
}

func (d *device) commit() error {
	if err := d.File.Sync(); err != nil {
		return err
	}
	d.unfinished = false
	return nil
}

// discard erases our signatures, so that no node takes the disk for a volume, and another try may fill it.
func (d *device) discard() error {
	if !d.unfinished {
		return d.File.Close()
	}
	zeros := make([]byte, 2*mib)
	_, headErr := d.File.WriteAt(zeros, 0)
	_, tailErr := d.File.WriteAt(zeros, d.Size-2*mib)
	if err := errors.Join(headErr, tailErr, d.File.Sync(), d.File.Close()); err != nil {
		return fmt.Errorf("erasing the unfinished volume from %q: %w", d.name, err)
	}
	return nil
}
