//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// testedReleases each open the stores of all the others. TestStoresMoveBetweenReleases holds that.
var testedReleases = []string{"1.7", "2.2", "2.4"}

// tools are the programs that a build runs.
type tools struct {
	containerd string
	mkfs       string
	fsck       string
	// wipefs is needed only for a device.
	wipefs string
}

// findTools names all that is missing at once.
func findTools(opts Options) (tools, error) {
	var missing []error
	find := func(program, remedy string) string {
		path, err := findProgram(program)
		if err != nil {
			missing = append(missing, fmt.Errorf("%w: %s", err, remedy))
		}
		return path
	}
	found := tools{
		mkfs: find("mkfs.xfs", "install the package xfsprogs"),
		fsck: find("xfs_repair", "install the package xfsprogs"),
	}
	if opts.Containerd == "" {
		found.containerd = find("containerd", "install the package containerd, or name the program with --containerd")
	} else {
		found.containerd = find(opts.Containerd, "--containerd takes the program from the package containerd")
	}
	if opts.Device == "" && opts.Size == 0 {
		find("xfs_growfs", "install the package xfsprogs")
	}
	if opts.Device != "" {
		found.wipefs = find("wipefs", "install the package util-linux")
	}
	missing = append(missing, disk.CheckLoops())
	return found, errors.Join(missing...)
}

// findProgram returns a path that holds in any folder, and with /run hidden.
func findProgram(name string) (string, error) {
	program := name
	if filepath.Base(name) == name {
		program = rootfs.Host.LookPath(name)
	}
	if program == "" {
		return "", fmt.Errorf("%s is not on PATH", name)
	}
	program, err := filepath.Abs(program)
	if err != nil {
		return "", err
	}
	if _, err := exec.LookPath(program); err != nil {
		return "", fmt.Errorf("%q is not a program", name)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(program))
	return filepath.Join(dir, filepath.Base(program)), err
}

func (t tools) containerdRelease(ctx context.Context) (config.Release, error) {
	version, err := rootfs.Host.Output(ctx, t.containerd, "--version")
	if err != nil {
		return config.Release{}, fmt.Errorf("running %s: %w", t.containerd, err)
	}
	return config.ParseRelease(version)
}

func isTested(release config.Release) bool {
	return slices.Contains(testedReleases, fmt.Sprintf("%d.%d", release.Major, release.Minor))
}
