package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Release is a version of containerd itself, not of its config format.
type Release struct{ Major, Minor, Patch int }

// ParseRelease reads a version such as "v1.7.32", "1.6.20~ds1" or "2.2.10+unknown",
// or finds it in the output of "containerd --version".
func ParseRelease(s string) (Release, error) {
	for word := range strings.FieldsSeq(s) {
		if epoch, rest, ok := strings.Cut(word, ":"); ok && !strings.ContainsFunc(epoch, unicode.IsLetter) {
			word = rest
		}
		var r Release
		if n, _ := fmt.Sscanf(strings.TrimPrefix(word, "v"), "%d.%d.%d", &r.Major, &r.Minor, &r.Patch); n >= 2 && r.Major > 0 {
			return r, nil
		}
	}
	return Release{}, fmt.Errorf("no containerd version, such as 1.7.32, in %q", strings.TrimSpace(s))
}

// AtLeast reports whether r is the given release or a later one.
func (r Release) AtLeast(major, minor, patch int) bool {
	return slices.Compare([]int{r.Major, r.Minor, r.Patch}, []int{major, minor, patch}) >= 0
}

func (r Release) String() string { return fmt.Sprintf("%d.%d.%d", r.Major, r.Minor, r.Patch) }

// HasBackport reports whether r has a change that arrived in 1.6.patch16 and 1.7.patch17.
func (r Release) HasBackport(patch16, patch17 int) bool {
	if r.AtLeast(1, 7, 0) {
		return r.AtLeast(1, 7, patch17)
	}
	return r.AtLeast(1, 6, patch16)
}

// newestVersion returns the highest config version that r knows.
// https://github.com/containerd/containerd/blob/v2.2.10/version/version.go
// https://github.com/containerd/containerd/blob/v2.4.2/version/version.go
func (r Release) newestVersion() int {
	switch {
	case r.AtLeast(2, 3, 0):
		return 4
	case r.AtLeast(2, 0, 0):
		return 3
	default:
		return 2
	}
}

// defaultSandboxImage returns the image that r uses if its config names none. Each release has it in one of these files:
// https://github.com/containerd/containerd/blob/v1.7.32/pkg/cri/config/config_unix.go
// https://github.com/containerd/containerd/blob/v2.4.2/internal/cri/config/config.go
func (r Release) defaultSandboxImage() string {
	switch {
	case r.AtLeast(2, 3, 0):
		return "registry.k8s.io/pause:3.10.2"
	case r.AtLeast(2, 2, 0):
		return "registry.k8s.io/pause:3.10.1"
	case r.AtLeast(2, 0, 0):
		return "registry.k8s.io/pause:3.10"
	case r.AtLeast(1, 7, 0):
		return "registry.k8s.io/pause:3.8"
	case r.AtLeast(1, 6, 9):
		return "registry.k8s.io/pause:3.6"
	case r.AtLeast(1, 6, 0):
		return "k8s.gcr.io/pause:3.6"
	default:
		return "k8s.gcr.io/pause:3.5"
	}
}
