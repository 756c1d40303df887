// Package version names this build, for the CLI and the plugin alike.
package version

import (
	"regexp"
	"runtime/debug"
)

// Development is the version of a build that has no release's name. Raise it after each release.
const Development = "0.1.0-dev"

// CLITags are the build tags of a released CLI. gRPC's tracing uses text/template, which makes the linker keep
// every exported method of every type. That is a fifth of the program, which each node reads from a cold disk.
const CLITags = "grpcnotrace"

// GuestTags are those of the CLI that the plugin sends to a guest, which has no use for the large SDK for EC2.
const GuestTags = CLITags + ",noec2"

// stamp is set by [LinkerFlag]. Its form lets [OfProgram] find it: with -trimpath, Go records no -ldflags.
var stamp string

var stamped = regexp.MustCompile(`prebake-version:([\w.-]+):`)

// LinkerFlag returns the -ldflags that give a program the version v.
func LinkerFlag(v string) string {
	return "-X=github.com/packerpluginprebake/packer-plugin-prebake/internal/version.stamp=prebake-version:" + Normalize(v) + ":"
}

// String returns the version without a leading "v", as X.Y.Z or X.Y.Z-dev: Packer accepts no other form.
func String() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		info = &debug.BuildInfo{}
	}
	return OfProgram([]byte(stamp), info)
}

// OfProgram returns what [String] gives in a program, which may be for another platform, from its bytes and its build info.
func OfProgram(program []byte, info *debug.BuildInfo) string {
	if m := stamped.FindSubmatch(program); m != nil {
		return Normalize(string(m[1]))
	}
	return Normalize(info.Main.Version)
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
