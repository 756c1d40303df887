// Package receipt reads and writes prebake's own folder on a node: the record of a bake, the kept blobs that repairs
// come from, the guard's notes, and the locks on all three.
package receipt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// featureGroups is required by a receipt in which some image belongs to a named group.
const featureGroups bundle.Feature = "groups"

// Receipt says what a bake wants of the node, and how to undo it. It holds no time, so that a second run
// writes the same bytes. What containerd really has is always queried, never stored here.
type Receipt struct {
	Version  int              `json:"version"`
	Requires []bundle.Feature `json:"requires,omitempty"`
	Flavor   string           `json:"flavor"`
	// Platform is the node's platform. It is empty in receipts of the first release.
	Platform string `json:"platform,omitempty"`
	// Config and Address are set only if the user named them.
	Config  string `json:"config,omitempty"`
	Address string `json:"address,omitempty"`
	// Snapshotters lists the snapshotters that the user named, for a node that switches to one at boot.
	Snapshotters []string `json:"snapshotters,omitempty"`
	PauseName    string   `json:"pause_name"`
	// Bakes holds, for each group, the digest of the images that the group was last baked with: see [bundle.Description.Digest].
	// A group has no entry if an earlier release baked it, or if one of its images has been forgotten since.
	Bakes map[string]string `json:"bakes,omitempty"`
	// Images has an entry for each group that wants an image. [Receipt.Merged] has each image once.
	Images []state.Image `json:"images"`
	// Edits lists the changed keys of config files, each with the value that it replaced.
	Edits []config.Edit `json:"edits"`
	Guard bool          `json:"guard"`
	// Program is where the guard's program is, if the user chose the place.
	Program          string `json:"program,omitempty"`
	DockershimSocket bool   `json:"dockershim_socket"`
	// Created are the files outside Dir that did not exist before our first bake, apart from those named after us.
	Created []string `json:"created,omitempty"`
	// Retiring lists the pins that still have to be removed. A run leaves some if it was killed,
	// or if containerd may still be using the old pause image.
	Retiring []state.Pin `json:"retiring,omitempty"`
	// Displaced lists the pins that others had set on an earlier pause image, and that a bake removed. Uninstall puts them back.
	Displaced []state.Pin `json:"displaced,omitempty"`
}

// Parse reads a receipt. name is the file's name, for error messages.
func Parse(name string, data []byte) (*Receipt, error) {
	var head struct {
		Version  int              `json:"version"`
		Requires []bundle.Feature `json:"requires"`
	}
	_ = json.Unmarshal(data, &head) // damage shows again below
	if err := bundle.CheckFormat(head.Version, head.Requires, []bundle.Feature{featureGroups}); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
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

// Encode returns the receipt as its file holds it, in the oldest format that can.
func (r *Receipt) Encode() ([]byte, error) {
	file := *r
	file.Requires = nil
	if r.HasGroups() {
		file.Requires = []bundle.Feature{featureGroups}
	}
	file.Version = bundle.FormatVersion(file.Requires)
	if file.Edits == nil {
		file.Edits = []config.Edit{}
	}
	if file.Images == nil {
		file.Images = []state.Image{}
	}
	data, err := json.MarshalIndent(file, "", "  ")
	return append(data, '\n'), err
}

// DefaultProgram is where a node gets the prebake program, unless the user names another place.
const DefaultProgram = "/usr/local/bin/prebake"

// ProgramPath returns where the node has the prebake program. r may be nil.
func (r *Receipt) ProgramPath() string {
	if r == nil {
		return DefaultProgram
	}
	return cmp.Or(r.Program, DefaultProgram)
}

// Pause returns the pause image, or nil if there is none or no receipt.
func (r *Receipt) Pause() *state.Image {
	if r == nil {
		return nil
	}
	if i := slices.IndexFunc(r.Images, func(image state.Image) bool { return image.Pause }); i >= 0 {
		return &r.Images[i]
	}
	return nil
}

// Guarded returns the images that are pinned and kept, pause first.
func (r *Receipt) Guarded() []state.Image {
	return slices.DeleteFunc(r.Merged(), func(image state.Image) bool { return !image.Pin })
}

// Title returns the name by which people know an image.
func (r *Receipt) Title(image state.Image) string {
	for _, name := range []string{r.PauseName, image.Source} {
		if slices.Contains(image.Names, name) {
			return name
		}
	}
	return image.Names[0]
}
