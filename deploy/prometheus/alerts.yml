# docs/reference/metrics.md has a runbook entry for each alert, under the alert's name.
# A deployment is known by cluster, namespace and job, whichever of these your Prometheus sets.
groups:
  - name: driftchain-health
    rules:
      - alert: DriftchainDown
        expr: >-
          count by (cluster, namespace, job) (last_over_time(driftchain_model_phase[1d]))
          unless count by (cluster, namespace, job) (driftchain_model_phase)
          or absent(last_over_time(driftchain_model_phase[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No driftchain replica is being scraped.

      - alert: DriftchainModelNotRunning
        expr: sum by (cluster, namespace, job, model) (driftchain_model_phase{phase="running"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is running the model {{ $labels.model }}.

      - alert: DriftchainShardNotRunning
        expr: >-
          0 < sum by (cluster, namespace, job, model) (driftchain_shards{state="running"})
          < min by (cluster, namespace, job, model) (driftchain_shards{state="all"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A shard of the model {{ $labels.model }} is not running.

      - alert: DriftchainScoresStale
        expr: max by (cluster, namespace, job, model) (driftchain_api_stale_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A replica scores with a copy of the model {{ $labels.model }} that is over a minute old.

      - alert: DriftchainRequestsFailing
        expr: >-
          sum by (cluster, namespace, job, model) (rate(driftchain_api_requests_total{code=~"5.."}[5m]))
          > 0.01 * sum by (cluster, namespace, job, model) (rate(driftchain_api_requests_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the requests to score with the model {{ $labels.model }} fail.

      - alert: DriftchainStalled
        expr: >-
          sum by (cluster, namespace, job, model) (driftchain_lag_records) > 0
          and sum by (cluster, namespace, job, model) (increase(driftchain_commit_duration_seconds_count[3m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The model {{ $labels.model }} has input waiting and commits nothing.

      - alert: DriftchainFallingBehind
        expr: >-
          sum by (cluster, namespace, job, model) (driftchain_lag_records) > 10000
          and sum by (cluster, namespace, job, model) (deriv(driftchain_lag_records[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The lag of the model {{ $labels.model }} keeps growing.

      - alert: DriftchainInputLost
        expr: sum by (cluster, namespace, job, model) (increase(driftchain_errors_total{kind="gap"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Input of the model {{ $labels.model }} was deleted before it was read.

      - alert: DriftchainErrors
        expr: sum by (cluster, namespace, job, model, kind) (increase(driftchain_errors_total{kind!="gap"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} keeps meeting {{ $labels.kind }} errors.

      - alert: DriftchainRejects
        expr: >-
          sum by (cluster, namespace, job, model) (rate(driftchain_rejects_total[10m]))
          > 0.01 * sum by (cluster, namespace, job, model) (rate(driftchain_events_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} rejects over 1% of its input.

      - alert: DriftchainInputBroken
        expr: max by (cluster, namespace, job, model, test, stream, field) (driftchain_input_alarm) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The input of the model {{ $labels.model }} has a fault: {{ $labels.test }}
            {{- with $labels.field }}, in the field {{ . }}{{ end }}
            {{- with $labels.stream }}, in the stream {{ . }}{{ end }}.

      - alert: DriftchainNoInput
        expr: >-
          sum by (cluster, namespace, job, model) (increase(driftchain_events_total[1h])) == 0
          and sum by (cluster, namespace, job, model) (increase(driftchain_events_total[1d])) > 500
          unless sum by (cluster, namespace, job, model) (increase(driftchain_events_total[1h] offset 1d)) < 20
          unless sum by (cluster, namespace, job, model) (increase(driftchain_events_total[1h] offset 1w)) < 20
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} has answered no event for an hour, at a time when it usually does.

      - alert: DriftchainLabelsUnmatched
        expr: >-
          sum by (cluster, namespace, job, model) (rate(driftchain_labels_unmatched_total[1h]))
          > 0.1 * sum by (cluster, namespace, job, model) (rate(driftchain_labels_learned_total[1h]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Many labels of the model {{ $labels.model }} find no event.

      - alert: DriftchainWaitingNearlyFull
        expr: >-
          max by (cluster, namespace, job, model) (driftchain_waiting_fullness) > 0.8
          or max by (cluster, namespace, job, model) (driftchain_waiting_sample_rate) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The events that wait for labels in the model {{ $labels.model }} have little room left, or none.

      - alert: DriftchainLabelsTooLate
        expr: >-
          sum by (cluster, namespace, job, model) (increase(driftchain_labels_too_late_total[6h]))
          > 0.01 * sum by (cluster, namespace, job, model) (
            increase(driftchain_labels_learned_total[6h]) - increase(driftchain_labels_assumed_total[6h]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the labels of the model {{ $labels.model }} come too late to be learned.

  - name: driftchain-quality
    rules:
      - alert: DriftchainModelDrift
        expr: max by (cluster, namespace, job, model) (driftchain_quality_alarm{stream=""}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The answers of the model {{ $labels.model }} got worse and have not recovered.

      - alert: DriftchainStreamDrift
        expr: max by (cluster, namespace, job, model, stream) (driftchain_quality_alarm{stream!=""}) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: The answers for the stream {{ $labels.stream }} of {{ $labels.model }} got worse and have not recovered.

      - alert: DriftchainWorseThanBaseline
        expr: >-
          max by (cluster, namespace, job, model) (avg_over_time(driftchain_log_loss{predictor="served"}[6h]))
          > 1.05 * max by (cluster, namespace, job, model) (avg_over_time(driftchain_log_loss{predictor="majority"}[6h]))
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} predicts worse than the class shares alone.

      - alert: DriftchainExpectedDrop
        expr: >-
          max by (cluster, namespace, job, model) (driftchain_expected_auc{estimate="high"})
          < avg by (cluster, namespace, job, model) (quantile_over_time(0.1, driftchain_expected_auc{estimate="value"}[7d])) - 0.05
          or max by (cluster, namespace, job, model) (driftchain_expected_accuracy{estimate="high"})
          < avg by (cluster, namespace, job, model) (quantile_over_time(0.1, driftchain_expected_accuracy{estimate="value"}[7d])) - 0.05
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The model {{ $labels.model }} is far less sure of its answers than it has been all week.

      - alert: DriftchainQualityStale
        expr: >-
          max by (cluster, namespace, job, model) (driftchain_quality_age_seconds)
          > 2 * max by (cluster, namespace, job, model) (quantile_over_time(0.5, driftchain_quality_age_seconds[7d])) + 6 * 3600
        for: 30m
        labels: {severity: info}
        annotations:
          summary: The quality figures of the model {{ $labels.model }} are about far older events than usual.
