"""One transaction's records as a batch, and the way back from each event's answer to its record."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter

import numpy as np

from driftchain.streams.batch import Coded, Ints, coded
from driftchain.streams.decode.decoder import Decoder, merged, spread_out
from driftchain.streams.event import NO_ID, Predictions, Refusal
from driftchain.streams.messages import prediction_messages, reject_message
from driftchain.streams.records import MAX_MESSAGE_BYTES, Gap, Message, Record

# An intake ends with the record that takes it past either of these.
MAX_EVENTS = 16_384
MAX_BYTES = 8 << 20
# Kafka gives -1 for no timestamp, and passes on whatever else a producer sets.
_LATEST_TIMESTAMP = 2.5e14


class Intake:
    def __init__(self, records: Sequence[Record], decoders: Mapping[str, Decoder]) -> None:
        self._arrays: set[int] = set()
        parsed, events, size = [], 0, 0
        for record in records:
            parsed.append(each := decoders[record.topic].parse(record.value))
            if type(each) is list:
                self._arrays.add(len(parsed) - 1)
                events += len(each) - 1
            size += len(record.value or b"")
            if size >= MAX_BYTES or events + len(parsed) >= MAX_EVENTS:
                break
        self.records = records = records[: len(parsed)]
        self.timestamps = np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records))

        elements, self._origins = spread_out(parsed)  # each element's record
        topics = coded(list(map(attrgetter("topic"), records)))[self._origins]
        keys, parts = Coded(self._origins, list(map(attrgetter("key"), records))).tolist(), []
        for code, topic in enumerate(topics.values):
            rows = (topics.codes == code).nonzero()[0]
            own = (
                (elements, keys)
                if len(rows) == len(keys)
                else (Coded(rows, elements).tolist(), Coded(rows, keys).tolist())
            )
            _, kept, refusals = part = decoders[topic].decode(*own)
            parts.append(
                part._replace(rows=rows[kept], refusals={int(rows[row]): why for row, why in refusals.items()})
            )
        self.batch, self._rows, self.refusals = merged(parts)
        self._fill_in_defaults()

    @property
    def arrivals(self) -> Ints:
        """The timestamp of each row's record."""
        return self.timestamps[self._origins[self._rows]]

    def answers(self, predictions: Predictions) -> list[Message]:
        """Keyed by stream. An array is answered by an array, or by several if it is long."""
        messages, streams = prediction_messages(self.batch, predictions), self.batch.streams[predictions.positions]
        keys = Coded(streams.codes, list(map(str.encode, streams.values))).tolist()
        if not self._arrays:
            return list(zip(keys, messages, strict=True))
        origins = self._origins[self._rows[predictions.positions]]
        answers: list[Message] = []
        for start, end in pairwise([*np.flatnonzero(np.diff(origins, prepend=-1)).tolist(), len(origins)]):
            values = _as_arrays(messages[start:end]) if origins[start] in self._arrays else [messages[start]]
            answers += [(keys[start], value) for value in values]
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


def _as_arrays(messages: list[bytes]) -> Iterator[bytes]:
    if len(messages) > 1 and sum(map(len, messages)) + len(messages) >= MAX_MESSAGE_BYTES:
        yield from _as_arrays(messages[: len(messages) // 2])
        yield from _as_arrays(messages[len(messages) // 2 :])
    else:
        yield b"[%b]" % b",".join(messages)
