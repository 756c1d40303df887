# Alert rules for the metrics that prebake-metrics.timer writes. Name this file under rule_files in prometheus.yml.
# For the Prometheus Operator, put its content under the spec of a PrometheusRule.
groups:
  - name: prebake
    rules:
      # The delay spans three checks, so that the guard has time to repair the node.
      - alert: PrebakeNodeUnhealthy
        expr: prebake_healthy == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} may need a registry to start pods. Run `prebake doctor` on the node."

      - alert: PrebakeRepairsKeepComing
        # One loss of containerd's store restores many images at once, so this counts the occasions and not the images.
        expr: changes(prebake_repairs_total[6h]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "Something keeps deleting baked images on {{ $labels.instance }}. Run `journalctl -t prebake` on the node."

      - alert: PrebakeMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?prebake[.]prom"} > 30 * 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "prebake's check has stopped running on {{ $labels.instance }}. Run `systemctl status prebake-metrics` on the node."
