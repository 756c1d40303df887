//go:build linux

package containerd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"
)

const viewPrefix = "prebake-view-"

// errFolderLost means that the snapshotter lists a snapshot, and finds no folder for it.
var errFolderLost = errors.New("the snapshot's folder is gone")

// location says where the files of a chain of snapshots are.
type location struct {
	// folders has our path for each snapshot, lowest first, or "" where the snapshotter shows none.
	folders []string
	// cumulative means that the top holds the files of all layers, and not just of its own.
	cumulative bool
	// mount, if set, shows the files of a snapshotter that has no folders, for as long as its argument runs.
	mount func(func(folder string) error) error
}

// withView asks the snapshotter to mount a chain, as it would for a container, and tells use where that leads.
func (c *Client) withView(ctx context.Context, snapshotter string, chain []string, use func(location) error) (err error) {
	lease := c.NewLease()
	defer func() { err = errors.Join(err, lease.Release(ctx)) }()
	leased, err := lease.context(ctx)
	if err != nil {
		return err
	}
	service := c.api.SnapshotService(snapshotter)
	key := viewPrefix + rand.Text()
	top := chain[len(chain)-1]
	mounts, err := service.View(leased, key, top)
	if metForgottenFolder(err) {
		mounts, err = service.View(leased, key, top)
	}
	if isErrno(err, unix.ENOENT) || isErrno(err, unix.ENOTDIR) {
		return fmt.Errorf("%w: %w", errFolderLost, err)
	}
	if err != nil {
		return fmt.Errorf("mounting the snapshot %s: %w", top, err)
	}
	defer func() { err = errors.Join(err, ignoreNotFound(service.Remove(ctx, key))) }()
	return use(c.locationOf(ctx, mounts, len(chain)))
}

func (c *Client) locationOf(ctx context.Context, mounts []mount.Mount, layers int) location {
	dirs, local := c.localDirs(mounts)
	if local && len(dirs.lower) == layers {
		slices.Reverse(dirs.lower)
		return location{folders: dirs.lower}
	}
	where := location{folders: make([]string, layers), cumulative: true}
	if local && !dirs.overlay {
		where.folders[layers-1] = dirs.top
	} else if c.sharesOurView() {
		where.mount = func(use func(string) error) error {
			return mount.WithReadonlyTempMount(ctx, mounts, use)
		}
	}
	return where
}

// mountDirs are the folders that a snapshot's mount is made of.
type mountDirs struct {
	top     string   // a bind's source or an overlay's upper folder; a read-only overlay has none
	lower   []string // highest first
	overlay bool
}

// localDirs reads the folders out of a bind or overlay mount, as containerd's own differ does.
// It reports false for any other mount, and for folders that this process cannot see.
func (c *Client) localDirs(mounts []mount.Mount) (mountDirs, bool) {
	if len(mounts) != 1 {
		return mountDirs{}, false
	}
	allVisible := true
	local := func(dir string) string {
		path, visible := c.local(dir)
		allVisible = allVisible && visible
		return path
	}
	m := mounts[0]
	if m.Type == "bind" {
		dirs := mountDirs{top: local(m.Source)}
		return dirs, allVisible
	}
	dirs := mountDirs{overlay: m.Type == "overlay"}
	for _, option := range m.Options {
		key, value, _ := strings.Cut(option, "=")
		switch key {
		case "upperdir":
			dirs.top = local(value)
		case "lowerdir":
			for dir := range strings.SplitSeq(value, ":") {
				dirs.lower = append(dirs.lower, local(dir))
			}
		}
	}
	return dirs, allVisible && dirs.overlay
}

// isErrno goes by the kernel's words too, as an error that containerd met arrives without its number.
func isErrno(err error, errno unix.Errno) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, errno) || strings.Contains(err.Error(), errno.Error())
}

// metForgottenFolder reports whether the snapshotter failed on a folder that its database does not know, as a power cut
// can leave one. It has then removed the folder, so a second try works.
func metForgottenFolder(err error) bool {
	return isErrno(err, unix.EEXIST) || isErrno(err, unix.ENOTEMPTY)
}

// IsDiskFull reports whether we or containerd ran out of space.
func IsDiskFull(err error) bool {
	return isErrno(err, unix.ENOSPC) || isErrno(err, unix.EDQUOT)
}
