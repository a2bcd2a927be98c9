"""One transaction's records as a batch, and the way back from each event's answer to its record."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace

from driftchain.streams.batch import Coded, Ints
from driftchain.streams.decode.decoder import Decoded, Decoder, merged, spread_out
from driftchain.streams.decode.refusals import SKIPS
from driftchain.streams.event import NO_ID, Predictions, Refusal
from driftchain.streams.messages import prediction_messages, reject_message
from driftchain.streams.records import MAX_MESSAGE_BYTES, Gap, Headers, Message, Record
from driftchain.streams.registry.client import RegistryError
from driftchain.streams.registry.schemas import KEY_HEADER

# An intake ends with the record that takes it past either of these.
MAX_EVENTS = 16_384
MAX_BYTES = 8 << 20
# So many are decoded at a time, while their objects are still in the processor's cache.
_PART_EVENTS = 1024
# Kafka gives -1 for no timestamp, and passes on whatever else a producer sets.
_LATEST_TIMESTAMP = 2.5e14
# Those of W3C, Zipkin, Jaeger, Datadog, X-Ray, Elastic and SkyWalking.
_TRACE_HEADER = re.compile(
    r"traceparent|tracestate|baggage|b3|x-b3-.*|uber-trace-id|x-datadog-.*|x-amzn-trace-id|elasticapmtraceparent|sw8",
    re.IGNORECASE,
)
_LONGEST_SCHEMA_NAME = 64
# So that an answer always fits a message.
MAX_KEY_BYTES, MAX_TRACE_BYTES = 64 << 10, 16 << 10


class Intake:
    def __init__(self, records: Sequence[Record], decoders: Mapping[str, Decoder]) -> None:
        """It ends before a record whose schema cannot be had, and `waiting_for` then says why."""
        self._arrays: set[int] = set()  # the records that are arrays
        self.waiting_for: str | None = None
        parts: list[Decoded] = []
        origins, count, rows, size = [np.zeros(0, np.int64)], 0, 0, 0
        while count < len(records) and rows < MAX_EVENTS and size < MAX_BYTES and not self.waiting_for:
            parsed, room = [], min(_PART_EVENTS, MAX_EVENTS - rows)
            for record in records[count : count + room]:
                try:
                    parsed.append(each := decoders[record.topic].parse(record.value, record))
                except RegistryError as error:
                    self.waiting_for = str(error)
                    break
                if type(each) is list:
                    self._arrays.add(count + len(parsed) - 1)
                    room -= len(each) - 1
                size += len(record.value or b"")
                if size >= MAX_BYTES or len(parsed) >= room:
                    break
            elements, own = spread_out(parsed)
            parts += _decoded(elements, Coded(own, list(records[count : count + len(parsed)])).tolist(), decoders, rows)
            origins.append(count + own)
            count, rows = count + len(parsed), rows + len(elements)
        self.records, self._origins = records[:count], np.concatenate(origins)  # each element's record
        self.timestamps = np.fromiter(map(attrgetter("timestamp"), self.records), np.int64, count)
        self.batch, self._rows, refusals = merged(parts)
        self.refusals = {row: why for row, why in refusals.items() if why.code not in SKIPS}
        self.skipped = Counter(why.code for why in refusals.values() if why.code in SKIPS)
        self._kept, self.batch.kept = self.batch.kept, None
        self._fill_in_defaults()

    @property
    def arrivals(self) -> Ints:
        """The timestamp of each row's record."""
        return self.timestamps[self._origins[self._rows]]

    @property
    def partitions(self) -> Ints:
        """That of each row's record."""
        return np.array([record.partition for record in self.records], np.int64)[self._origins[self._rows]]

    def answers(
        self, predictions: Predictions, keeps_key: bool = False, written: Callable[[bytes], bytes] | None = None
    ) -> list[Message]:
        """Keyed by stream, or as their records were. `written` turns an answer into another format than JSON.

        In JSON an array is answered by an array, or by several if it is long.
        """
        messages = prediction_messages(replace(self.batch, kept=self._kept), predictions)
        messages, streams = (
            list(map(written, messages)) if written else messages,
            self.batch.streams[predictions.positions],
        )
        keys = Coded(streams.codes, list(map(str.encode, streams.values))).tolist()
        if not (self._arrays or keeps_key or any(map(attrgetter("headers"), self.records))):
            return list(zip(keys, messages, strict=True))
        origins = self._origins[self._rows[predictions.positions]]
        starts, answers = np.flatnonzero(np.diff(origins, prepend=-1)), list[Message]()
        for number, (start, end) in zip(
            origins[starts].tolist(), pairwise([*starts.tolist(), len(origins)]), strict=True
        ):
            record, own_keys, values = self.records[number], keys[start:end], messages[start:end]
            headers = _trace_headers(record)
            if keeps_key and len(record.key or b"") <= MAX_KEY_BYTES:
                own_keys = [record.key] * (end - start)
                if named := (record.headers or {}).get(KEY_HEADER):
                    headers[KEY_HEADER] = named[:_LONGEST_SCHEMA_NAME]
            if number in self._arrays and not written:
                own_keys, values = own_keys[:1] * len(values), list(_as_arrays(values))
            answers += [(key, value, headers) for key, value in zip(own_keys, values, strict=False)]
        return answers

    def rejects(
        self, refusals: Sequence[tuple[int, Refusal]], gaps: Sequence[Gap], with_bytes: bool
    ) -> tuple[list[str], list[bytes]]:
        """The codes and messages of all that was not taken: by the log, the decoder or the engine."""
        refused = self.refusals | {int(self._rows[position]): refusal for position, refusal in refusals}
        messages = [reject_message(Refusal("gap", gap.reason), gap.topic, gap.partition, gap.offset) for gap in gaps]
        shown = -1
        for row in sorted(refused):
            record = self.records[number := int(self._origins[row])]
            # An array's bytes go with its first reject only, or a thousand bad elements would copy it as often.
            value, shown = record.value if with_bytes and number != shown else None, number
            place = record.topic, record.partition, record.offset, self._element(row)
            messages.append(reject_message(refused[row], *place, value))
        return ["gap"] * len(gaps) + [refusal.code for refusal in refused.values()], messages

    def _fill_in_defaults(self) -> None:
        batch, origins = self.batch, self._origins[self._rows]
        if NO_ID in batch.ids:
            for position, (row, number) in enumerate(zip(self._rows.tolist(), origins.tolist(), strict=True)):
                if batch.ids[position] == NO_ID:
                    record = self.records[number]
                    element = f":{self._element(row)}" if number in self._arrays else ""
                    batch.ids[position] = f"{record.topic}:{record.partition}:{record.offset}{element}"
        timestamps, batch.states_time = self.arrivals, ~np.isnan(batch.times)
        takes_timestamp = ~batch.states_time & (timestamps >= 0) & (timestamps < _LATEST_TIMESTAMP)
        batch.times[takes_timestamp] = timestamps[takes_timestamp] / 1000

    def _element(self, row: int) -> int | None:
        """Its place in its record, if that is an array."""
        number = int(self._origins[row])
        return row - int(self._origins.searchsorted(number)) if number in self._arrays else None


