"""Joins labels to events, and says in what order predictions are made and labels are learned."""

import heapq
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from driftchain.models.arrays import Ints, State
from driftchain.service.classes import Classes
from driftchain.service.engine_config import EngineConfig
from driftchain.service.settled import Settled
from driftchain.streams.event import Event, Refusal

PREDICT = NO_LABEL = GONE = -1

# Long lists are saved already packed, which keeps a snapshot off the latency path.
_NONE = msgspec.msgpack.encode([])
_EMPTY: State = {"waiting": _NONE, "early": _NONE, "settled": None, "number": 0, "rate": 1.0, "room": math.inf}


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """An event that waits for its label, or for the end of its wait."""

    id: str
    stream: str
    row: int
    number: int
    deadline: float
    label: int
    draw: float = -1.0  # uniform on (0, 1) by its id; worked out when first needed


@dataclass
class Agenda:
    """What to do, in order: each item predicts an event (label -1) or learns a label for the event in its row."""

    rows: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # of the record that called for it
    refusals: list[tuple[int, Refusal]] = field(default_factory=list)


class Join:
    _deadlines: list[tuple[float, int, Waiting]]  # a heap of the first `_in_heap` entries
    _in_heap: int
    _first_deadline: float  # no entry is due before this

    def __init__(self, config: EngineConfig, classes: Classes, counts: dict[str, int], state: State | None) -> None:
        self._classes, self._counts = classes, counts
        self._wait, self._assumed = config.wait_seconds, config.unlabelled_as
        self._wait_is_stated = config.label_wait is not None
        state = state or _EMPTY
        self._number: int = state["number"]
        self.sample_rate: float = state["rate"]
        self._limit = config.max_waiting
        self._room: float = state["room"]

        self._entries = msgspec.msgpack.decode(state["waiting"], type=list[Waiting])  # oldest first; some have left
        self._by_id: dict[str, dict[str, Waiting]] = {}
        for row, entry in enumerate(self._entries):
            entry.row = row
            self._by_id.setdefault(entry.id, {})[entry.stream] = entry
        self.rows = self.waiting_events = len(self._entries)
        self._compact()
        self._free: list[int] = []
        self._freed: list[int] = []  # still read by the agenda in hand

        # Labels that came first, oldest first: (id, stream or None) -> (class, deadline).
        early = msgspec.msgpack.decode(state["early"], type=list[tuple[tuple[str, str | None], tuple[int, float]]])
        self._early = dict(early)
        self._settled = Settled(state["settled"])

    def state(self) -> tuple[State, Ints]:
        """The state, and the rows that must be saved with it. Restoring numbers those rows from 0."""
        entries = self._still_waiting()
        state = {
            "waiting": msgspec.msgpack.encode(entries),
            "early": msgspec.msgpack.encode(list(self._early.items())),
            "settled": self._settled.state(),
            "number": self._number,
            "rate": self.sample_rate,
            "room": self._room,
        }
        return state, np.array([entry.row for entry in entries], np.int64)

    @property
    def waiting_labels(self) -> int:
        return len(self._early)

    def run(self, records: Sequence[Event], is_event: list[bool], clocks: list[float]) -> Agenda:
        self._free += self._freed
        self._freed.clear()
        agenda = Agenda()
        rows, labels, positions = agenda.rows, agenda.labels, agenda.positions
        class_index, by_id, early, free = self._classes.index, self._by_id, self._early, self._free
        learn_at_once = self._assumed is None

        for position, record in enumerate(records):
            now = clocks[position]
            if self._first_deadline < now:
                self._end_waits(now, position, agenda)
            label = NO_LABEL
            if record.label is not None and (label := class_index(record.label)) < 0:
                agenda.refusals.append((position, self._classes.refusal(record.label)))
                continue
            id, stream = str(record.id), record.stream
            if not is_event[position]:
                if label >= 0:
                    self._take_label(id, record, label, now, position, agenda)
                continue

            if free:
                row = free.pop()
            else:
                row, self.rows = self.rows, self.rows + 1
            rows.append(row)
            labels.append(PREDICT)
            positions.append(position)
            if id in by_id and stream in by_id[id]:
                self._drop(by_id[id][stream], "events_expired")
            if early:
                label = self._claim_early_label(id, stream, label, now)
            if label >= 0 and learn_at_once:
                rows.append(row)
                labels.append(label)
                positions.append(position)
                self._freed.append(row)
                self._settled.add(id, stream)
            else:
                self._number += 1
                self._hold(Waiting(id, stream, row, self._number, self._deadline(record, now), label))
        return agenda

    def tidy(self, now: float, room: int) -> None:
        """Upkeep at fixed points of the input. `room` is how many events fit the memory set aside for them."""
        self._room = room
        if self.waiting_events < self._capacity / 2:
            self.sample_rate = min(1.0, self.sample_rate * 1.05)
        if len(self._entries) > 2 * self.waiting_events:
            self._compact()
        self._settled.forget_beyond(self._limit)
        self._drop_early([key for key, (_, deadline) in self._early.items() if deadline < now])

    def forget_waiting(self) -> None:
        for entry in self._still_waiting():
            self._drop(entry, "events_expired")
        self._drop_early(list(self._early))

    @property
    def _capacity(self) -> float:
        return min(self._limit, self._room)

    def _deadline(self, record: Event, now: float) -> float:
        """The clock takes three events to follow a jump, which must not cut a wait short."""
        since = now if record.time is None or record.time < now else record.time
        return since + self._wait if since == since else math.inf

    def _take_label(self, id: str, record: Event, label: int, now: float, position: int, agenda: Agenda) -> None:
        entries, stream = self._by_id.get(id), record.stream if record.names_stream else None
        if entries and stream is None and len(entries) > 1:
            named = ", ".join(repr(name) for name in list(entries)[:3])
            reason = (
                f"events with the id {id!r} wait in {len(entries)} streams ({named}); the label must name its stream"
            )
            agenda.refusals.append((position, Refusal("ambiguous_label", reason)))
        elif entries and (entry := next(iter(entries.values())) if stream is None else entries.get(stream)):
            if entry.label >= 0:
                self._counts["labels_duplicate"] += 1
            elif self._assumed is None:
                self._learn(entry, label, position, agenda)
                self._settled.add(id, entry.stream)
            else:
                entry.label = label
        elif self._settled.holds(id, stream) or (id, stream) in self._early:
            self._counts["labels_duplicate"] += 1
        else:
            self._early[id, stream] = label, self._deadline(record, now)
            if len(self._early) > self._limit:
                self._drop_early(list(self._early)[: 1 + self._limit // 8])

    def _claim_early_label(self, id: str, stream: str, label: int, now: float) -> int:
        for key in (id, stream), (id, None):
            if found := self._early.pop(key, None):
                if found[1] < now:
                    self._counts["labels_unmatched"] += 1
                elif label >= 0:
                    self._counts["labels_duplicate"] += 1
                else:
                    label = found[0]
        return label

    def _drop_early(self, keys: list[tuple[str, str | None]]) -> None:
        self._counts["labels_unmatched"] += len(keys)
        for key in keys:
            del self._early[key]

    def _hold(self, entry: Waiting) -> None:
        self._entries.append(entry)
        if entry.id in self._by_id:
            self._by_id[entry.id][entry.stream] = entry
        else:
            self._by_id[entry.id] = {entry.stream: entry}
        if entry.deadline < self._first_deadline:
            self._first_deadline = entry.deadline
        self.waiting_events += 1
        if self.sample_rate < 1 and self._wait_is_stated and _draw(entry) > self.sample_rate:
            self._drop(entry, "events_sampled_out")
        elif self.waiting_events > self._limit or self.waiting_events > self._room:
            self._thin()

    def _thin(self) -> None:
        """Let an eighth of the waiting events go, by a hash of the id and never by their label.

        A stated wait is served in full to an even sample. Otherwise we cannot know how long labels take, so an event's
        chance to stay falls with its age: prompt labels all join, and slow ones still find a sample.
        """
        entries = self._still_waiting()
        ranks = np.array([_draw(entry) for entry in entries])
        ages = np.array([self._number + 1 - entry.number for entry in entries])
        order = np.argsort(ranks if self._wait_is_stated else ranks * ages, kind="stable")
        kept = int(self._capacity - self._capacity // 8)
        first_out = order[kept]
        self.sample_rate = float(ranks[first_out] * (1 if self._wait_is_stated else ages[first_out] / ages[0]))
        for index in order[kept:].tolist():
            self._drop(entries[index], "events_sampled_out")

    def _end_waits(self, now: float, position: int, agenda: Agenda) -> None:
        # Most events leave long before their deadline, so they enter the heap only when one may be due.
        for entry in self._entries[self._in_heap :]:
            if entry.row != GONE:
                heapq.heappush(self._deadlines, (entry.deadline, entry.number, entry))
        self._in_heap = len(self._entries)
        while self._deadlines and self._deadlines[0][0] < now:
            entry = heapq.heappop(self._deadlines)[2]
            if entry.row == GONE:
                continue
            if entry.label >= 0:
                self._learn(entry, entry.label, position, agenda)
                self._settled.add(entry.id, entry.stream)
            elif self._assumed is not None:
                self._counts["labels_assumed"] += 1
                self._learn(entry, self._classes.index(self._assumed, always=True), position, agenda)
            else:
                self._drop(entry, "events_expired")
        self._first_deadline = self._deadlines[0][0] if self._deadlines else math.inf

    def _learn(self, entry: Waiting, label: int, position: int, agenda: Agenda) -> None:
        agenda.rows.append(entry.row)
        agenda.labels.append(label)
        agenda.positions.append(position)
        self._release(entry)

    def _drop(self, entry: Waiting, count: str) -> None:
        self._counts[count] += 1
        self._release(entry)

    def _release(self, entry: Waiting) -> None:
        self.waiting_events -= 1
        entries = self._by_id[entry.id]
        if len(entries) == 1:
            del self._by_id[entry.id]
        else:
            del entries[entry.stream]
        self._freed.append(entry.row)
        entry.row = GONE

    def _still_waiting(self) -> list[Waiting]:
        return [entry for entry in self._entries if entry.row != GONE]

    def _compact(self) -> None:
        self._entries = self._still_waiting()
        self._deadlines = []
        self._in_heap = 0
        self._first_deadline = min((entry.deadline for entry in self._entries), default=math.inf)


def _draw(entry: Waiting) -> float:
    if entry.draw < 0:
        # CRC-32 is linear, so ids that count up need the extra mixing.
        mixed = zlib.crc32(entry.id.encode(errors="replace")) * 0x9E3779B97F4A7C15 % 2**64
        entry.draw = ((mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9 % 2**64) / 2**64
    return entry.draw
