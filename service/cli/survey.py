"""What `check` finds in a sample: how each field is read, and the streams, classes and joins."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Final

from driftchain.service.cli.field_warnings import field_warning, leaking_features
from driftchain.service.cli.sample_join import join_sample
from driftchain.service.config import ModelConfig
from driftchain.service.runtime.backfill import is_backfill
from driftchain.streams.decode.field_map import Layout, unmatched_patterns
from driftchain.streams.decode.kinds import Settler
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.times import write_time
from driftchain.streams.decode.topics import ROLES, TopicConfig, is_key
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Cell, Event
from driftchain.streams.files.time_order import in_time_order
from driftchain.streams.labels import class_key

_LISTED: Final = 10


@dataclass(frozen=True)
class Sample:
    """The start of a file, or the end of a topic."""

    name: str
    is_file: bool
    config: TopicConfig
    read: list[Event]
    arrivals: list[int]  # their records' timestamps, by which `serve` merges topics; a file's row numbers
    reasons: Counter[str]  # why the rest was rejected
    layouts: list[Layout]


def survey(samples: list[Sample], model: ModelConfig) -> dict[str, Any]:
    """JSON-ready. Values of ignored fields appear nowhere in it."""
    records = _in_serving_order(samples, model)
    settler = Settler()
    for record in records:
        settler.settle(record)
    events = [record for record in records if record.kind != LABEL]
    labels, join = join_sample(records, model.wait_seconds)
    if model.unlabelled_as is not None:
        labels = [model.unlabelled_as if label is None else label for label in labels]
    keys = [None if label is None else class_key(label) for label in labels]
    spellings = dict(zip(reversed(keys), reversed(labels), strict=True))
    classes = Counter(key for key in keys if key is not None)
    streams = Counter(event.stream for event in events)
    times = sorted(event.time for event in events if event.time is not None)

    warnings = [warning for sample in samples for warning in _sample_warnings(sample, model)]
    columns = _columns(events)
    names = list(columns)[: model.max_columns]
    labelled = [(event.features, key) for event, key in zip(events, keys, strict=True) if key is not None]
    leaks = set(leaking_features(names, labelled))
    for name in names:
        if name in leaks:
            warnings.append(f"{excerpt(name)} all but gives the label away; ignore it if it is known only afterwards")
        elif warning := field_warning(name, columns[name]):
            warnings.append(f"{excerpt(name)} {warning}")
    warnings += _model_warnings(events, len(columns), len(classes), join, model)
    return {
        "sources": list(map(_describe, samples)),
        "events": len(events),
        "streams": len(streams),
        "largest_streams": dict(streams.most_common(_LISTED)),
        "classes": len(classes),
        "largest_classes": [
            {"label": spellings[key], "share": count / classes.total()} for key, count in classes.most_common(_LISTED)
        ],
        "first_time": str(write_time(times[0])) if times else None,
        "last_time": str(write_time(times[-1])) if times else None,
        "join": join,
        "warnings": warnings,
    }


def _columns(events: list[Event]) -> dict[str, list[Cell]]:
    """Each feature's values, less the missing ones."""
    columns: dict[str, list[Cell]] = {}
    for event in events:
        for name, cell in event.features.items():
            column = columns.setdefault(name, [])
            if cell is not None:
                column.append(cell)
    return columns


def _describe(sample: Sample) -> dict[str, Any]:
    events = [record for record in sample.read if record.kind != LABEL]
    columns = _columns(events)
    fields: dict[str, dict[str, Any]] = {}
    for role in ROLES:
        if is_key(path := sample.config.path(role)):
            fields[f"{path} ({role})"] = {"field": path, "read_as": role}
    for layout in sample.layouts:
        roles = {source: role for role, source in layout.roles.items() if source}
        for source in layout.names:
            if source in fields and fields[source]["read_as"] != "ignored":
                continue
            if (name := layout.features.get(source)) in columns:
                fields[source] = {"field": source, **_describe_column(columns[name], len(events))}
            elif source != layout.holder:
                fields[source] = {"field": source, "read_as": roles.get(source, "ignored")}
    found = {field["read_as"] for field in fields.values()}
    return {
        "name": sample.name,
        "events": len(events),
        "label_messages": len(sample.read) - len(events),
        "rejected": sample.reasons.total(),
        "reasons": dict(sample.reasons.most_common(_LISTED)),
        "fields": list(fields.values()),
        "defaults": {role: default for role, default in _defaults(sample, bool(events)).items() if role not in found},
    }


