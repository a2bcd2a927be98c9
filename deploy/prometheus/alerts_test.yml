# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: every replica goes away
    interval: 1m
    input_series:
      - {series: 'driftchain_model_phase{model="good",phase="running"}', values: 1x5 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: DriftchainDown, exp_alerts: []}
      - eval_time: 9m
        alertname: DriftchainDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No driftchain replica is being scraped.}

  - name: no replica was ever scraped
    alert_rule_test:
      - eval_time: 3m
        alertname: DriftchainDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No driftchain replica is being scraped.}

  - name: a sound deployment hides nothing of another with the same model
    interval: 1m
    input_series:
      - {series: 'driftchain_model_phase{namespace="test",job="a",model="m",phase="running"}', values: 1x12}
      - {series: 'driftchain_model_phase{namespace="live",job="a",model="m",phase="running"}', values: 0x12}
      - {series: 'driftchain_model_phase{namespace="test",job="b",model="m",phase="running"}', values: 1x5 stale}
    alert_rule_test:
      - eval_time: 9m
        alertname: DriftchainModelNotRunning
        exp_alerts:
          - exp_labels: {namespace: live, job: a, model: m, severity: critical}
            exp_annotations: {summary: No replica is running the model m.}
      - eval_time: 9m
        alertname: DriftchainDown
        exp_alerts:
          - exp_labels: {namespace: test, job: b, severity: critical}
            exp_annotations: {summary: No driftchain replica is being scraped.}

  - name: a handover is quiet, and a model with no owner is not
    interval: 1m
    input_series:
      - {series: 'driftchain_model_phase{model="good",phase="running",instance="a"}', values: 1 1 0x10}
      - {series: 'driftchain_model_phase{model="good",phase="running",instance="b"}', values: 0 0 0 1x9}
      - {series: 'driftchain_model_phase{model="bad",phase="running",instance="a"}', values: 1 1 0x10}
      - {series: 'driftchain_model_phase{model="bad",phase="running",instance="b"}', values: 0x12}
    alert_rule_test:
      - {eval_time: 3m, alertname: DriftchainModelNotRunning, exp_alerts: []}
      - eval_time: 5m
        alertname: DriftchainModelNotRunning
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: No replica is running the model bad.}

  - name: shards are counted over all replicas
    interval: 1m
    input_series:
      - {series: 'driftchain_shards{model="good",state="all",instance="a"}', values: 2x10}
      - {series: 'driftchain_shards{model="good",state="running",instance="a"}', values: 1x10}
      - {series: 'driftchain_shards{model="good",state="running",instance="b"}', values: 1x10}
      - {series: 'driftchain_shards{model="bad",state="all",instance="a"}', values: 2x10}
      - {series: 'driftchain_shards{model="bad",state="running",instance="a"}', values: 1x10}
    alert_rule_test:
      - eval_time: 5m
        alertname: DriftchainShardNotRunning
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: A shard of the model bad is not running.}

  - name: the API is stale or failing, and a caller's bad requests are neither
    interval: 1m
    input_series:
      - {series: 'driftchain_api_stale_seconds{model="good"}', values: 0.4x12}
      - {series: 'driftchain_api_stale_seconds{model="bad"}', values: 0+60x12}
      - {series: 'driftchain_api_requests_total{model="good",code="400"}', values: 0+100x12}
      - {series: 'driftchain_api_requests_total{model="bad",code="200"}', values: 0+100x12}
      - {series: 'driftchain_api_requests_total{model="bad",code="503"}', values: 0+5x12}
    alert_rule_test:
      - eval_time: 10m
        alertname: DriftchainScoresStale
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: A replica scores with a copy of the model bad that is over a minute old.}
      - eval_time: 10m
        alertname: DriftchainRequestsFailing
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: Over 1% of the requests to score with the model bad fail.}

  - name: an idle model is not a stalled one
    interval: 1m
    input_series:
      - {series: 'driftchain_lag_records{model="idle"}', values: 0x10}
      - {series: 'driftchain_commit_duration_seconds_count{model="idle"}', values: 7x10}
      - {series: 'driftchain_lag_records{model="good"}', values: 50x10}
      - {series: 'driftchain_commit_duration_seconds_count{model="good"}', values: 0+60x10}
      - {series: 'driftchain_lag_records{model="bad"}', values: 50x10}
      - {series: 'driftchain_commit_duration_seconds_count{model="bad"}', values: 7x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: DriftchainStalled, exp_alerts: []}
      - eval_time: 8m
        alertname: DriftchainStalled
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: The model bad has input waiting and commits nothing.}

  - name: a backlog that shrinks is fine
    interval: 1m
    input_series:
      - {series: 'driftchain_lag_records{model="good"}', values: 900000-10000x30}
      - {series: 'driftchain_lag_records{model="bad"}', values: 20000+10000x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: DriftchainFallingBehind, exp_alerts: []}
      - eval_time: 20m
        alertname: DriftchainFallingBehind
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: The lag of the model bad keeps growing.}

  - name: one gap is enough
    interval: 1m
    input_series:
      - {series: 'driftchain_errors_total{model="bad",kind="gap"}', values: 0x4 1x30}
      - {series: 'driftchain_errors_total{model="good",kind="transaction"}', values: 0x4 1x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: DriftchainInputLost, exp_alerts: []}
      - eval_time: 6m
        alertname: DriftchainInputLost
        exp_alerts:
          - exp_labels: {model: bad, severity: critical}
            exp_annotations: {summary: Input of the model bad was deleted before it was read.}
      - {eval_time: 25m, alertname: DriftchainInputLost, exp_alerts: []}

  - name: one failed transaction is part of any failover
    interval: 1m
    input_series:
      - {series: 'driftchain_errors_total{model="good",kind="transaction"}', values: 0x4 1x15}
      - {series: 'driftchain_errors_total{model="bad",kind="restore"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: DriftchainErrors, exp_alerts: []}
      - eval_time: 10m
        alertname: DriftchainErrors
        exp_alerts:
          - exp_labels: {model: bad, kind: restore, severity: warning}
            exp_annotations: {summary: The model bad keeps meeting restore errors.}

  - name: rejects count against the events, even where there are none
    interval: 1m
    input_series:
      - {series: 'driftchain_events_total{model="good"}', values: 0+1000x30}
      - {series: 'driftchain_rejects_total{model="good",reason="bad_json"}', values: 0+2x30}
      - {series: 'driftchain_events_total{model="bad"}', values: 0x30}
      - {series: 'driftchain_rejects_total{model="bad",reason="bad_json"}', values: 0+2x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: DriftchainRejects, exp_alerts: []}
      - eval_time: 20m
        alertname: DriftchainRejects
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: The model bad rejects over 1% of its input.}

  - name: labels that match no event
    interval: 1m
    input_series:
      - {series: 'driftchain_labels_learned_total{model="good"}', values: 0+100x60}
      - {series: 'driftchain_labels_unmatched_total{model="good"}', values: 0+1x60}
      - {series: 'driftchain_labels_learned_total{model="bad"}', values: 0+100x60}
      - {series: 'driftchain_labels_unmatched_total{model="bad"}', values: 0+50x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: DriftchainLabelsUnmatched, exp_alerts: []}
      - eval_time: 45m
        alertname: DriftchainLabelsUnmatched
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: Many labels of the model bad find no event.}

  - name: the waiting events fill their room
    interval: 1m
    input_series:
      - {series: 'driftchain_waiting_fullness{model="good"}', values: 0.5x20}
      - {series: 'driftchain_waiting_sample_rate{model="good"}', values: 1x20}
      - {series: 'driftchain_waiting_fullness{model="bad"}', values: 0.7+0.02x10 0.6x10}
      - {series: 'driftchain_waiting_sample_rate{model="bad"}', values: 1x10 0.8x10}
    alert_rule_test:
      - {eval_time: 8m, alertname: DriftchainWaitingNearlyFull, exp_alerts: []}
      - eval_time: 18m
        alertname: DriftchainWaitingNearlyFull
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "The events that wait for labels in the model bad have little room left, or none."}

  - name: late chargebacks are weighed against the chargebacks, and not against all payments
    interval: 1m
    input_series:
      - {series: 'driftchain_labels_learned_total{model="good"}', values: 0+1000x60}
      - {series: 'driftchain_labels_assumed_total{model="good"}', values: 0x60}
      - {series: 'driftchain_labels_too_late_total{model="good"}', values: 0+1x60}
      - {series: 'driftchain_labels_learned_total{model="bad"}', values: 0+1000x60}
      - {series: 'driftchain_labels_assumed_total{model="bad"}', values: 0+990x60}
      - {series: 'driftchain_labels_too_late_total{model="bad"}', values: 0+1x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: DriftchainLabelsTooLate
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: Over 1% of the labels of the model bad come too late to be learned.}

  - name: a drift that the model soon absorbs wakes nobody
    interval: 1m
    input_series:
      - {series: 'driftchain_quality_alarm{model="good",test="cusum"}', values: _ 1x5 stale}
      - {series: 'driftchain_quality_alarm{model="good",test="cusum",stream="store-4"}', values: 1x20}
      - {series: 'driftchain_quality_alarm{model="bad",test="ranking"}', values: _ 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: DriftchainModelDrift, exp_alerts: []}
      - eval_time: 15m
        alertname: DriftchainModelDrift
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: The answers of the model bad got worse and have not recovered.}

  - name: a stream's alert ends with its episode
    interval: 1m
    input_series:
      - {series: 'driftchain_quality_alarm{model="bad",test="cusum",stream="store-4"}', values: 1x15 stale}
    alert_rule_test:
      - {eval_time: 5m, alertname: DriftchainStreamDrift, exp_alerts: []}
      - eval_time: 12m
        alertname: DriftchainStreamDrift
        exp_alerts:
          - exp_labels: {model: bad, stream: store-4, severity: info}
            exp_annotations: {summary: The answers for the stream store-4 of bad got worse and have not recovered.}
      - {eval_time: 17m, alertname: DriftchainStreamDrift, exp_alerts: []}

  - name: worse than the class shares for hours
    interval: 1m
    input_series:
      - {series: 'driftchain_log_loss{model="good",predictor="served"}', values: 0.4x500}
      - {series: 'driftchain_log_loss{model="good",predictor="majority"}', values: 0.6x500}
      - {series: 'driftchain_log_loss{model="bad",predictor="served"}', values: 0.7x500}
      - {series: 'driftchain_log_loss{model="bad",predictor="majority"}', values: 0.6x500}
    alert_rule_test:
      - {eval_time: 3h, alertname: DriftchainWorseThanBaseline, exp_alerts: []}
      - eval_time: 7h
        alertname: DriftchainWorseThanBaseline
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: The model bad predicts worse than the class shares alone.}

  - name: a fault of the input is named
    interval: 1m
    input_series:
      - {series: 'driftchain_input_alarm{model="good",test="no_labels"}', values: 1x2 stale}
      - {series: 'driftchain_input_alarm{model="bad",test="unit",field="amount",stream="store-4"}', values: 1x10}
      - {series: 'driftchain_input_alarm{model="bad",test="rejects"}', values: 1x10}
    alert_rule_test:
      - eval_time: 7m
        alertname: DriftchainInputBroken
        exp_alerts:
          - exp_labels: {model: bad, test: unit, field: amount, stream: store-4, severity: warning}
            exp_annotations: {summary: "The input of the model bad has a fault: unit, in the field amount, in the stream store-4."}
          - exp_labels: {model: bad, test: rejects, severity: warning}
            exp_annotations: {summary: "The input of the model bad has a fault: rejects."}

  - name: the input stops, and not because it is night
    interval: 10m
    input_series:
      - {series: 'driftchain_events_total{model="good"}', values: 0+100x20 2000x60 2000+100x82 10200x30}
      - {series: 'driftchain_events_total{model="bad"}', values: 0+100x164 16400x30}
    alert_rule_test:
      - eval_time: 30h
        alertname: DriftchainNoInput
        exp_alerts:
          - exp_labels: {model: bad, severity: warning}
            exp_annotations: {summary: "The model bad has answered no event for an hour, at a time when it usually does."}

  - name: the answers lose their certainty, and the labels their pace
    interval: 5m
    input_series:
      - {series: 'driftchain_expected_auc{model="good",estimate="value"}', values: 0.9x240 0.86x12}
      - {series: 'driftchain_expected_auc{model="good",estimate="high"}', values: 0.92x240 0.88x12}
      - {series: 'driftchain_expected_auc{model="bad",estimate="value"}', values: 0.9x240 0.6x12}
      - {series: 'driftchain_expected_auc{model="bad",estimate="high"}', values: 0.92x240 0.63x12}
      - {series: 'driftchain_quality_age_seconds{model="good"}', values: 432000x130 432000+300x122}
      - {series: 'driftchain_quality_age_seconds{model="bad"}', values: 3600x130 3600+300x122}
    alert_rule_test:
      - eval_time: 21h
        alertname: DriftchainExpectedDrop
        exp_alerts:
          - exp_labels: {model: bad, severity: info}
            exp_annotations: {summary: The model bad is far less sure of its answers than it has been all week.}
      - eval_time: 21h
        alertname: DriftchainQualityStale
        exp_alerts:
          - exp_labels: {model: bad, severity: info}
            exp_annotations: {summary: The quality figures of the model bad are about far older events than usual.}
