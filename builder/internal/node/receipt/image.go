package receipt

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"

// The receipt's entries are the values of package state.
type (
	Image = state.Image
	Layer = state.Layer
	Pin   = state.Pin
)

// NewImage is [state.NewImage].
var NewImage = state.NewImage
