rule_files: [../../../templates/monitoring/prebake-alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: 'prebake_healthy{instance="broken"}', values: 1 0x12}
      - {series: 'prebake_healthy{instance="repaired"}', values: 1x9 0 0 1}
      - {series: 'prebake_repairs_total{instance="again"}', values: 0 1 1 2 2 3x8}
      - {series: 'prebake_repairs_total{instance="once"}', values: 0 20x12}
      - {series: 'node_textfile_mtime_seconds{instance="stopped",file="/textfile/prebake.prom"}', values: 0x12}
      - {series: 'node_textfile_mtime_seconds{instance="running",file="/textfile/prebake.prom"}', values: 0+300x12}
      - {series: 'node_textfile_mtime_seconds{instance="stopped",file="/textfile/other.prom"}', values: 0x12}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="PrebakeNodeUnhealthy",instance="broken"}', value: 1}
          - {labels: '{alertname="PrebakeRepairsKeepComing",instance="again"}', value: 1}
          - {labels: '{alertname="PrebakeMetricsStale",instance="stopped"}', value: 1}
