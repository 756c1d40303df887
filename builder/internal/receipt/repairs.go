//go:build linux

package receipt

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/gofrs/flock"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/rootfs"
)

const repairsFile = Dir + "/repairs.json"

// Repairs counts what has been restored on this node.
type Repairs struct {
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
}

// LoadRepairs returns the count. One that cannot be read starts again from zero.
func LoadRepairs(root rootfs.Root) (r Repairs) {
	data, _ := root.ReadFile(repairsFile)
	_ = json.Unmarshal(data, &r)
	return r
}

// CountRepair adds one.
func CountRepair(root rootfs.Root, now time.Time) error {
	dir, err := root.Path(Dir)
	if err != nil {
		return err
	}
	// Repairs run side by side, so the count has a lock of its own: the folder.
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
	data, err := json.Marshal(Repairs{LoadRepairs(root).Count + 1, now.UTC().Truncate(time.Second)})
	if err == nil {
		_, err = root.WriteFile(repairsFile, append(data, '\n'), 0o644)
	}
	return err
}
