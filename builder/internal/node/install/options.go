// Package install changes what a node is baked with: it installs a bundle, forgets images, and uninstalls.
package install

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/guard"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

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
		mistakes = append(mistakes, guard.CheckPlace(o.GuardPath))
	}
	for _, name := range o.Snapshotters {
		if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`).MatchString(name) {
			mistakes = append(mistakes, fmt.Errorf("the snapshotter name %.80q is not valid: give one name, such as soci", name))
		}
	}
	return errors.Join(mistakes...)
}
