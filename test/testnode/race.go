//go:build linux

package testnode

import (
	"runtime/debug"
	"slices"
)

// raceLog is where a race-built unit on the node reports, with its process ID added.
// A command reports on its standard error, and exits with 66.
const raceLog = "/var/log/race"

// raceBuilt reports whether the test was built with -race. Then so is [CLI].
func raceBuilt() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// failOnRaces makes the test fail if a unit of the node, such as the guard, has found a data race.
func (n *Node) failOnRaces() {
	n.WriteFile("/etc/systemd/system.conf.d/race.conf", "[Manager]\nDefaultEnvironment=GORACE=log_path="+raceLog+"\n")
	n.t.Cleanup(func() {
		if report := n.Run("cat " + raceLog + ".*").Stdout; report != "" {
			n.t.Fatalf("on the node:\n%s", report)
		}
	})
}
