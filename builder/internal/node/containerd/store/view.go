//go:build linux

package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/fsck"
)

const viewPrefix = "prebake-view-"

// withView creates a read-only view of a chain of snapshots, passes the location of its files to use, and removes the
// view.
func (s *Store) withView(ctx context.Context, snapshotter string, chain []string, use func(fsck.Location) error) (err error) {
	lease := s.NewLease()
	defer func() { err = errors.Join(err, lease.Release(ctx)) }()
	leased, err := lease.context(ctx)
	if err != nil {
		return err
	}
	service := s.API.SnapshotService(snapshotter)
	key := viewPrefix + rand.Text()
	top := chain[len(chain)-1]
	mounts, err := service.View(leased, key, top)
	if containerd.MetForgottenFolder(err) {
		mounts, err = service.View(leased, key, top)
	}
	if containerd.IsErrno(err, unix.ENOENT) || containerd.IsErrno(err, unix.ENOTDIR) {
		return fmt.Errorf("%w: %w", fsck.ErrFolderLost, err)
	}
	if err != nil {
		return fmt.Errorf("mounting the snapshot %s: %w", top, err)
	}
	defer func() { err = errors.Join(err, containerd.IgnoreNotFound(service.Remove(ctx, key))) }()
	return use(s.locationOf(ctx, mounts, len(chain)))
}

func (s *Store) locationOf(ctx context.Context, mounts []mount.Mount, layers int) fsck.Location {
	dirs, local := s.localDirs(mounts)
	if local && len(dirs.lower) == layers {
		slices.Reverse(dirs.lower)
		return fsck.Location{Folders: dirs.lower}
	}
	where := fsck.Location{Folders: make([]string, layers), Cumulative: true}
	if local && !dirs.overlay {
		where.Folders[layers-1] = dirs.top
	} else if s.SharesOurView() {
		where.Mount = func(use func(string) error) error {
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
func (s *Store) localDirs(mounts []mount.Mount) (mountDirs, bool) {
	if len(mounts) != 1 {
		return mountDirs{}, false
	}
	allVisible := true
	local := func(dir string) string {
		path, visible := s.Local(dir)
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
