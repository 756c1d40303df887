package builder

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// WriteMetrics writes the diagnosis in Prometheus's text format. The zero Diagnosis, which [Diagnose] returns
// with an error, is that of an unhealthy node.
func (d Diagnosis) WriteMetrics(w io.Writer) error {
	var text strings.Builder
	describe := func(name, kind, help string) {
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	single := func(name, kind, help string, value int64) {
		describe(name, kind, help)
		fmt.Fprintln(&text, name, value)
	}
	single("prebake_healthy", "gauge", "Whether the check ran, and found the node healthy.", oneIf(d.Healthy))
	single("prebake_baked", "gauge", "Whether the node has a receipt that can be read.", oneIf(d.Baked))
	single("prebake_images", "gauge", "Images that the node was baked with.", int64(d.Images))
	single("prebake_images_whole", "gauge", "Baked images that were seen to be as baked.", int64(d.WholeImages))
	single("prebake_repairs_total", "counter", "Images that have been restored on this node.", int64(d.Repairs))
	if !d.LastRepair.IsZero() {
		single("prebake_last_repair_timestamp_seconds", "gauge", "When an image was last restored.", d.LastRepair.Unix())
	}

	counts := map[string]int{}
	for _, f := range d.Findings {
		counts[fmt.Sprintf("{id=%q,severity=%q}", f.ID, f.Severity)]++
	}
	if len(counts) > 0 {
		describe("prebake_findings", "gauge", "Findings of the check, by id.")
	}
	for _, labels := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintln(&text, "prebake_findings"+labels, counts[labels])
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
