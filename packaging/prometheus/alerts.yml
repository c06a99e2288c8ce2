groups:
  - name: mcpbox
    rules:
      - alert: McpboxDaemonDown
        expr: up{job="mcpbox"} == 0
        for: 5m
        annotations:
          summary: "New runs on {{ $labels.instance }} do not report to the daemon"
      - alert: McpboxManyDenials
        # A new series counts whole: increase() misses what it held at its first scrape.
        expr: |
          sum by (instance, server) (
            (mcpbox_verdicts_total{verdict="blocked"} unless mcpbox_verdicts_total offset 10m)
            or increase(mcpbox_verdicts_total{verdict="blocked"}[10m])
          ) > 20
        annotations:
          summary: "{{ $labels.server }} keeps being refused: see mcpbox log --verdict blocked"
      - alert: McpboxLowTrust
        expr: mcpbox_trust < 500
        annotations:
          summary: "The trust score of {{ $labels.server }} is {{ $value }}"
      - alert: McpboxRecordsLost
        expr: |
          (
            (mcpbox_lost_records_total unless mcpbox_lost_records_total offset 10m)
            or increase(mcpbox_lost_records_total[10m])
          ) > 0
        annotations:
          summary: "The log of {{ $labels.server }} is missing records"
      - alert: McpboxExportDropping
        expr: increase(mcpbox_export_dropped_total[10m]) > 0
        annotations:
          summary: "{{ $labels.exporter }} is not getting every record"
      - alert: McpboxUnconfinedRuns
        expr: mcpbox_sandboxes{engine=~"none|landlock"} > 0
        for: 15m
        annotations:
          summary: "Servers run with the {{ $labels.engine }} engine, which has no gate"
