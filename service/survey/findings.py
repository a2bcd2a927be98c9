"""What `check` finds in a sample: how each field is read, and the streams, classes and joins."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

import msgspec
import numpy as np

from driftchain.service.config import ModelConfig
from driftchain.service.engine.idle_settings import idle_settings
from driftchain.service.engine.texts import list_of
from driftchain.service.replay.batches import settled
from driftchain.service.replay.source import order_tolerance
from driftchain.service.replay.time_order import in_time_order
from driftchain.service.survey.columns import Column, columns_of
from driftchain.service.survey.field_warnings import field_warning, leaking_features, numeric_target
from driftchain.service.survey.sampled_labels import join_sample
from driftchain.service.survey.shard_warnings import shard_warnings
from driftchain.streams.batch import Batch, Ints, coded, concatenated
from driftchain.streams.decode.field_map import FieldMap, matches, unmatched_patterns
from driftchain.streams.decode.refusals import excerpt
from driftchain.streams.decode.times import write_time
from driftchain.streams.decode.topics import ROLES, TopicConfig, is_key
from driftchain.streams.errors import UserError
from driftchain.streams.event import LABEL, Refusal
from driftchain.streams.labels import class_key

_LISTED: Final = 10
NO_LABEL: Final = "no label was found; set label to its field, or add the topic that carries the labels"
ONE_CLASS: Final = "every label is of one class; if the other class gets no message, set label_wait and unlabelled_as"


@dataclass(frozen=True)
class Sample:
    """The start of a file, or the end of a topic."""

    name: str
    is_file: bool
    config: TopicConfig
    read: Batch
    arrivals: Ints  # their records' timestamps, by which `serve` merges topics; a file's row numbers
    is_backfill: bool
    reasons: Counter[str]  # why the rest was rejected
    field_maps: list[FieldMap]
    notices: Sequence[str] = ()  # its reader's
    skipped: Mapping[str, int] = field(default_factory=dict)
    partitions: Ints | None = None  # a topic's, by record


def survey(samples: list[Sample], model: ModelConfig, is_in_passing: bool = False) -> dict[str, Any]:
    """JSON-ready. Values of ignored fields appear nowhere in it.

    `is_in_passing` where an engine gets all of the input, and so knows better how its labels join and what they are.
    """
    order = _serving_order(samples)
    records = concatenated(list(settled([concatenated([sample.read for sample in samples])[order]], model, _ignore)))
    ends = np.cumsum([len(sample.read) for sample in samples])
    shares = np.split(order.argsort(), ends[:-1])
    of_shards = [
        warning
        for sample, rows in zip(samples, shares, strict=True)
        if model.shards > 1 and sample.partitions is not None
        for warning in shard_warnings(sample.name, _with_kinds(sample, records.kinds[rows]), sample.partitions, model)
    ]
    samples = [replace(sample, read=records[rows]) for sample, rows in zip(samples, shares, strict=True)]
    events, (labels, join) = _events_of(records), join_sample(records, model)
    if model.unlabelled_as is not None:
        labels = [model.unlabelled_as if label is None else label for label in labels]
    spelled = coded(labels)
    keys = spelled.recoded(list(map(class_key, spelled.values)))
    classes = Counter(dict(zip(keys.values, np.bincount(keys.codes + 1)[1:].tolist(), strict=True)))
    spellings = {class_key(label): label for label in reversed(spelled.values)}

    warnings = [warning for sample in samples for warning in _sample_warnings(sample, model)] + of_shards
    columns = columns_of(events.cells)
    names = [name for name in columns if not list_of(name)][: model.max_columns]
    leaks = set(leaking_features({name: columns[name] for name in names}, keys.codes))
    for name in names:
        if name in leaks:
            warnings.append(f"{excerpt(name)} all but gives the label away; ignore it if it is known only afterwards")
        elif not matches(model.entities or (), name) and (warning := field_warning(name, columns[name])):
            warnings.append(f"{excerpt(name)} {warning}")
    warnings += _input_warnings(events, len({list_of(name) or name for name in columns}), len(classes), join, model)
    warnings += filter(None, [numeric_target([label for label in labels if label is not None], model.max_classes)])
    if is_in_passing:
        return {"warnings": warnings}
    warnings += _label_warnings(events, len(classes), join, model)
    warnings += idle_settings(model, [str(spellings[key]) for key in classes], list(columns)) if events else []
    streams, times = Counter(events.streams.tolist()), np.sort(events.times[~np.isnan(events.times)]).tolist()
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


def _with_kinds(sample: Sample, kinds: Ints) -> Batch:
    """A label message keeps its other fields only if its shape left its kind open."""
    read, cells = sample.read, sample.read.cells
    cells = msgspec.structs.replace(cells, ends=np.where(read.kinds == LABEL, cells.starts, cells.ends))
    return msgspec.structs.replace(read, kinds=kinds, cells=cells)


def _events_of(records: Batch) -> Batch:
    return records[np.flatnonzero(records.kinds != LABEL)]


def _describe(sample: Sample) -> dict[str, Any]:
    events = _events_of(sample.read)
    columns = columns_of(events.cells)
    fields: dict[str, dict[str, Any]] = {}
    for role in ROLES:
        if is_key(path := sample.config.path(role)):
            fields[f"{path} ({role})"] = {"field": path, "read_as": role}
    for field_map in sample.field_maps:
        roles = {source: role for role, source in field_map.roles.items() if source}
        for source in field_map.names:
            if source in fields and fields[source]["read_as"] != "ignored":
                continue
            if source == field_map.compared:
                fields[source] = {"field": source, "read_as": "compare"}
            elif (name := field_map.features.get(source)) in columns:
                fields[source] = {"field": source, **_describe_column(columns[name], len(events))}
            elif inner := [each for each in columns if sample.is_file and each.startswith(f"{name}.")]:
                fields |= {each: {"field": each, **_describe_column(columns[each], len(events))} for each in inner}
            elif source != field_map.holder:
                fields[source] = {"field": source, "read_as": roles.get(source, "ignored")}
    found = {each["read_as"] for each in fields.values()}
    return {
        "name": sample.name,
        "events": len(events),
        "label_messages": len(sample.read) - len(events),
        "rejected": sample.reasons.total(),
        "skipped": dict(sample.skipped),
        "reasons": dict(sample.reasons.most_common(_LISTED)),
        "fields": list(fields.values()),
        "defaults": {role: default for role, default in _defaults(sample, bool(events)).items() if role not in found},
    }


def _describe_column(column: Column, events: int) -> dict[str, Any]:
    numbers, texts = column.numbers.tolist(), Counter(column.texts)
    kinds = [kind for kind, cells in (("number", numbers), ("category", texts)) if cells]
    return {
        "read_as": " and ".join(kinds) or "always missing",
        "present": len(column.rows) / events,
        "distinct": column.distinct,
        **({"range": [min(numbers), max(numbers)]} if numbers else {}),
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
    unmatched = unmatched_patterns(sample.config, sample.field_maps) if sample.read else []
    warnings = [f"{setting}: {excerpt(pattern)} matches no field of {sample.name}" for setting, pattern in unmatched]
    warnings += sample.notices
    if sample.is_file:
        try:
            list(in_time_order([sample.read], order_tolerance(model)))
        except UserError as error:
            warnings.append(str(error))
    return warnings


def _serving_order(samples: list[Sample]) -> Ints:
    """Of the samples' rows, end to end."""
    labels_first = any(sample.is_backfill for sample in samples)
    waits = [np.full(len(sample.read), not (labels_first and sample.config.role == "labels")) for sample in samples]
    return np.lexsort((np.concatenate([sample.arrivals for sample in samples]), np.concatenate(waits)))


