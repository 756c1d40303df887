//go:build linux

package fsck

import (
	"encoding/json"
	"io/fs"
	"path/filepath"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const markLabel = "prebake.folder"

func takeCensus(folder string) (state.Census, error) {
	var c state.Census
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

// ParseMark returns the mark in a snapshot's labels, or nil.
func ParseMark(labels map[string]string) *state.Mark {
	m := new(state.Mark)
	if json.Unmarshal([]byte(labels[markLabel]), m) != nil || m.Folder == "" {
		return nil
	}
	return m
}

// MarkLabels returns the snapshot labels that store a mark.
func MarkLabels(m *state.Mark) map[string]string {
	text, _ := json.Marshal(m) // cannot fail on strings and numbers
	return map[string]string{markLabel: string(text)}
}

// Files says where this process finds a store's files.
type Files struct {
	Root rootfs.Root
	// DataRoot is our own path to containerd's root.
	DataRoot string
}

// NewMark describes a folder as it is now.
func (f Files) NewMark(folder string) (*state.Mark, error) {
	counted, err := takeCensus(folder)
	if err != nil {
		return nil, err
	}
	if inside, err := filepath.Rel(f.DataRoot, folder); err == nil && filepath.IsLocal(inside) {
		return &state.Mark{Folder: inside, Census: counted}, nil
	}
	onNode, err := filepath.Rel(string(f.Root), folder)
	return &state.Mark{Folder: "/" + onNode, Census: counted}, err
}

// Folder returns our path to a mark's folder, or "" for no mark.
func (f Files) Folder(m *state.Mark) string {
	if m == nil {
		return ""
	}
	if !filepath.IsAbs(m.Folder) {
		return filepath.Join(f.DataRoot, m.Folder)
	}
	path, _ := f.Root.Path(m.Folder) // with none, the snapshotter is asked
	return path
}
