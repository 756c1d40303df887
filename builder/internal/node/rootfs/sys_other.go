//go:build !linux

package rootfs

import (
	"io/fs"
	"os"
)

// Nodes are Linux. Elsewhere the package only has to build.

func copyAttributes(*os.File, string, fs.FileInfo) error { return nil }

func syncDir(string) error { return nil }
