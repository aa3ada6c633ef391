# Prometheus alert rules, for the metrics of `redbrook console`.
groups:
  - name: redbrook
    rules:
      - alert: RedbrookStoreDown
        expr: redbrook_store_up == 0 or redbrook_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redbrook cannot reach its store. Run `redbrook doctor`.
      - alert: RedbrookJobNotRunning
        expr: sum by (name) (redbrook_job_state{state=~"failing|stalled"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.name }} is failing or stalled. `redbrook job status` says why."
      - alert: RedbrookJobFallingBehind
        expr: sum by (name) (redbrook_source_lag_records) > 10000 and sum by (name) (deriv(redbrook_source_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} is {{ $value | humanize }} records behind, and losing ground."
      - alert: RedbrookChangesBehind
        expr: redbrook_source_lag_seconds > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} is {{ $value | humanizeDuration }} behind its database, which keeps its log meanwhile."
      - alert: RedbrookWatermarkStuck
        expr: changes(redbrook_job_watermark_timestamp_seconds[30m]) == 0 and rate(redbrook_job_read_total[30m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} reads records, and no window closes. `redbrook job status` names the split."
      - alert: RedbrookJobRejectsRecords
        expr: rate(redbrook_job_rejected_total[10m]) > 0.01 * rate(redbrook_job_read_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.name }} rejects over 1% of its records. See `redbrook job dlq list`."
      - alert: RedbrookGroupHasNoConsumer
        expr: redbrook_group_consumers == 0 and redbrook_group_lag_messages > 0 and redbrook_group_lag_messages > redbrook_group_lag_messages offset 10m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages pile up for group {{ $labels.group }} of topic {{ $labels.topic }}, which has no consumer."
      - alert: RedbrookGroupGivesUpMessages
        expr: delta(redbrook_group_dead_letters[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} of topic {{ $labels.topic }} has new dead letters. See `redbrook queue dlq list`."
