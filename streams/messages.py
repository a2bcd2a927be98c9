"""Records out: predictions, drift messages and rejects, and the events that `send` writes."""

import base64
import math
from datetime import UTC, datetime
from itertools import compress, repeat
from typing import Annotated, Any, Final

import msgspec
import numpy as np
from msgspec import UNSET, Meta, UnsetType

from driftchain.streams.batch import Batch, Coded
from driftchain.streams.decode.times import write_time
from driftchain.streams.decode.topics import COMPARED, KEY, ROLES, TopicConfig, is_key
from driftchain.streams.event import LABEL, LEAST_ANSWER, Event, Label, Predictions, Reason, Refusal

MAX_REJECT_BYTES: Final = 64 * 1024
_encode = msgspec.json.Encoder().encode


class Prediction(msgspec.Struct, gc=False):
    """The answer to one event."""

    id: Annotated[str | int, Meta(description="The event's id.")]
    stream: str
    time: Annotated[Annotated[datetime, Meta(tz=True)] | None, Meta(description="The event's time, in UTC.")]
    prediction: Annotated[Label | None, Meta(description="The most probable class; null while it has had no label.")]
    probabilities: Annotated[dict[str, Annotated[float, Meta(ge=0, le=1)]], Meta(description="By class.")]
    step: Annotated[int, Meta(ge=0, description="The step whose chain served the event.")]
    flagged: Annotated[bool, Meta(description="Under threshold or flag_rate.")] | UnsetType = UNSET
    reasons: Annotated[list[Reason], Meta(description="Under reasons; the strongest first.")] | UnsetType = UNSET


class Reject(msgspec.Struct, omit_defaults=True):
    """A record, or one element of an array, that was not taken."""

    topic: str
    partition: int
    offset: int
    code: Annotated[str, Meta(description="The kind of fault, from a small fixed set.")]
    reason: str
    element: Annotated[int, Meta(description="Its place in the array, from 0.")] | UnsetType = UNSET
    value_base64: Annotated[str, Meta(description="The record's first 64 KiB, under reject_bytes.")] | UnsetType = UNSET
    value_bytes: Annotated[int, Meta(description="The record's whole length, under reject_bytes.")] | UnsetType = UNSET


def class_name(label: Label) -> str:
    """A class as a key of `probabilities`."""
    return label if isinstance(label, str) else _encode(label).decode()


def prediction_messages(batch: Batch, predictions: Predictions) -> list[bytes]:
    """One JSON object for each row of `predictions`. A class with no probability is not listed."""
    positions, probabilities = predictions.positions, predictions.probabilities
    rows, seconds = positions.tolist(), batch.times[positions].tolist()
    times = {each: datetime.fromtimestamp(each, UTC) for each in set(seconds) if not math.isnan(each)}
    best = np.full(len(rows), -1)
    if probabilities.size:
        best = np.where(probabilities.sum(axis=1) < LEAST_ANSWER, best, probabilities.argmax(axis=1))
    named = map(zip, repeat(list(map(class_name, predictions.classes))), probabilities.round(9).tolist())
    answers = map(
        Prediction,
        map(batch.ids.__getitem__, rows),
        batch.streams[positions].tolist(),
        map(times.get, seconds),
        Coded(best, predictions.classes).tolist(),
        map(dict, map(compress, named, probabilities.tolist(), strict=True)),
        predictions.steps.tolist(),
        repeat(UNSET) if predictions.flagged is None else predictions.flagged.tolist(),
        repeat(UNSET) if predictions.reasons is None else predictions.reasons,
        strict=False,
    )
    messages = list(map(_encode, answers))
    if kept := batch.kept:
        return [b"%b%b}" % (message[:-1], kept[row] or b"") for message, row in zip(messages, rows, strict=True)]
    return messages


def drift_message(message: dict[str, Any]) -> bytes:
    return _encode(message)


def reject_message(
    refusal: Refusal, topic: str, partition: int, offset: int, element: int | None = None, value: bytes | None = None
) -> bytes:
    """Pass `value` only where the user asked for it: it may be personal data."""
    reject = Reject(topic, partition, offset, refusal.code, refusal.reason, UNSET if element is None else element)
    if value is not None:
        reject.value_base64 = base64.b64encode(value[:MAX_REJECT_BYTES]).decode()
        reject.value_bytes = len(value)
    return _encode(reject)


def event_record(event: Event, topic: TopicConfig) -> tuple[bytes, bytes]:
    """The key and value that a topic with this field map reads as this event. The key is the stream unless mapped."""
    fields = (event.id, event.stream if event.names_stream else None, write_time(event.time), event.label)
    record: dict[str, object] = {}
    key: dict[str, object] = {}
    for role, path, value in zip(ROLES, (topic.id, topic.stream, topic.time, topic.label), fields, strict=True):
        if path is None:
            if value is not None:
                record[role] = value
        elif is_key(path):
            key[path.removeprefix(f"{KEY}.")] = value
        elif path:
            record[path] = value
    if event.kind != LABEL:
        features = event.features
        if topic.compare and COMPARED in features:
            features = dict(features)
            record[topic.compare] = features.pop(COMPARED)
        record.update({holder: features} if (holder := topic.path("features")) else features)
    return (_encode(key) if key and KEY not in key else str(key.get(KEY, event.stream)).encode()), _encode(record)
