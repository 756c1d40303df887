//go:build !linux

package rootfs

import (
	"io/fs"
	"os"
	"os/exec"
)

// Nodes are Linux. Elsewhere the package only has to build.

func copyAttributes(*os.File, string, fs.FileInfo) error { return nil }

// Sync does nothing here.
func Sync(string) error { return nil }

func chroot(*exec.Cmd, string) {}
