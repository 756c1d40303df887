//go:build linux

package node

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// PlanConfig returns the changes that make containerd use a sandbox image, now and after the node's boot.
func (n *Node) PlanConfig(sandboxImage string) ([]config.Change, error) {
	var changes []config.Change
	if !n.StandIn && !n.NamesAtEveryBoot(sandboxImage) {
		live, err := n.Config.Plan(sandboxImage)
		if err != nil {
			return nil, err
		}
		changes = live
	}
	templates, err := n.PlanTemplates(sandboxImage)
	return appendOtherFiles(changes, templates), err
}

// NamesAtEveryBoot reports whether the boot writes a config that leads to this sandbox image, perhaps in another
// spelling. An edit would then cost a restart, and be undone.
func (n *Node) NamesAtEveryBoot(sandboxImage string) bool {
	configured := n.Config.SandboxImage.Value
	leadsThere := state.NameForCRI(configured) == sandboxImage && !n.NeedsExactName()
	return leadsThere && n.ServesCRI() && n.Kind.LastingFix(n.Root) != ""
}

// NeedsExactName reports whether containerd looks the sandbox image up as the config spells it, with no default tag.
func (n *Node) NeedsExactName() bool {
	return n.Release.AtLeast(2, 3, 0) && !n.Release.AtLeast(2, 3, 4)
}

// PlanTemplates returns the changes that make it use that image after the node's boot.
func (n *Node) PlanTemplates(sandboxImage string) ([]config.Change, error) {
	templates, err := n.Kind.Templates(n.Root)
	if err != nil {
		return nil, err
	}
	var all []config.Change
	for _, template := range templates {
		changes, err := config.PlanTemplate(n.Root, template, n.Release, sandboxImage)
		if err != nil {
			return nil, err
		}
		all = appendOtherFiles(all, changes)
	}
	return all, nil
}

// appendOtherFiles leaves out a file that is changed already, such as a drop-in that two configs import.
func appendOtherFiles(changes, more []config.Change) []config.Change {
	for _, change := range more {
		sameFile := func(other config.Change) bool { return other.File == change.File }
		if !slices.ContainsFunc(changes, sameFile) {
			changes = append(changes, change)
		}
	}
	return changes
}

// Apply makes changes, each file at once. It stops at a file that someone has changed since they were planned.
func Apply(root rootfs.Root, changes []config.Change) error {
	for _, change := range changes {
		if err := swap(root, change.File, change.Before, change.After); err != nil {
			return err
		}
	}
	return nil
}

// Revert takes back as many of changes as were made.
func Revert(root rootfs.Root, changes []config.Change) error {
	for _, change := range slices.Backward(changes) {
		if err := swap(root, change.File, change.After, change.Before); err != nil {
			return err
		}
	}
	return nil
}

// ErrChangedMeanwhile means that a file no longer holds what a change was planned on.
var ErrChangedMeanwhile = errors.New("someone else has changed it meanwhile, and their edit stays: run this again")

// swap replaces one contents of a file with another. Nil stands for no file.
func swap(root rootfs.Root, file string, from, to []byte) error {
	current, err := root.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !bytes.Equal(current, from) && !bytes.Equal(current, to) {
		return fmt.Errorf("writing %s: %w", file, ErrChangedMeanwhile)
	}
	if to == nil {
		_, err = root.Remove(file)
	} else {
		_, err = root.WriteFile(file, to, 0o644)
	}
	return err
}
