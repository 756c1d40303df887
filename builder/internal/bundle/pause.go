package bundle

import (
	"slices"
	"strings"
)

// A bundle that does not state whether its pause image was chosen has chosen it unless it has exactly these values.
// They are part of the file format, so they stay as they are when prebake's default pause image changes.
const (
	impliedPauseRepository = "public.ecr.aws/eks-distro/kubernetes/pause"
	impliedPauseSource     = impliedPauseRepository + ":3.10"
	impliedPauseName       = "localhost/kubernetes/pause:latest"
)

// ChoosesPause reports whether the bundle's maker chose its pause image or that image's name.
func (d Description) ChoosesPause() bool {
	if d.PauseChoice != nil {
		return *d.PauseChoice
	}
	isAlias := func(name string) bool {
		return name != impliedPauseName && name != impliedPauseSource && !strings.HasPrefix(name, impliedPauseRepository+"@")
	}
	isOther := func(image Image) bool {
		return image.Pause && (image.Source != impliedPauseSource || slices.ContainsFunc(image.Names, isAlias))
	}
	return d.PauseName != impliedPauseName || slices.ContainsFunc(d.Images, isOther)
}

// WithPauseChosen records whether the pause image was chosen. It states that only where the bundle would otherwise be
// read differently, so that all other bundles keep their bytes.
func (d Description) WithPauseChosen(chosen bool) Description {
	if d.PauseChoice = nil; d.ChoosesPause() != chosen {
		d.PauseChoice = &chosen
	}
	return d
}
