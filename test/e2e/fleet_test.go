//go:build linux

package e2e_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// samples returns each series that Prometheus's own parser finds in text, with its labels' values after its name.
func samples(t *testing.T, text string) map[string]float64 {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	values := map[string]float64{}
	for name, family := range families {
		for _, metric := range family.GetMetric() {
			series := name
			for _, label := range metric.GetLabel() {
				series += " " + label.GetValue()
			}
			values[series] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return values
}

func (r *rig) expectMetrics(command string, code int, want map[string]float64) map[string]float64 {
	r.t.Helper()
	result := r.Run(command)
	got := samples(r.t, result.Stdout)
	for series, value := range want {
		if actual, found := got[series]; !found || actual != value || result.Code != code {
			r.t.Fatalf("want %s %v and exit %d, got %s", series, value, code, result)
		}
	}
	return got
}

func TestMetrics(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	const metrics = "prebake doctor --metrics"
	r.expectMetrics(metrics, 0, map[string]float64{"prebake_healthy": 1, "prebake_images": 2, "prebake_images_whole": 2, "prebake_repairs_total": 0})

	r.Must("systemctl stop prebake-guard")
	r.Must("prebake doctor")
	r.contains(r.Run("prebake doctor --strict").Stdout, "unhealthy: guard-not-running")
	r.expectMetrics(metrics+" --strict", 1, map[string]float64{"prebake_healthy": 0, "prebake_findings guard-not-running warning": 1})

	r.Must("crictl rmi " + r.app)
	r.expectMetrics(metrics, 1, map[string]float64{"prebake_healthy": 0, "prebake_images_whole": 1, "prebake_findings baked-image-incomplete error": 1})
	r.Must("prebake repair")
	got := r.expectMetrics(metrics, 0, map[string]float64{"prebake_healthy": 1, "prebake_repairs_total": 1})
	if got, want := got["prebake_last_repair_timestamp_seconds"], r.doctor().LastRepair.Unix(); int64(got) != want || want <= 0 {
		t.Errorf("the last repair was at %d, and the metric says %v", want, got)
	}

	// A check that cannot run must not leave a collector with an empty file.
	r.expectMetrics("setpriv --reuid 1000 "+metrics, 1, map[string]float64{"prebake_healthy": 0})
}

func TestANodeSaysWhichBakeItRuns(t *testing.T) {
	r := booted(t, "2.4")
	// Packer's data source gives the digest of builder.Lock, as this command does.
	lockDigest := func(args string) string {
		var locked struct{ Digest string }
		if err := json.Unmarshal([]byte(r.Must("cd $(mktemp -d); "+prebake+" lock --json "+args)), &locked); err != nil {
			t.Fatal(err)
		}
		return strings.TrimPrefix(locked.Digest, "sha256:")
	}
	expect := func(want map[string]string) {
		t.Helper()
		for _, command := range []string{"cat /var/lib/prebake/receipt.json", "prebake list --json", "prebake doctor --json"} {
			var got struct{ Bakes map[string]string }
			if err := json.Unmarshal([]byte(r.Must(command)), &got); err != nil || !maps.Equal(got.Bakes, want) {
				t.Fatalf("%s: got %v, %v, want %v", command, got.Bakes, err, want)
			}
		}
		for group, digest := range want {
			r.contains(r.Must("prebake list"), group+": "+digest)
			r.expectMetrics("prebake doctor --metrics", 0, map[string]float64{"prebake_info " + digest + " " + group: 1})
		}
	}
	r.bake("")
	base := lockDigest("--pause-image " + r.pause)
	expect(map[string]string{"default": base})

	r.Must(prebake + " fetch -o /var/tmp/team.tar --adopt-pause " + r.app + "; " + prebake + " install --group team /var/tmp/team.tar")
	expect(map[string]string{"default": base, "team": lockDigest("--adopt-pause " + r.app)})

	r.Must("prebake forget " + r.app)
	expect(map[string]string{"default": base})
}

func TestTheTimerFeedsTheTextfileCollector(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard " + r.app)
	for _, unit := range []string{"prebake-metrics.service", "prebake-metrics.timer"} {
		r.WriteFile("/etc/systemd/system/"+unit, string(value[[]byte](t)(os.ReadFile(filepath.Join(testnode.Checkout(t), "templates/monitoring", unit)))))
	}
	r.equal("what systemd says of the units", r.Must("systemd-analyze verify /etc/systemd/system/prebake-metrics.* 2>&1"), "")
	const file = "/var/lib/node_exporter/textfile_collector/prebake.prom"
	r.Must("systemctl enable --now prebake-metrics.timer; systemctl start prebake-metrics")
	r.expectMetrics("cat "+file, 0, map[string]float64{"prebake_healthy": 1})
	r.Must("crictl rmi " + r.app + "; systemctl start prebake-metrics")
	r.expectMetrics("cat "+file, 0, map[string]float64{"prebake_healthy": 0})
}
