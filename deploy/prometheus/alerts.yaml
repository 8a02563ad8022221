# Alert rules for ranktape's metrics. Name this file under `rule_files` in prometheus.yml.
# ranktape waits for evidence before it opens a finding, so those rules have no `for`.
# A metrics file outlives its job, so each rule asks for a running job or for recent figures.
groups:
  - name: ranktape
    rules:
      - alert: RanktapeStraggler
        expr: |
          ranktape_open_finding_rank{kind="straggler"}
          and on (run, instance) time() - ranktape_updated_timestamp_seconds < 300
        labels:
          severity: warning
        annotations:
          summary: "Rank {{ $labels.rank }} on {{ $labels.host }} holds up {{ $labels.run }}."
          description: "The cause is {{ $labels.cause }}. For the line: ranktape watch {{ $labels.run }}"

      - alert: RanktapeSlowdown
        expr: |
          ranktape_open_finding_cost_seconds{kind=~"slowdown|slow_link"} > 0
          and on (run, instance) time() - ranktape_updated_timestamp_seconds < 300
        labels:
          severity: warning
        annotations:
          summary: "Each step of {{ $labels.run }} takes {{ $value | humanizeDuration }} longer than it did."
          description: "For the cause: ranktape watch {{ $labels.run }}"

      - alert: RanktapeHang
        expr: |
          (
            ranktape_open_finding_rank{kind="hang"}
            or on (run, instance, kind) ranktape_open_findings{kind="hang"} > 0
          )
          and on (run, instance) time() - ranktape_updated_timestamp_seconds < 300
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.run }} hangs{{ with $labels.rank }}, on rank {{ . }}{{ end }}."
          description: "For the line: ranktape report {{ $labels.run }}"

      - alert: RanktapeDeath
        expr: |
          (
            ranktape_open_finding_rank{kind=~"dead_rank|failed|killed|out_of_memory"}
            or on (run, instance, kind) ranktape_open_findings{kind=~"dead_rank|failed|killed|out_of_memory"} > 0
          )
          and on (run, instance) time() - ranktape_updated_timestamp_seconds < 3600
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.rank }}Rank {{ . }} of {{ end }}{{ $labels.run }} has died."
          description: "For the cause: ranktape report {{ $labels.run }}"

      - alert: RanktapeMemoryGrowth
        expr: |
          ranktape_open_finding_rank{kind="memory_growth"}
          and on (run, instance) time() - ranktape_updated_timestamp_seconds < 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The memory of rank {{ $labels.rank }} of {{ $labels.run }} keeps growing."
          description: "For when it will run out: ranktape report {{ $labels.run }}"

      - alert: RanktapeLowGoodput
        expr: |
          delta(ranktape_productive_seconds[1h]) / delta(ranktape_wall_seconds[1h]) < 0.5
          and on (run, instance) ranktape_wall_seconds > 3600
          and on (run, instance) ranktape_running == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the last hour of {{ $labels.run }} was productive."
          description: "For where the rest went: ranktape report {{ $labels.run }}"

      - alert: RanktapeSilent
        expr: |
          (time() - max by (run) (ranktape_updated_timestamp_seconds)) > 300 < 3600
          and on (run) ranktape_running == 1
        labels:
          severity: warning
        annotations:
          summary: "The metrics of {{ $labels.run }} are {{ $value | humanizeDuration }} old, and its job was not seen to end."
          description: "The job may have been killed with its monitor. To see: ranktape report {{ $labels.run }}"
