package builder

import (
	"cmp"
	"io"
	"maps"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

// WriteMetrics writes the diagnosis in Prometheus's text format. The zero Diagnosis, which [Diagnose] returns
// with an error, is that of an unhealthy node.
func (d Diagnosis) WriteMetrics(w io.Writer) error {
	families := []*dto.MetricFamily{
		gauge("prebake_healthy", "Whether the check ran, and found the node healthy.", sample(oneIf(d.Healthy))),
		gauge("prebake_baked", "Whether the node has a receipt that can be read.", sample(oneIf(d.Baked))),
		gauge("prebake_images", "Images that the node was baked with.", sample(float64(d.Images))),
		gauge("prebake_images_whole", "Baked images that were seen to be as baked.", sample(float64(d.WholeImages))),
		{
			Name:   new("prebake_repairs_total"),
			Help:   new("Images that have been restored on this node."),
			Type:   dto.MetricType_COUNTER.Enum(),
			Metric: []*dto.Metric{{Counter: &dto.Counter{Value: new(float64(d.Repairs))}}},
		},
	}
	if !d.LastRepair.IsZero() {
		families = append(families, gauge("prebake_last_repair_timestamp_seconds", "When an image was last restored.", sample(float64(d.LastRepair.Unix()))))
	}
	var bakes []*dto.Metric
	for _, group := range slices.Sorted(maps.Keys(d.Bakes)) {
		bakes = append(bakes, sample(1, label("digest", d.Bakes[group]), label("group", group)))
	}
	if len(bakes) > 0 {
		families = append(families, gauge("prebake_info", "The digest of the images that each group was baked with.", bakes...))
	}
	if len(d.Findings) > 0 {
		families = append(families, gauge("prebake_findings", "Findings of the check, by id.", findingSamples(d.Findings)...))
	}
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return nil
}

// findingSamples counts the findings of each ID and severity.
func findingSamples(findings []Finding) []*dto.Metric {
	counts := map[Finding]float64{}
	for _, f := range findings {
		counts[Finding{ID: f.ID, Severity: f.Severity}]++
	}
	byID := func(a, b Finding) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Severity, b.Severity)) }
	var samples []*dto.Metric
	for _, f := range slices.SortedFunc(maps.Keys(counts), byID) {
		samples = append(samples, sample(counts[f], label("id", f.ID), label("severity", string(f.Severity))))
	}
	return samples
}

func gauge(name, help string, samples ...*dto.Metric) *dto.MetricFamily {
	return &dto.MetricFamily{Name: &name, Help: &help, Type: dto.MetricType_GAUGE.Enum(), Metric: samples}
}

func sample(value float64, labels ...*dto.LabelPair) *dto.Metric {
	return &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: &value}}
}

func label(name, value string) *dto.LabelPair {
	return &dto.LabelPair{Name: &name, Value: &value}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
