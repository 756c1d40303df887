//go:build linux

package host

import (
	"bytes"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// PlanConfig returns the changes that make containerd use a sandbox image, now and after the node's boot.
// They include the lines that the boot's own files need.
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
	if err != nil {
		return nil, err
	}
	changes = appendOtherFiles(changes, templates)
	additions, err := n.Kind.Additions(n.Root)
	for _, addition := range additions {
		if changes, err = amend(n.Root, changes, addition.File, addition.AddTo, addition.File+" "+addition.Effect); err != nil {
			break
		}
	}
	return changes, err
}

// PlanUndo returns the changes that revert a bake's edits and remove the lines that it added.
// It also returns the edits that stay, because someone has changed their key since.
func (n *Node) PlanUndo(edits []config.Edit) (changes []config.Change, left []config.Edit, err error) {
	changes, left, err = config.Undo(n.Root, edits)
	for _, file := range distro.AdditionFiles() {
		if err == nil && n.Root.Exists(file) {
			changes, err = amend(n.Root, changes, file, distro.WithoutAdditions, "")
		}
	}
	return changes, left, err
}

// amend adds one more rewriting of a file to changes, which may already change that file.
func amend(root rootfs.Root, changes []config.Change, file string, rewrite func([]byte) []byte, note string) ([]config.Change, error) {
	current, err := root.ReadFile(file)
	if err != nil {
		return nil, err
	}
	amended := slices.Clone(changes)
	i := slices.IndexFunc(amended, func(change config.Change) bool { return change.File == file })
	if i < 0 {
		i = len(amended)
		amended = append(amended, config.Change{File: file, Before: current, After: current})
	}
	rewritten := rewrite(amended[i].After)
	if bytes.Equal(rewritten, amended[i].After) {
		return changes, nil
	}
	amended[i].After, amended[i].Note = rewritten, note
	return amended, nil
}

// NamesAtEveryBoot reports whether every boot writes a config that names this sandbox image, perhaps in another
// spelling. An edit would then cost a restart, and the next boot would undo it.
func (n *Node) NamesAtEveryBoot(sandboxImage string) bool {
	configured := n.Config.SandboxImage.Value
	leadsThere := state.NameForCRI(configured) == sandboxImage && !n.NeedsExactName()
	return leadsThere && n.ServesCRI() && n.Kind.LastingFix(n.Root) != ""
}

// NeedsExactName reports whether containerd looks the sandbox image up as the config spells it, with no default tag.
// Fixed by https://github.com/containerd/containerd/commit/0b2f1d078.
func (n *Node) NeedsExactName() bool {
	return n.Release.AtLeast(2, 3, 0) && !n.Release.AtLeast(2, 3, 4)
}

// PlanTemplates returns the changes that the config templates need, so that the boot keeps the sandbox image.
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

// appendOtherFiles appends more to changes, but skips a file that is already among them.
// Two configs may import the same drop-in.
func appendOtherFiles(changes, more []config.Change) []config.Change {
	for _, change := range more {
		sameFile := func(other config.Change) bool { return other.File == change.File }
		if !slices.ContainsFunc(changes, sameFile) {
			changes = append(changes, change)
		}
	}
	return changes
}
