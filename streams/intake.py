"""One transaction's records as events, and the way back from each event's answer to its record."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

from driftchain.streams.decode.decoder import Decoder
from driftchain.streams.event import Event, Predictions, Refusal
from driftchain.streams.messages import prediction_messages, reject_message
from driftchain.streams.records import MAX_MESSAGE_BYTES, Gap, Message, Record

# A batch ends with the record that takes it past either of these.
MAX_EVENTS = 16_384
MAX_BYTES = 8 << 20


class Batch:
    def __init__(self, records: Sequence[Record], decoders: Mapping[str, Decoder]) -> None:
        self.events: list[Event] = []
        self._origins: list[int] = []  # each event's record
        self._elements: dict[int, Sequence[int]] = {}  # for a record that is an array, its events' places in it
        self._refused: list[tuple[int, int | None, Refusal]] = []  # record, element and reason
        events, origins = self.events, self._origins
        number, size = -1, 0
        for number, record in enumerate(records):
            value = record.value
            decoded = decoders[record.topic].decode(
                value, record.key, record.partition, record.offset, record.timestamp
            )
            if isinstance(decoded, Event):
                events.append(decoded)
                origins.append(number)
            elif isinstance(decoded, Refusal):
                self._refused.append((number, None, decoded))
            else:
                self._add_array(number, decoded)
            size += len(value or b"")
            if size >= MAX_BYTES or len(events) + len(self._refused) >= MAX_EVENTS:
                break
        self.records = records[: number + 1]

    def answers(self, predictions: Predictions) -> list[Message]:
        """Keyed by stream. An array is answered by an array, or by several if it is long."""
        events, positions = self.events, predictions.positions.tolist()
        messages = prediction_messages(events, predictions)
        if not self._elements:
            return [(events[at].stream.encode(), message) for at, message in zip(positions, messages, strict=True)]
        answers: list[Message] = []
        start = 0
        for number, group in groupby([self._origins[at] for at in positions]):
            end = start + len(list(group))
            values = _arrays(messages[start:end]) if number in self._elements else [messages[start]]
            answers += [(events[positions[start]].stream.encode(), value) for value in values]
            start = end
        return answers

    def rejects(
        self, refusals: Sequence[tuple[int, Refusal]], gaps: Sequence[Gap], with_bytes: bool
    ) -> tuple[list[str], list[bytes]]:
        """The codes and messages of all that was not taken: by the log, the decoder or the engine."""
        refused = self._refused + [(self._origins[at], self._element(at), refusal) for at, refusal in refusals]
        messages = [reject_message(Refusal("gap", gap.reason), gap.topic, gap.partition, gap.offset) for gap in gaps]
        shown = -1
        for number, element, refusal in sorted(refused, key=itemgetter(0)):
            record = self.records[number]
            # An array's bytes go with its first reject only, or a thousand bad elements would copy it as often.
            value, shown = record.value if with_bytes and number != shown else None, number
            messages.append(reject_message(refusal, record.topic, record.partition, record.offset, element, value))
        return ["gap"] * len(gaps) + [refusal.code for _, _, refusal in refused], messages

    def _add_array(self, number: int, decoded: list[Event | Refusal]) -> None:
        events = [item for item in decoded if isinstance(item, Event)]
        self._elements[number] = range(len(events))
        if len(events) < len(decoded):
            self._elements[number] = [element for element, item in enumerate(decoded) if isinstance(item, Event)]
            self._refused += [(number, at, item) for at, item in enumerate(decoded) if isinstance(item, Refusal)]
        self.events += events
        self._origins += [number] * len(events)

    def _element(self, position: int) -> int | None:
        number = self._origins[position]
        if number not in self._elements:
            return None
        return self._elements[number][position - bisect_left(self._origins, number)]


def _arrays(messages: list[bytes]) -> Iterator[bytes]:
    if len(messages) > 1 and sum(map(len, messages)) + len(messages) >= MAX_MESSAGE_BYTES:
        yield from _arrays(messages[: len(messages) // 2])
        yield from _arrays(messages[len(messages) // 2 :])
    else:
        yield b"[%b]" % b",".join(messages)
