package bundle

import (
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"
)

// Digest identifies the set of images: it changes when an image, one of its names or one of its settings changes.
// Users name their AMIs by it, so any set that an earlier release could describe must keep its digest.
func (d Description) Digest() digest.Digest {
	var set strings.Builder
	fmt.Fprintln(&set, d.PauseName)
	for _, image := range d.Images {
		fmt.Fprintln(&set, image.Target.Digest, image.Pause, image.Fingerprint(), strings.Join(image.Names, " "))
		if len(image.Platforms) > 0 {
			fmt.Fprintln(&set, "only for", PlatformNames(image.Platforms))
		}
	}
	return digest.FromString(set.String())
}
