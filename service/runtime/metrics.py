"""Prometheus metrics. Each scrape reads the models' status afresh, so retired streams and lost models vanish."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from driftchain.service.monitoring.alarms import ANSWERS
from driftchain.service.monitoring.dates import seconds_of
from driftchain.service.runtime.status import PHASES, ModelStatus
from driftchain.streams.decode.refusals import Code, Skip

MAX_CLASSES = 20
_SCOPES = ("model", "stream")
_REJECT_CODES = (*get_args(Code), "ambiguous_label", "ambiguous_record", "too_many_classes", "internal_error", "gap")
_ERROR_KINDS = ("transaction", "restore", "gap", "snapshot", "trim", "follow", "internal")

_COUNTERS = {
    "events": "Events answered.",
    "events_repeated": "Events that came again with the same id and content; answered, and not learned again.",
    "events_flagged": "Events flagged under threshold or flag_rate.",
    "labels_learned": "Labels learned.",
    "labels_duplicate": "Labels that said what an earlier one had; not learned again.",
    "labels_corrected": "Labels that replaced another.",
    "labels_too_late": "Labels and corrections that came after their event's wait; not learned.",
    "labels_guessed": "Events learned as the slow or silent class before any label said so.",
    "relearnings": "Times that the stored events were learned again from the start.",
    "labels_unmatched": "Labels that expired with no event.",
    "labels_late": "Labels learned after their event's step had closed.",
    "labels_assumed": "Labels taken from unlabelled_as.",
    "events_expired": "Events whose label never came.",
    "events_sampled_out": "Events answered but not kept for their label, because too many were waiting.",
    "times_ignored": "Event times too far from their neighbours to be believed.",
    "streams_retired": "Idle streams that gave up their slot.",
    "columns_retired": "Idle columns that gave up their slot.",
    "classes_retired": "Rare classes that were idle for long, and are no longer predicted.",
    "cells_ignored": "Cells of fields that have no column.",
    "learner_faults": "Learners that were reset, and rebuilds that failed.",
    "solves_unconverged": "Solves of a link or a twin's plane that stopped short of their tolerance.",
    "rebuilds": "Refits of the feature map.",
    "steps": "Steps closed.",
    "twin_admissions": "Samples that the twins admitted.",
    "snapshots": "Snapshots written.",
    "rejects": "Records and array elements rejected.",
    "skipped": "Records that hold neither an event nor a label, such as deletes.",
    "errors": "Failures of the worker.",
    "alarms": "Alarms raised.",
}
_GAUGES = {
    "model_phase": "1 for the phase that the model is in on this replica.",
    "shards": "The model's shards: all, those that run on this replica, and those whose follower here has caught up.",
    "lag_records": "Input records not yet processed.",
    "last_commit_timestamp_seconds": "When the last transaction was committed.",
    "snapshot_bytes": "Size of the last snapshot.",
    "streams": "Streams with a slot.",
    "classes": "Classes known.",
    "columns": "Columns with a slot.",
    "categories": "Text categories known.",
    "entities": "Values of id fields that are remembered.",
    "waiting_events": "Events waiting for their label.",
    "waiting_labels": "Labels waiting for their event.",
    "waiting_sample_rate": "Share of unlabelled events that are kept for their label.",
    "waiting_fullness": "Share of their room that the waiting events take.",
    "waiting_bytes": "Size of the pages of waiting events.",
    "label_delay_median_seconds": "Event time by which half of a class's labels have come.",
    "label_delay_p99_seconds": "Event time by which 99% of a class's labels have come.",
    "open_alarms": "Alarms that have not recovered.",
    "stream_alarm": "1 for a stream with an open alarm.",
    "quality_alarm": "1 while an alarm on the answers is open, for the model or a stream.",
    "input_alarm": "1 for each fault of the input that an open alarm is about.",
    "quality_age_seconds": "Event time since the events that the last step's scores are about.",
    "quality_completeness": "Share of those events that had a label.",
    "expected_accuracy": "Accuracy to expect of the newest answers, by their probabilities alone.",
    "expected_auc": "AUC to expect of the newest answers, by their probabilities alone.",
    "expected_positive_rate": "Mean probability of the positive class in the newest answers.",
    "score": "Quantiles of the newest answers' probability of the positive class, or else of their confidence.",
    "step": "Number of the last closed step.",
    "step_labels": "Labels in the last step.",
    "accuracy": "Accuracy in the last step.",
    "balanced_accuracy": "Mean recall over the classes of the last step.",
    "log_loss": "Log loss in the last step.",
    "calibration_error": "Mean gap between confidence and accuracy in the last step.",
    "auc": "Area under the ROC curve of the positive class, over recent labels.",
    "average_precision": "Average precision of the positive class, over recent labels.",
    "precision": "Share of recent flags that were positives.",
    "recall": "Share of recent positives that were flagged.",
    "positive_rate": "Share of recent labels that were positive, that were predicted to be, and that were flagged.",
    "feature_importance": "A feature's share of all the effects on the answers.",
    "class_share": "Share of the last step's labels.",
    "chain_movement": "Share of the last step's decisions that retraining the shared link changed.",
    "stream_divergence": "Share of a stream's decisions on which its twin and the shared link differ.",
    "feature_shift": "How much further than usual a feature's distribution has moved, from 0 to 1.",
    "effect_change": "How far a feature's effect on the decision has moved, as a share of the margins' spread.",
    "core_set_size": "Samples in the last step's core set.",
}
_HISTOGRAMS = {
    "latency_seconds": "From an input record's timestamp to the commit of its answer.",
    "commit_duration_seconds": "Time to commit a transaction.",
    "restore_duration_seconds": "Time to restore a model.",
    "solve_duration_seconds": "Time to retrain the chains when a step closes.",
}
_BY_PREDICTOR = "accuracy", "balanced_accuracy", "log_loss", "auc", "average_precision", "precision", "recall"
_RATES = {"true": "rate", "predicted": "predicted_rate", "flagged": "flag_rate"}
_LABELS = {
    **dict.fromkeys(_BY_PREDICTOR, "predictor"),
    **dict.fromkeys(("alarms", "open_alarms"), "scope"),
    **dict.fromkeys(("stream_alarm", "stream_divergence"), "stream"),
    **dict.fromkeys(("feature_shift", "effect_change", "feature_importance"), "feature"),
    **dict.fromkeys(("expected_accuracy", "expected_auc"), "estimate"),
    "quality_alarm": "test stream",
    "input_alarm": "test stream field",
    "score": "percentile",
    "rejects": "reason",
    "errors": "kind",
    "skipped": "kind",
    "positive_rate": "kind",
    "model_phase": "phase",
    "shards": "state",
    "lag_records": "topic",
    **dict.fromkeys(("class_share", "label_delay_median_seconds", "label_delay_p99_seconds"), "class"),
}
MAX_INPUT_FAULTS = 200

# One value, or one for each value of the metric's own labels.
Reading = float | Mapping[Any, float] | None


class StatusCollector(Collector):
    def __init__(self, models: Callable[[], Iterable[ModelStatus]]) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {
            name: family(f"driftchain_{name}", text, labels=["model", *_LABELS.get(name, "").split()])
            for family, texts in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES))
            for name, text in texts.items()
        }
        histograms = [
            HistogramMetricFamily(f"driftchain_{name}", text, labels=["model"]) for name, text in _HISTOGRAMS.items()
        ]
        for model in self._models():
            with model.lock:
                readings = _service_readings(model) | (_expected_readings(model.expected) if model.expected else {})
                readings |= _step_readings(model.latest_step, model.event_time) if model.latest_step else {}
                timed = (model.latency, model.commits, model.restores, model.solves)
                for histogram, durations in zip(histograms, timed, strict=True):
                    bounds = [floatToGoString(bound) for bound in (*durations.bounds, float("inf"))]  # type: ignore[no-untyped-call]
                    buckets = list(zip(bounds, accumulate(durations.counts.tolist()), strict=True))
                    histogram.add_metric([model.name], buckets, durations.total)
            for name, family in families.items():
                reading = readings.get(name)
                if isinstance(reading, Mapping):
                    for label, value in reading.items():
                        family.add_metric([model.name, *([label] if isinstance(label, str) else label)], value)
                elif reading is not None:
                    family.add_metric([model.name], reading)
        yield from families.values()
        yield from histograms


def _service_readings(model: ModelStatus) -> dict[str, Reading]:
    alarmed = [alarm["stream"] for alarm in model.open_alarms if alarm["scope"] == "stream"]
    return {
        **{name: model.counts[name] for name in _COUNTERS},
        **model.gauges,
        # A series that starts at 0 lets increase() see its first rise.
        "rejects": dict.fromkeys(_REJECT_CODES, 0) | model.rejects,
        "skipped": dict.fromkeys(get_args(Skip), 0) | model.skips,
        "errors": dict.fromkeys(_ERROR_KINDS, 0) | model.errors,
        "alarms": {scope: model.alarms[scope] for scope in _SCOPES},
        "model_phase": {phase: float(phase == model.phase) for phase in PHASES},
        "shards": model.shards,
        "lag_records": model.lag,
        "last_commit_timestamp_seconds": model.last_commit_time,
        "snapshot_bytes": model.snapshot_bytes,
        "open_alarms": {"model": len(model.open_alarms) - len(alarmed), "stream": len(alarmed)}
        if model.gauges
        else None,
        "stream_alarm": dict.fromkeys(alarmed, 1.0),
        "quality_alarm": {
            (alarm["evidence"]["test"], alarm["stream"] or ""): 1.0
            for alarm in model.open_alarms
            if alarm["about"] == ANSWERS
        },
        "input_alarm": {tuple(part or "" for part in fault): 1.0 for fault in model.input_faults[:MAX_INPUT_FAULTS]},
        "feature_shift": {entry["feature"]: entry["shift"] - entry["usual"] for entry in model.feature_shift},
    }


def _expected_readings(expected: Mapping[str, Any]) -> dict[str, Reading]:
    return {
        "expected_accuracy": expected["accuracy"],
        "expected_auc": expected["auc"],
        "expected_positive_rate": expected["predicted_rate"],
        "score": expected["scores"],
    }


def _step_readings(step: Mapping[str, Any], now: float) -> dict[str, Reading]:
    covers = step["covers"] or {}
    age = None if covers.get("age_seconds") is None else covers["age_seconds"] + max(now - seconds_of(step["time"]), 0)
    predictors = {"served": step["quality"], **step["baselines"], "compare": step["compare"] or {}}
    ranked = step["ranked"] or {}
    return {
        **{
            measure: {name: scores[measure] for name, scores in predictors.items() if scores.get(measure) is not None}
            for measure in _BY_PREDICTOR
        },
        "calibration_error": step["quality"]["calibration_error"],
        "positive_rate": {kind: ranked[name] for kind, name in _RATES.items() if ranked.get(name) is not None},
        "feature_importance": {entry["feature"]: entry["importance"] for entry in step["importance"]},
        "quality_age_seconds": age,
        "quality_completeness": covers.get("complete"),
        "step": step["step"],
        "step_labels": step["labels"],
        "class_share": dict(sorted(step["class_balance"].items(), key=lambda item: -item[1])[:MAX_CLASSES]),
        **{
            f"label_delay_{name}_seconds": {
                label: each[name] for label, each in islice(step["label_delays"].items(), MAX_CLASSES)
            }
            for name in ("median", "p99")
        },
        "chain_movement": step["chain_movement"],
        "stream_divergence": {entry["stream"]: entry["divergence"] for entry in step["stream_divergence"]},
        "effect_change": {entry["feature"]: entry["change"] for entry in step["effect_change"]},
        "core_set_size": step["core_set_size"],
    }
