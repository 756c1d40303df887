//go:build linux

package containerd

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const (
	// MetadataFile is containerd's own database, relative to its root.
	MetadataFile = "io.containerd.metadata.v1.bolt/meta.db"
	// SnapshotterFile is a snapshotter's database, relative to its home.
	SnapshotterFile = "metadata.db"
	// SnapshotterPlugin is the plugin type of every snapshotter.
	SnapshotterPlugin = "io.containerd.snapshotter.v1"
)

// ContentDir returns the files of the content store under a containerd root.
func ContentDir(root string) bundle.Dir {
	return bundle.Dir(filepath.Join(root, "io.containerd.content.v1.content"))
}

// IsLocked reports whether a daemon has a database open.
func IsLocked(file string) bool {
	f, err := os.Open(file)
	if err != nil {
		return false
	}
	defer f.Close()
	return errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// HasTasks reports whether a state folder has the bundle of any container.
func HasTasks(root rootfs.Root, state string) bool {
	tasks, _ := root.Glob(filepath.Join(state, "io.containerd.runtime.*/*/*"))
	return len(tasks) > 0
}

// Local returns this process's path to a folder that the daemon named. The folder need not exist. It reports false if
// this process sees a different folder at that path, as in a container, or after a volume was mounted in another mount
// namespace.
func (c *Conn) Local(dir string) (string, bool) {
	ours, err := c.Root.Path(dir)
	if err != nil {
		return "", false
	}
	if c.PID == 0 { // the daemon is in another PID namespace, but a lock on the database shows that it uses this root
		inRoot := strings.HasPrefix(dir+"/", c.DataRoot+"/")
		return ours, inRoot && IsLocked(filepath.Join(c.DataRoot, MetadataFile))
	}
	for {
		theirs, err := c.view().Stat(dir)
		if err == nil {
			mine, err := c.Root.Stat(dir)
			return ours, err == nil && os.SameFile(mine, theirs)
		}
		if dir == path.Dir(dir) {
			return "", false
		}
		dir = path.Dir(dir)
	}
}

// SharesOurView reports whether the daemon sees the same file system as this process.
func (c *Conn) SharesOurView() bool {
	_, same := c.Local("/")
	return same && c.Root == rootfs.Host
}

// view is the file system as the daemon sees it.
func (c *Conn) view() rootfs.Root { return rootfs.Root(fmt.Sprintf("/proc/%d/root", c.PID)) }

// RootHidden reports whether the daemon has a database open that is no longer the one under its root,
// because something was mounted over the root or replaced it.
func (c *Conn) RootHidden() bool {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", c.PID))
	if err != nil {
		return false
	}
	defer maps.Close()
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		if !strings.Contains(lines.Text(), MetadataFile) {
			continue
		}
		span, _, _ := strings.Cut(lines.Text(), " ")
		open, err := os.Stat(fmt.Sprintf("/proc/%d/map_files/%s", c.PID, span))
		if err != nil {
			return false
		}
		visible, err := c.view().Stat(filepath.Join(c.DataRoot, MetadataFile))
		if err != nil {
			return errors.Is(err, fs.ErrNotExist)
		}
		return !os.SameFile(open, visible)
	}
	return false
}
