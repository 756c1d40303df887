package builder

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/cloud"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

var errDiskNeedsRoot = errors.New("only root can mount a disk: run this as root, as with sudo")

// installOnDisk bakes a copy of an image file, which takes the file's place once it is proved.
func installOnDisk(ctx context.Context, images *supply, opts InstallOptions) (InstallResult, error) {
	if err := opts.Validate(); err != nil {
		return InstallResult{}, err
	}
	if os.Geteuid() != 0 {
		return InstallResult{}, errDiskNeedsRoot
	}
	if err := errors.Join(disk.CheckLoops(), images.narrowTo(runtime.GOARCH)); err != nil {
		return InstallResult{}, err
	}
	if err := images.prepare(opts.terms(), filepath.Dir(opts.Disk), opts.Reporting); err != nil {
		return InstallResult{}, err
	}
	defer images.close()
	working, err := disk.OpenCopy(ctx, opts.Disk, images.inputs())
	if err != nil {
		return InstallResult{}, fmt.Errorf("opening the disk %q: %w", opts.Disk, err)
	}
	defer working.Close()
	var result InstallResult
	if _, err := rootBake(images, opts, 0, &result)(ctx, working.Disk); err != nil {
		return InstallResult{}, fmt.Errorf("baking the disk %q: %w", opts.Disk, err)
	}
	if err := context.Cause(ctx); err != nil || opts.DryRun || !result.Changed {
		return result, err
	}
	return result, working.Commit()
}

// rootBake returns a bake of a disk's root, which puts what it has done into result. size is as for [disk.Disk.ChangeRoot].
func rootBake(images *supply, opts InstallOptions, size int64, result *InstallResult) cloud.Bake {
	return func(ctx context.Context, d *disk.Disk) (disk.FileSystem, error) {
		target, err := newTarget(opts.Node, opts.Reporting)
		if err != nil {
			return disk.FileSystem{}, err
		}
		return d.ChangeRoot(ctx, size, opts.logger(), func(tree rootfs.Root) (err error) {
			target.Root = tree
			*result, err = installOn(ctx, target, opts, images.open)
			return err
		})
	}
}
