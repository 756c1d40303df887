// Package version names this build, for the CLI and the plugin alike.
package version

import (
	"regexp"
	"runtime/debug"
)

// Development is the version of a build that has no release's name. Raise it after each release.
const Development = "0.1.0-dev"

// stamp is set by make, with -ldflags -X.
var stamp string

// String returns the version without a leading "v", as X.Y.Z or X.Y.Z-dev: Packer accepts no other form.
func String() string {
	if stamp != "" {
		return Normalize(stamp)
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		return Normalize(info.Main.Version)
	}
	return Development
}

var semver = regexp.MustCompile(`^v?((?:0|[1-9]\d*)\.(?:0|[1-9]\d*)\.(?:0|[1-9]\d*))([-+].+)?$`)

// Normalize turns a tag or a Go module version into the form of [String].
// Pre-releases, pseudo-versions and modified trees all become X.Y.Z-dev.
func Normalize(v string) string {
	switch m := semver.FindStringSubmatch(v); {
	case m == nil || m[1] == "0.0.0":
		return Development
	case m[2] != "":
		return m[1] + "-dev"
	default:
		return m[1]
	}
}
