//go:build linux

package node

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// PlanAdditions returns changes, and with them the lines that the boot's own files need.
func (n *Node) PlanAdditions(changes []config.Change) ([]config.Change, error) {
	additions, err := n.Kind.Additions(n.Root)
	if err != nil {
		return nil, err
	}
	for _, addition := range additions {
		changes, err = amend(n.Root, changes, addition.File, addition.AddTo, addition.File+" "+addition.Effect)
		if err != nil {
			return nil, err
		}
	}
	return changes, nil
}

// UndoAdditions returns changes, and with them the removal of every line that a bake has added.
func UndoAdditions(root rootfs.Root, changes []config.Change) ([]config.Change, error) {
	for _, file := range distro.AdditionFiles() {
		amended, err := amend(root, changes, file, distro.WithoutAdditions, "")
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		changes = amended
	}
	return changes, nil
}

// amend returns changes with one more rewriting of a file, which they may be changing already.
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
	amended[i].After = rewritten
	amended[i].Note = note
	return amended, nil
}
