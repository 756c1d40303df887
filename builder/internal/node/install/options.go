// Package install changes what a node is baked with. An install, a forget and an uninstall each work out a goal for
// the node, and have package reconcile plan and apply the steps to it. Start reading at bake, in install.go.
package install

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/units"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

// DefaultMaxDisk is how full a bake may leave a disk, in percent. Past that, kubelet collects images and evicts pods.
// https://kubernetes.io/docs/concepts/scheduling-eviction/node-pressure-eviction/#hard-eviction-thresholds
const DefaultMaxDisk = 85

// Options say how to install. builder.InstallOptions describes each.
type Options struct {
	Verify           verify.Mode
	NoGuard          bool
	GuardBinary      string
	GuardPath        string
	DockershimSocket bool
	DryRun           bool
	Group            string
	Prune            bool
	Snapshotters     []string
	MaxDisk          int
	// Progress, if set, counts bytes.
	Progress func(done, total int64)
}

// Validate returns every mistake that shows without looking at the node.
func (o Options) Validate() error {
	var mistakes []error
	if o.Group != "" {
		mistakes = append(mistakes, receipt.CheckGroup(o.Group))
	}
	if o.GuardPath != "" {
		mistakes = append(mistakes, units.CheckPlace(o.GuardPath))
	}
	if o.MaxDisk < 0 || o.MaxDisk > 100 {
		mistakes = append(mistakes, fmt.Errorf("a disk cannot be %d%% full: give the limit as a percentage from 1 to 100", o.MaxDisk))
	}
	for _, name := range o.Snapshotters {
		if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`).MatchString(name) {
			mistakes = append(mistakes, fmt.Errorf("the snapshotter name %.80q is not valid: give one name, such as soci", name))
		}
	}
	return errors.Join(mistakes...)
}

// group returns the bake's group as the receipt spells it, which is "" for the default group.
func (o Options) group() string {
	if o.Group == state.DefaultGroup {
		return ""
	}
	return o.Group
}

func (o Options) maxDisk() int { return cmp.Or(o.MaxDisk, DefaultMaxDisk) }

// addsTo reports whether this is the bake of a named group on a baked node. Such a bake keeps the node's settings.
func (o Options) addsTo(previous *receipt.Receipt) bool {
	return o.group() != "" && previous != nil
}
