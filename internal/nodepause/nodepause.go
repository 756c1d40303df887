// Package nodepause spares a named group's bake the fetch of a pause image that it would not use.
package nodepause

import (
	"cmp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Keep returns s for a node that has a pause image. If s chooses none of its own, it adopts that one.
func Keep(s spec.Spec) spec.Spec {
	if !isDefault(s.Pause) {
		return s
	}
	s.Pause = spec.Pause{Adopt: true}

	isApplication := slices.ContainsFunc(s.Images, func(image spec.Image) bool { return image.Source == spec.DefaultPauseImage })
	if s.Lock != nil && !isApplication { // a lock must have no entry to spare
		isPause := func(entry spec.Locked) bool { return entry.Source == spec.DefaultPauseImage }
		s.Lock = &spec.Lock{Images: slices.DeleteFunc(slices.Clone(s.Lock.Images), isPause)}
	}
	return s
}

func isDefault(p spec.Pause) bool {
	return cmp.Or(p.Source, spec.DefaultPauseImage) == spec.DefaultPauseImage &&
		cmp.Or(p.Name, spec.DefaultPauseName) == spec.DefaultPauseName &&
		len(p.Aliases)+len(p.EKSRegions) == 0
}
