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

// IsErrno reports whether err was caused by errno. It also matches the errno's text, because errors from the daemon
// arrive as plain text.
func IsErrno(err error, errno unix.Errno) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
}

// MetForgottenFolder reports whether the snapshotter failed because a new snapshot's folder already existed. A power
// cut can leave such a folder, which the snapshotter's database does not know. The snapshotter removes the folder when
// it fails, so a second try works.
func MetForgottenFolder(err error) bool {
	return IsErrno(err, unix.EEXIST) || IsErrno(err, unix.ENOTEMPTY)
}

// IsDiskFull reports whether we or containerd ran out of space.
func IsDiskFull(err error) bool {
	return IsErrno(err, unix.ENOSPC) || IsErrno(err, unix.EDQUOT)
}

// IgnoreNotFound returns nil if err says that containerd does not have something, and err otherwise.
func IgnoreNotFound(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Explain adds the end of a private daemon's log to err, if that daemon has exited.
func (c *Conn) Explain(err error) error {
	if c.Private != nil && !process.Read(c.PID).Alive() {
		return fmt.Errorf("%w; containerd exited: %s", err, c.Private.LastWords())
	}
	return err
}
