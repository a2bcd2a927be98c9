"""Joins labels to events, and says in what order predictions are made and labels are learned."""

import heapq
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from driftchain.models.arrays import Ints, Mask, State, renumbering
from driftchain.service.engine.classes import Classes
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.settled import UNKNOWN_CONTENT, Settled
from driftchain.service.engine.wait_clock import LONGEST_WINDOW, WaitClock
from driftchain.streams.decode.kinds import Match, unclear
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, Event, Label, Refusal

PREDICT = NO_LABEL = GONE = -1

# Long lists are saved already packed, which keeps a snapshot off the latency path.
_NONE = msgspec.msgpack.encode([])
_EMPTY: State = {"waiting": _NONE, "early": _NONE, "number": 0, "rate": 1.0, "room": math.inf}
_EMPTY |= {"settled": None, "assumed": None, "clock": None}


class Waiting(msgspec.Struct, array_like=True, gc=False):
    """An event that waits for its label, or for the end of its wait."""

    id: str
    stream: str
    row: int
    number: int
    deadline: float
    label: int
    draw: float = -1.0  # uniform on (0, 1) by its id; worked out when first needed
    content: int = UNKNOWN_CONTENT  # its fingerprint


@dataclass
class Agenda:
    """What to do, in order: each item predicts an event (label -1) or learns a label for the event in its row."""

    rows: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # of the record that called for it
    refusals: list[tuple[int, Refusal]] = field(default_factory=list)

    def add(self, row: int, label: int, position: int) -> None:
        self.rows.append(row)
        self.labels.append(label)
        self.positions.append(position)


