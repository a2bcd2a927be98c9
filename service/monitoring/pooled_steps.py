"""One step message from those of several shards."""

from collections.abc import Sequence
from typing import Any

from driftchain.service.monitoring.alarms import Message

_ADDED = "labels", "unanswered", "twin_admissions"
_BY_LABEL = "accuracy", "balanced_accuracy", "log_loss", "calibration_error"
_BY_POSITIVE = "auc", "average_precision", "precision", "recall"


def with_labels_of(step: Message, others: Sequence[Message]) -> Message:
    """Its counts and scores, with those of the other steps' labels."""
    steps = [step, *others]
    scored, labels = [each["labels"] - each["unanswered"] for each in steps], [each["labels"] for each in steps]
    classes = dict.fromkeys((name for each in steps for name in each["class_balance"]), 0.0)
    return step | {
        **{name: sum(each[name] for each in steps) for name in _ADDED},
        "quality": step["quality"] | _means([each["quality"] for each in steps], scored, _BY_LABEL),
        "baselines": {
            name: _means([each["baselines"][name] for each in steps], scored, own)
            for name, own in step["baselines"].items()
        },
        "class_balance": _means([classes | each["class_balance"] for each in steps], labels, list(classes)),
        "covers": step["covers"] or next(filter(None, (each["covers"] for each in others)), None),
    }


def with_recent_figures_of(step: Message, latest: Sequence[Message]) -> Message:
    """These are each shard's over its recent labels or answers, so only its `latest` step counts."""
    steps, pooled = [step, *latest], dict(step)
    if ranked := _of_one_positive(steps, "ranked"):
        own, positives = [each["ranked"] for each in ranked], [each["ranked"]["positives"] for each in ranked]
        labels = [each["labels"] for each in own]
        rates = _means(own, labels, ("rate", "predicted_rate", "flag_rate"))
        pooled["ranked"] = own[0] | rates | {"labels": sum(labels), "positives": sum(positives)}
        pooled["quality"] = step["quality"] | _means([each["quality"] for each in ranked], positives, _BY_POSITIVE)
        if compared := [each["compare"] for each in ranked if each["compare"]]:
            labels = [each["labels"] for each in compared]
            served = _means([each["served"] for each in compared], labels, _BY_POSITIVE)
            pooled["compare"] = _means(compared, labels, _BY_POSITIVE) | {"labels": sum(labels), "served": served}
    pooled["expected"] = pooled_expectation([each["expected"] for each in steps])
    streams = sorted((each for own in steps for each in own["stream_divergence"]), key=lambda each: each["divergence"])
    largest = {each["stream"]: each for each in streams}.values()
    listed = max(len(each["stream_divergence"]) for each in steps)
    pooled["stream_divergence"] = sorted(largest, key=lambda each: -each["divergence"])[:listed]
    pooled["label_delays"] = {name: own for each in reversed(steps) for name, own in each["label_delays"].items()}
    return pooled


def pooled_expectation(expectations: Sequence[Message | None]) -> Message | None:
    own = [each["expected"] for each in _of_one_positive([{"expected": each} for each in expectations], "expected")]
    if not own:
        return None
    answers = [each["answers"] for each in own]
    pooled: Message = own[0] | _means(own, answers, ("predicted_rate",)) | {"answers": sum(answers)}
    for name in "scores", "accuracy", "auc":
        pooled[name] = own[0][name] and _means([each[name] or {} for each in own], answers, own[0][name])
    return pooled


def _of_one_positive(steps: Sequence[Message], part: str) -> list[Message]:
    """Of two classes that are about as common, shards may differ on which is the positive one."""
    having = [step for step in steps if step[part]]
    return [step for step in having if step[part]["positive"] == having[0][part]["positive"]]


def _means(parts: Sequence[Message], weights: Sequence[int], names: Any) -> Message:
    means: Message = {}
    for name in names:
        known = [
            (part[name], weight) for part, weight in zip(parts, weights, strict=True) if part.get(name) is not None
        ]
        total = sum(weight for _, weight in known)
        means[name] = round(sum(value * weight for value, weight in known) / total, 9) if total else parts[0].get(name)
    return means
