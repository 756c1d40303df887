//go:build linux

package receipt

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	notesFile = Dir + "/notes.json"
	sizesFile = Dir + "/sizes.json"
)

// Notes record what has happened on this node since it was baked.
type Notes struct {
	Repairs    int       `json:"repairs"`
	LastRepair time.Time `json:"last_repair,omitzero"`
	// Pruning lists the released names that still have to be deleted.
	Pruning []state.Pin `json:"pruning,omitempty"`
}

// LoadNotes returns the notes, which are empty if they cannot be read.
func LoadNotes(root rootfs.Root) Notes {
	var notes Notes
	data, _ := root.ReadFile(notesFile)
	_ = json.Unmarshal(data, &notes)
	return notes
}

// UpdateNotes reads, changes and writes the notes.
func UpdateNotes(root rootfs.Root, change func(*Notes)) error {
	return Alone(root, func() error {
		notes := LoadNotes(root)
		change(&notes)
		if notes.Repairs == 0 && len(notes.Pruning) == 0 {
			_, err := root.Remove(notesFile)
			return err
		}
		return writeJSON(root, notesFile, notes)
	})
}

// LoadSizes returns the snapshot sizes that are known, which may be none. Sizes differ from one file system to
// another, so they are not part of the receipt.
func LoadSizes(root rootfs.Root) state.Sizes {
	var numbers map[string]int64
	data, _ := root.ReadFile(sizesFile)
	_ = json.Unmarshal(data, &numbers)
	sizes := state.Sizes{}
	for name, bytes := range numbers {
		if !strings.HasSuffix(name, inodesSuffix) {
			sizes[name] = state.Size{Bytes: bytes, Inodes: numbers[name+inodesSuffix]}
		}
	}
	return sizes
}

// inodesSuffix follows a snapshot's name in the key for its inodes. The name alone is the key for its bytes.
const inodesSuffix = "/inodes"

// SaveSizes replaces the snapshot sizes.
func SaveSizes(root rootfs.Root, sizes state.Sizes) error {
	numbers := map[string]int64{}
	for name, size := range sizes {
		numbers[name], numbers[name+inodesSuffix] = size.Bytes, size.Inodes
	}
	return writeJSON(root, sizesFile, numbers)
}

func writeJSON[T Notes | map[string]int64](root rootfs.Root, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = root.WriteFile(name, append(data, '\n'), 0o644)
	return err
}