class Join:
    _deadlines: list[tuple[float, int, Waiting]]  # a heap of the first `_in_heap` entries
    _in_heap: int
    _first_deadline: float  # no entry is due before this
    _last_deadline: float  # nor after this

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

        # Labels that came first, oldest first: (id, stream or None) -> (label, deadline). They make no class yet.
        early = msgspec.msgpack.decode(state["early"], type=list[tuple[tuple[str, str | None], tuple[Label, float]]])
        self._early = dict(early)
        self._settled = Settled(state["settled"])
        # Kept apart, since a label for one of these is not a second label but one that came too late.
        self._settled_as_assumed = Settled(state["assumed"])
        self._clock = WaitClock(self._wait, state["clock"])

    def state(self) -> tuple[State, Ints]:
        """The state, and the rows that must be saved with it. Restoring numbers those rows from 0."""
        entries = self._still_waiting()
        state = {
            "waiting": msgspec.msgpack.encode(entries),
            "early": msgspec.msgpack.encode(list(self._early.items())),
            "settled": self._settled.state(),
            "assumed": self._settled_as_assumed.state(),
            "clock": self._clock.state(),
            "number": self._number,
            "rate": self.sample_rate,
            "room": self._room,
        }
        return state, np.array([entry.row for entry in entries], np.int64)

    @property
    def waiting_labels(self) -> int:
        return len(self._early)

    def match(self, record: Event) -> Match:
        """What a label message with this record's id and stream would find."""
        id, stream = str(record.id), record.stream if record.names_stream else None
        if (entries := self._by_id.get(id)) and (stream is None or stream in entries):
            return "waiting"
        return "labelled" if self._settled.holds(id, stream) else "none"

    def run(self, records: Sequence[Event], kinds: list[int], fingerprints: Sequence[int]) -> Agenda:
        """There is a kind for each record, and a fingerprint for each of those that are events."""
        self._free += self._freed
        self._freed.clear()
        agenda, contents = Agenda(), iter(fingerprints)
        for position, record in enumerate(records):
            if kinds[position] == EVENT:
                self._take_event(record, next(contents), position, agenda)
            elif refusal := self._take_label(record, position, agenda):
                agenda.refusals.append((position, refusal))
            elif kinds[position] == EVENT_OR_LABEL:
                agenda.refusals.append((position, unclear(record)))
        return agenda

    def tidy(self, room: int) -> None:
        """Upkeep at fixed points of the input. `room` is how many events fit the memory set aside for them."""
        self._room = room
        if self.waiting_events < self._capacity / 2:
            self.sample_rate = min(1.0, self.sample_rate * 1.05)
        if len(self._entries) > 2 * self.waiting_events:
            self._compact()
        self._pull_in_deadlines()
        self._settled.forget_beyond(self._limit)
        self._settled_as_assumed.forget_beyond(self._limit)
        self._drop_early([key for key, (_, deadline) in self._early.items() if deadline < self._clock.usual])

    def forget_waiting(self) -> None:
        """Forget too what was learned of late, and the time: the same input may now come again."""
        for entry in self._still_waiting():
            self._drop(entry, "events_expired")
        self._drop_early(list(self._early))
        self._settled, self._settled_as_assumed, self._clock = Settled(), Settled(), WaitClock(self._wait)

    def held_classes(self) -> list[int]:
        """Those that will be learned when some wait ends."""
        return list({entry.label for entry in self._still_waiting()} - {NO_LABEL})

    def keep_classes(self, kept: Mask) -> None:
        numbers = renumbering(kept).tolist()
        for entry in self._still_waiting():
            entry.label = numbers[entry.label]

    @property
    def _capacity(self) -> float:
        return min(self._limit, self._room)

    def _take_event(self, record: Event, content: int, position: int, agenda: Agenda) -> None:
        if (time := record.time) is not None:
            if time > self._first_deadline:
                self._find_first_deadline()
            if most := self._clock.vote(time, self._first_deadline, self.waiting_events):
                self._end_waits(time, most, position, agenda)
        label = NO_LABEL
        if record.label is not None and (label := self._classes.index(record.label)) < 0:
            agenda.refusals.append((position, self._classes.refusal(record.label)))
            return
        if self._free:
            row = self._free.pop()
        else:
            row, self.rows = self.rows, self.rows + 1
        agenda.add(row, PREDICT, position)

        id, stream = str(record.id), record.stream
        if self._is_repeat(id, stream, content, label):
            self._freed.append(row)
            self._counts["events_repeated"] += 1
            return
        if self._early:
            label = self._claim_early_label(id, stream, label)
        if label >= 0 and self._assumed is None:
            agenda.add(row, label, position)
            self._freed.append(row)
            self._settled.add(id, stream, content)
        else:
            self._number += 1
            self._hold(Waiting(id, stream, row, self._number, self._clock.deadline(time), label, content=content))

    def _is_repeat(self, id: str, stream: str, content: int, label: int) -> bool:
        """Whether this event has come before. If its id has, with other content, the earlier event stops waiting."""
        if id in self._by_id and (entry := self._by_id[id].get(stream)):
            if entry.content == content or (entry.content == UNKNOWN_CONTENT and label < 0):
                return True
            self._drop(entry, "events_expired")
        return self._settled.holds_same(id, stream, content) or (
            self._assumed is not None and self._settled_as_assumed.holds_same(id, stream, content)
        )

    def _take_label(self, record: Event, position: int, agenda: Agenda) -> Refusal | None:
        if (label := record.label) is None:
            return None
        if not self._classes.has_room_for(label):
            return self._classes.refusal(label)
        id, stream = str(record.id), record.stream if record.names_stream else None
        entries = self._by_id.get(id)
        if entries and stream is None and len(entries) > 1:
            named = ", ".join(repr(name) for name in list(entries)[:3])
            reason = (
                f"events with the id {id!r} wait in {len(entries)} streams ({named}); the label must name its stream"
            )
            return Refusal("ambiguous_label", reason)
        if entries and (entry := next(iter(entries.values())) if stream is None else entries.get(stream)):
            if entry.label >= 0:
                self._counts["labels_duplicate"] += 1
            elif self._assumed is None:
                self._learn(entry, self._classes.index(label), self._settled, position, agenda)
            else:
                entry.label = self._classes.index(label)
        elif self._settled.holds(id, stream) or (id, stream) in self._early:
            self._counts["labels_duplicate"] += 1
        else:
            self._early[id, stream] = label, self._clock.deadline(record.time)
            if len(self._early) > self._limit:
                self._drop_early(list(self._early)[: 1 + self._limit // 8])
        return None

    def _claim_early_label(self, id: str, stream: str, label: int) -> int:
        for key in (id, stream), (id, None):
            if found := self._early.pop(key, None):
                if found[1] < self._clock.usual or not self._classes.has_room_for(found[0]):
                    self._counts["labels_unmatched"] += 1
                elif label >= 0:
                    self._counts["labels_duplicate"] += 1
                else:
                    label = self._classes.index(found[0])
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
        if entry.deadline > self._last_deadline:
            self._last_deadline = entry.deadline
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

    def _find_first_deadline(self) -> None:
        # Most events leave long before their deadline, so they enter the heap only when one may be due.
        for entry in self._entries[self._in_heap :]:
            if entry.row != GONE:
                heapq.heappush(self._deadlines, (entry.deadline, entry.number, entry))
        self._in_heap = len(self._entries)
        while self._deadlines and self._deadlines[0][2].row == GONE:
            heapq.heappop(self._deadlines)
        self._first_deadline = self._deadlines[0][0] if self._deadlines else math.inf

    def _end_waits(self, now: float, most: int, position: int, agenda: Agenda) -> None:
        for _ in range(most):
            entry = self._deadlines[0][2]
            if entry.label >= 0:
                self._learn(entry, entry.label, self._settled, position, agenda)
            elif self._assumed is not None:
                self._counts["labels_assumed"] += 1
                label = self._classes.index(self._assumed, always=True)
                self._learn(entry, label, self._settled_as_assumed, position, agenda)
            else:
                self._drop(entry, "events_expired")
            self._find_first_deadline()
            if now <= self._first_deadline:
                self._clock.caught_up()
                return

    def _pull_in_deadlines(self) -> None:
        """Events dated far ahead of the others would wait until that date, and in time take all the room."""
        if not self._last_deadline > (latest := self._clock.deadline(None)) + self._wait:
            return
        entries = self._still_waiting()
        # A run of times that are far behind can move the usual time, but hardly most of the deadlines.
        middle = float(np.median([entry.deadline for entry in entries] or [latest]))
        latest = max(latest, middle + self._wait)
        # The newest may be the first after a real gap, which the usual time has yet to follow.
        for entry in entries:
            if entry.deadline > latest + self._wait and entry.number < self._number - LONGEST_WINDOW:
                entry.deadline = latest
        self._compact()

    def _learn(self, entry: Waiting, label: int, settled: Settled, position: int, agenda: Agenda) -> None:
        agenda.add(entry.row, label, position)
        settled.add(entry.id, entry.stream, entry.content)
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
        self._last_deadline = max((entry.deadline for entry in self._entries), default=-math.inf)


def _draw(entry: Waiting) -> float:
    if entry.draw < 0:
        # CRC-32 is linear, so ids that count up need the extra mixing.
        mixed = zlib.crc32(entry.id.encode(errors="replace")) * 0x9E3779B97F4A7C15 % 2**64
        entry.draw = ((mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9 % 2**64) / 2**64
    return entry.draw