def _decoded(elements: list[Any], records: list[Any], decoders: Mapping[str, Decoder], first: int) -> Iterator[Decoded]:
    """Each topic's share, with rows that count from `first`. `records` holds each element's."""
    topics = list(map(attrgetter("topic"), records))
    for topic in dict.fromkeys(topics):
        is_own = list(map(topic.__eq__, topics))
        batch, kept, refusals = decoders[topic].decode(list(compress(elements, is_own)))
        rows = np.arange(first, first + len(topics)) if all(is_own) else first + np.flatnonzero(is_own)
        yield Decoded(batch, rows[kept], {int(rows[row]): why for row, why in refusals.items()})


def _trace_headers(record: Record) -> Headers:
    own = {name: value for name, value in (record.headers or {}).items() if _TRACE_HEADER.fullmatch(name)}
    return own if sum(map(len, own)) + sum(map(len, own.values())) <= MAX_TRACE_BYTES else {}


def _as_arrays(messages: list[bytes]) -> Iterator[bytes]:
    if len(messages) > 1 and sum(map(len, messages)) + len(messages) >= MAX_MESSAGE_BYTES:
        yield from _as_arrays(messages[: len(messages) // 2])
        yield from _as_arrays(messages[len(messages) // 2 :])
    else:
        yield b"[%b]" % b",".join(messages)
