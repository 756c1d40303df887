// Package nodepause spares a named group's bake the fetch of a pause image that it would not use.
package nodepause

import (
	"log/slog"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Keep returns s for a node that has a pause image. Unless s chooses a pause image, the result adopts the node's.
func Keep(s spec.Spec, logger *slog.Logger) spec.Spec {
	if s.Pause.IsChosen() {
		return s
	}
	if !s.Pause.Adopt {
		logger.Info("a named group keeps the node's pause image, so the default one is not fetched")
	}
	s.Pause = spec.Pause{Adopt: true}

	isApplication := slices.ContainsFunc(s.Images, func(image spec.Image) bool { return image.Source == spec.DefaultPauseImage })
	if s.Lock != nil && !isApplication { // a lock must have no entry to spare
		isPause := func(entry spec.Locked) bool { return entry.Source == spec.DefaultPauseImage }
		s.Lock = &spec.Lock{Images: slices.DeleteFunc(slices.Clone(s.Lock.Images), isPause)}
	}
	return s
}
