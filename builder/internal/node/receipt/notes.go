//go:build linux

package receipt

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/gofrs/flock"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

const notesFile = Dir + "/notes.json"

// Notes are what the guard has seen on this node.
type Notes struct {
	Repairs    int       `json:"repairs"`
	LastRepair time.Time `json:"last_repair,omitzero"`
	// Moved are the baked names that someone has pointed at another image since the last bake.
	Moved []string `json:"moved,omitempty"`
}

// LoadNotes returns the notes. Those that cannot be read start afresh.
func LoadNotes(root rootfs.Root) (n Notes) {
	data, _ := root.ReadFile(notesFile)
	_ = json.Unmarshal(data, &n)
	return n
}

// UpdateNotes reads, changes and writes the notes.
func UpdateNotes(root rootfs.Root, change func(*Notes)) error {
	dir, err := root.Path(Dir)
	if err != nil {
		return err
	}
	// Repairs run side by side, so the notes have a lock of their own: the folder.
	turn := flock.New(dir, flock.SetFlag(0))
	for tries := 0; ; tries++ {
		if held, err := turn.TryLock(); held {
			break
		} else if err != nil || tries == 50 {
			return errors.Join(err, ErrBusy)
		}
		time.Sleep(10 * time.Millisecond)
	}
	defer turn.Close()
	notes := LoadNotes(root)
	change(&notes)
	data, err := json.Marshal(notes)
	if err == nil {
		_, err = root.WriteFile(notesFile, append(data, '\n'), 0o644)
	}
	return err
}
