package image

import (
	"fmt"

	"github.com/distribution/reference"
)

// NormalizeName returns the name under which CRI looks an image up: "busybox" is
// "docker.io/library/busybox:latest", and a name with both tag and digest loses its tag.
func NormalizeName(name string) (string, error) {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("image name %q: %w", name, err)
	}
	return ref.String(), nil
}
