//go:build linux

package containerd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/process"
)

// IsErrno goes by the kernel's words too, as an error that containerd met arrives without its number.
func IsErrno(err error, errno unix.Errno) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
}

// MetForgottenFolder reports whether the snapshotter failed on a folder that its database does not know, as a power cut
// can leave one. It has then removed the folder, so a second try works.
func MetForgottenFolder(err error) bool {
	return IsErrno(err, unix.EEXIST) || IsErrno(err, unix.ENOTEMPTY)
}

// IsDiskFull reports whether we or containerd ran out of space.
func IsDiskFull(err error) bool {
	return IsErrno(err, unix.ENOSPC) || IsErrno(err, unix.EDQUOT)
}

func IgnoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Explain adds a private daemon's last words to an error that its death caused.
func (c *Conn) Explain(err error) error {
	if c.Private != nil && !process.Read(c.PID).Alive() {
		return fmt.Errorf("%w; containerd exited: %s", err, c.Private.LastWords())
	}
	return err
}
