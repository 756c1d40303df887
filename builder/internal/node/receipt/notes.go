//go:build linux

package receipt

import (
	"encoding/json"
	"os"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const (
	notesFile = Dir + "/notes.json"
	sizesFile = Dir + "/sizes.json"
	// bootFile exists while the guard runs, and names the boot. One that names another has outlived a crash.
	bootFile = Dir + "/running"
)

// Notes are what has happened on this node since it was baked.
type Notes struct {
	Repairs    int       `json:"repairs"`
	LastRepair time.Time `json:"last_repair,omitzero"`
	// Moved are the baked names that someone has pointed at another image since the last bake.
	Moved []string `json:"moved,omitempty"`
	// Pruning are released names that a run with --prune has yet to delete.
	Pruning []Pin `json:"pruning,omitempty"`
}

// LoadNotes returns the notes. Those that cannot be read start afresh.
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
		return writeJSON(root, notesFile, notes)
	})
}

// Sizes has the bytes that each snapshot took on the disk when it was baked, by chain ID. They differ from
// one file system to another, so they are not part of the receipt.
type Sizes map[string]int64

// LoadSizes returns the sizes that are known, which may be none.
func LoadSizes(root rootfs.Root) Sizes {
	sizes := Sizes{}
	data, _ := root.ReadFile(sizesFile)
	if json.Unmarshal(data, &sizes) != nil || sizes == nil {
		return Sizes{}
	}
	return sizes
}

// Save writes the sizes.
func (s Sizes) Save(root rootfs.Root) error {
	return writeJSON(root, sizesFile, s)
}

func writeJSON[T Notes | Sizes](root rootfs.Root, name string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = root.WriteFile(name, append(data, '\n'), 0o644)
	return err
}

// Crashed reports whether the node went down uncleanly, and has had no deep check since.
func Crashed(root rootfs.Root) bool {
	noted, err := root.ReadFile(bootFile)
	return err == nil && string(noted) != string(bootID())
}

// NoteRunning records this boot, which also ends what [Crashed] reports.
func NoteRunning(root rootfs.Root) error {
	_, err := root.WriteFile(bootFile, bootID(), 0o644)
	return err
}

// NoteStopped takes back [NoteRunning], but leaves the record of a crash.
func NoteStopped(root rootfs.Root) error {
	if Crashed(root) {
		return nil
	}
	_, err := root.Remove(bootFile)
	return err
}

func bootID() []byte {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without one, no crash is noticed
	return id
}
