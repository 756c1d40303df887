// Package receipt is what prebake keeps on a node: the record of a bake, the blobs that repairs
// come from, the guard's notes, and the lock on all three.
package receipt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// Dir is outside containerd's root, so that it survives whatever happens there.
const Dir = "/var/lib/prebake"

// File is the receipt.
const File = Dir + "/receipt.json"

// Version is the format that is written, and the newest that is read.
const Version = 1

// Receipt says what a bake wants of the node, and how to undo it. It holds no time, so that a second run
// writes the same bytes. It never says what containerd has: containerd does.
type Receipt struct {
	Version int    `json:"version"`
	Flavor  string `json:"flavor"`
	// Config and Address are set only if the user named them.
	Config    string  `json:"config,omitempty"`
	Address   string  `json:"address,omitempty"`
	PauseName string  `json:"pause_name"`
	Images    []Image `json:"images"`
	// Edits are those of config files, each with the value that it replaced.
	Edits            []config.Edit `json:"edits"`
	Guard            bool          `json:"guard"`
	DockershimSocket bool          `json:"dockershim_socket"`
	// Created are the files outside Dir that did not exist before our first bake, apart from those named after us.
	Created []string `json:"created,omitempty"`
	// Retiring are pins that this bake has yet to remove. A run leaves some if it was killed,
	// or if containerd may still be using the old pause image.
	Retiring []Pin `json:"retiring,omitempty"`
	// Displaced are the pins of an earlier pause image that were not ours. Uninstall puts them back.
	Displaced []Pin `json:"displaced,omitempty"`
}

// Load returns the node's receipt, or nil if it was never baked.
func Load(root rootfs.Root) (*Receipt, error) {
	data, err := root.ReadFile(File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return Parse(File, data)
}

// Parse reads a receipt. Errors call it name.
func Parse(name string, data []byte) (*Receipt, error) {
	var head struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(data, &head) == nil && head.Version > Version {
		return nil, fmt.Errorf("%s has format version %d, and this prebake reads up to %d: use the newer prebake that wrote it", name, head.Version, Version)
	}
	r := new(Receipt)
	err := json.Unmarshal(data, r)
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): move it away and bake again", name, err)
	}
	return r, nil
}

func (r *Receipt) validate() error {
	if r.Version < 1 {
		return errors.New("it has no version")
	}
	for _, image := range r.Images {
		if len(image.Names) == 0 {
			return fmt.Errorf("%s has no name", image.Source)
		}
		for _, blob := range image.Blobs() {
			if err := blob.Digest.Validate(); err != nil {
				return err
			}
		}
		for _, layer := range image.Layers {
			if err := layer.DiffID.Validate(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Save writes the receipt, and reports whether that changed it.
func (r *Receipt) Save(root rootfs.Root) (bool, error) {
	r.Version = Version
	if r.Edits == nil {
		r.Edits = []config.Edit{}
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return false, err
	}
	return root.WriteFile(File, append(data, '\n'), 0o644)
}

// Pause returns the pause image, or nil if there is none or no receipt.
func (r *Receipt) Pause() *Image {
	if r == nil {
		return nil
	}
	if i := slices.IndexFunc(r.Images, func(image Image) bool { return image.Pause }); i >= 0 {
		return &r.Images[i]
	}
	return nil
}

// Guarded returns the images that are pinned and kept, pause first.
func (r *Receipt) Guarded() []Image {
	if r == nil {
		return nil
	}
	var images []Image
	for _, image := range r.Images {
		if image.Pause {
			images = slices.Insert(images, 0, image)
		} else if image.Pin {
			images = append(images, image)
		}
	}
	return images
}
