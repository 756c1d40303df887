//go:build linux

package install

import (
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
)

// lossesOf says, a sentence each, which tags and pins go from images that stay. [releasedBy] has the images that go.
// previous may be nil.
func lossesOf(previous, next *receipt.Receipt) []string {
	wantedNames := namesOf(next.Images)
	wanted := setOf(pairsOf(next.Images))
	guarded := setOf(pairsOf(next.Guarded()))
	var losses []string
	for _, image := range previous.Merged() {
		if !hasAnyName(image, wanted) {
			continue
		}
		tags := slices.DeleteFunc(slices.Clone(image.Names), func(name string) bool { return wantedNames[name] || strings.Contains(name, "@") })
		if len(tags) > 0 {
			losses = append(losses, fmt.Sprintf("no group wants the name %s any more, so it is not restored, and a prune deletes it; its image stays under other names",
				reconcile.Listed(tags)))
		}
		if image.Pin && !hasAnyName(image, guarded) {
			losses = append(losses, fmt.Sprintf("%s loses its pin and its kept copy, as all who still want it have pin: false", image.Source))
		}
	}
	return losses
}

// warnOfDroppedSettings is for a bake of the default group, which decides on settings that another group may have asked for.
func (s *site) warnOfDroppedSettings(want *receipt.Receipt) {
	hasOthers := slices.ContainsFunc(want.Images, func(entry receipt.Image) bool { return entry.Group != "" })
	if s.previous == nil || !hasOthers {
		return
	}
	var flags []string
	if s.previous.DockershimSocket && !want.DockershimSocket {
		flags = append(flags, "--dockershim-socket")
	}
	for _, name := range s.previous.Snapshotters {
		if !slices.Contains(want.Snapshotters, name) && name != s.Node.Snapshotter() {
			flags = append(flags, "--snapshotter "+name)
		}
	}
	if len(flags) > 0 {
		s.warnf("this bake drops %s for the whole node: pass it here too if another group needs it", strings.Join(flags, " "))
	}
}
