//go:build linux

package bench_test

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkNames measures what the names of eks_regions cost at each start of containerd.
func BenchmarkNames(b *testing.B) {
	const one, all = "one name for each image", "all regions"
	r := newRun(b, func(l *library) *set { return l.small(200) })
	r.heading()
	r.starts(one, "")
	log := r.starts(all, "all")
	r.row("containerd's start with `eks_regions: [all]`, until CRI answers", "s", all, one)
	for line := range strings.Lines(log) {
		if strings.HasPrefix(line, "warning: ") {
			fmt.Print("\nThe bake printed this ", line)
		}
	}
}

// starts bakes the set with these regions, times containerd's starts, and returns the bake's log.
func (r *run) starts(name, regions string) string {
	spec := fmt.Sprintf("version: 1\npause: {source: %s/pause:1}\nimages:\n", r.host)
	for _, image := range r.images(r.host) {
		spec += fmt.Sprintf("  - {source: %s, eks_regions: [%s]}\n", image, regions)
	}
	r.reset()
	r.node.WriteFile("/root/names.yaml", spec)
	baked := r.node.Run(guest + " bake -f /root/names.yaml")
	if baked.Code != 0 {
		r.b.Fatal(baked)
	}
	for range r.rounds {
		r.node.Must("systemctl stop containerd; systemctl reset-failed; sync")
		r.seconds(name, "systemctl start containerd; until crictl inspecti "+pauseName+" 2>&1; do sleep 0.05; done")
	}
	return baked.Stderr
}