def _ignore(id: str | int, refusal: Refusal) -> None:
    """An unclear record counts as the label that the engine would keep of it."""


def _input_warnings(events: Batch, columns: int, classes: int, join: dict[str, Any], model: ModelConfig) -> list[str]:
    checks = (
        (events and not columns, "the events have no features"),
        (columns > model.max_columns, f"there are {columns:,} features, and max_columns is {model.max_columns:,}"),
        (
            classes > model.max_classes,
            f"there are {classes:,} classes, and max_classes is {model.max_classes}; is the label an amount or an id?",
        ),
        (
            join["ambiguous"],
            f"labels whose id several streams use ({join['ambiguous']:,} here) are rejected; set stream or stream_name",
        ),
        (
            join["repeated_ids"] > len(events) / 100,
            f"{join['repeated_ids']:,} events repeat an id in their stream; a later label joins only the newest",
        ),
    )
    return [warning for applies, warning in checks if applies]


def _label_warnings(events: Batch, classes: int, join: dict[str, Any], model: ModelConfig) -> list[str]:
    checks = (
        (events and not classes and not join["label_messages"], NO_LABEL),
        (classes == 1 and model.unlabelled_as is None, ONE_CLASS),
        (
            events and join["joined"] + join["ambiguous"] < join["label_messages"] / 2,
            "most labels match no sampled event: the ids or streams differ, or the events are older (raise --limit)",
        ),
        (
            join["too_late"],
            f"labels that come after label_wait has ended ({join['too_late']:,} here) are not learned; "
            "lengthen it or, when loading history, produce events and labels in the order they happened",
        ),
    )
    return [warning for applies, warning in checks if applies]