def _describe_column(column: list[Cell], events: int) -> dict[str, Any]:
    numbers = [cell for cell in column if cell is not None and not isinstance(cell, str)]
    texts = Counter(cell for cell in column if isinstance(cell, str))
    kinds = [kind for kind, cells in (("number", numbers), ("category", texts)) if cells]
    return {
        "read_as": " and ".join(kinds) or "always missing",
        "present": len(column) / events,
        "distinct": len(set(column)),
        **({"range": [float(min(numbers)), float(max(numbers))]} if numbers else {}),
        **({"commonest": [text[:40] for text, _ in texts.most_common(3)]} if texts else {}),
    }


def _defaults(sample: Sample, has_events: bool) -> dict[str, str]:
    config = sample.config
    defaults = {}
    if has_events:
        defaults["id"] = "the row number" if sample.is_file else "topic:partition:offset"
        defaults["stream"] = excerpt(next(record.stream for record in sample.read if record.kind != LABEL))
        defaults["time"] = "none" if sample.is_file else "the record's timestamp"
    elif sample.read:
        defaults["stream"] = excerpt(config.stream_name) if config.stream_name else "any; labels join on the id alone"
    if config.constant_label is not None:
        defaults["label"] = f"always {config.constant_label!r}"
    return defaults


def _sample_warnings(sample: Sample, model: ModelConfig) -> list[str]:
    unmatched = unmatched_patterns(sample.config, sample.layouts) if sample.read else []
    warnings = [f"{setting}: {excerpt(pattern)} matches no field of {sample.name}" for setting, pattern in unmatched]
    if sample.is_file:
        try:
            list(in_time_order(sample.read, model.step_seconds or 3600))
        except UserError as error:
            warnings.append(str(error))
    return warnings


def _in_serving_order(samples: list[Sample], model: ModelConfig) -> list[Event]:
    timed = [(sample, *pair) for sample in samples for pair in zip(sample.arrivals, sample.read, strict=True)]
    labels_first = any(
        not sample.is_file and sample.config.role != "labels" and is_backfill(record, arrival, model)
        for sample, arrival, record in timed
    )
    timed.sort(key=lambda entry: (not (labels_first and entry[0].config.role == "labels"), entry[1]))
    return [record for _, _, record in timed]


def _model_warnings(
    events: list[Event], columns: int, classes: int, join: dict[str, Any], model: ModelConfig
) -> list[str]:
    checks = (
        (events and not columns, "the events have no features"),
        (columns > model.max_columns, f"there are {columns:,} features, and max_columns is {model.max_columns:,}"),
        (
            events and not classes and not join["label_messages"],
            "no label was found; set label to its field, or add the topic that carries the labels",
        ),
        (
            classes == 1 and model.unlabelled_as is None,
            "every label is of one class; if the other class gets no message, set label_wait and unlabelled_as",
        ),
        (
            classes > model.max_classes,
            f"there are {classes:,} classes, and max_classes is {model.max_classes}; is the label an amount or an id?",
        ),
        (
            join["ambiguous"],
            f"labels whose id several streams use ({join['ambiguous']:,} here) are rejected; set stream or stream_name",
        ),
        (
            events and join["joined"] + join["ambiguous"] < join["label_messages"] / 2,
            "most labels match no sampled event: the ids or streams differ, or the events are older (raise --limit)",
        ),
        (
            join["too_late"],
            f"labels that come after label_wait has ended ({join['too_late']:,} here) are not learned; "
            "lengthen it or, when loading history, produce events and labels in the order they happened",
        ),
        (
            join["repeated_ids"] > len(events) / 100,
            f"{join['repeated_ids']:,} events repeat an id in their stream; a later label joins only the newest",
        ),
    )
    return [warning for applies, warning in checks if applies]
