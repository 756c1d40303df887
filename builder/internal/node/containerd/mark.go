//go:build linux

package containerd

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/snapshots"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const markLabel = "prebake.folder"

// mark says where a snapshot's folder is, and what it held when it was last known to be sound. It is a label of
// the snapshot. containerd names a folder only in a mount, which costs several synced writes for each image.
// A mark only says where to look: nothing is believed for having one, and nothing is written where it points.
type mark struct {
	// Folder is relative to containerd's root if it lies there, so that the root can move.
	Folder string `json:"folder"`
	census
}

// census counts what a folder holds.
type census struct {
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
}

func takeCensus(folder string) (census, error) {
	var c census
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == folder {
			return err
		}
		c.Entries++
		if !entry.Type().IsRegular() {
			return nil
		}
		info, err := entry.Info()
		if err == nil {
			c.Bytes += info.Size()
		}
		return err
	})
	return c, err
}

func parseMark(labels map[string]string) *mark {
	m := new(mark)
	if json.Unmarshal([]byte(labels[markLabel]), m) != nil || m.Folder == "" {
		return nil
	}
	return m
}

func (m *mark) labels() map[string]string {
	text, _ := json.Marshal(m) // cannot fail on strings and numbers
	return map[string]string{markLabel: string(text)}
}

// files says where this process finds a store's files.
type files struct {
	root rootfs.Root
	// dataRoot is our own path to containerd's root.
	dataRoot string
}

// newMark describes a folder as it is now.
func (f files) newMark(folder string) (*mark, error) {
	counted, err := takeCensus(folder)
	if err != nil {
		return nil, err
	}
	if inside, err := filepath.Rel(f.dataRoot, folder); err == nil && filepath.IsLocal(inside) {
		return &mark{Folder: inside, census: counted}, nil
	}
	onNode, err := filepath.Rel(string(f.root), folder)
	return &mark{Folder: "/" + onNode, census: counted}, err
}

// folder returns our path to a mark's folder, or "" for no mark.
func (f files) folder(m *mark) string {
	if m == nil {
		return ""
	}
	if !filepath.IsAbs(m.Folder) {
		return filepath.Join(f.dataRoot, m.Folder)
	}
	path, _ := f.root.Path(m.Folder) // with none, the snapshotter is asked
	return path
}

// Mark labels the snapshots that an observation has vetted, so that later ones can check them cheaply.
func (c *Client) Mark(ctx context.Context, observed *Observed) error {
	for name, snapshot := range observed.Snapshots {
		if snapshot.vetted == nil {
			continue
		}
		if err := c.setMark(ctx, observed.Snapshotter, name, snapshot.vetted); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) setMark(ctx context.Context, snapshotter, name string, m *mark) error {
	info := snapshots.Info{Name: name, Labels: m.labels()}
	_, err := c.api.SnapshotService(snapshotter).Update(ctx, info, labelPaths(info.Labels)...)
	if ignoreNotFound(err) != nil {
		return fmt.Errorf("labelling the snapshot %s: %w", name, err)
	}
	return nil
}

// DiskUsage returns the bytes that a snapshot took on the disk when it was committed.
func (c *Client) DiskUsage(ctx context.Context, snapshotter, name string) (int64, error) {
	usage, err := c.api.SnapshotService(snapshotter).Usage(ctx, name)
	return usage.Size, err
}
