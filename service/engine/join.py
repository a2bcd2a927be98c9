"""Joins labels to events, and says in what order predictions are made and labels are learned."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Mask, grown, renumbering, room_for
from driftchain.service.engine import join_rules as rules
from driftchain.service.engine import kinds, ledger, wait_clock
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.fingerprints import keys_of
from driftchain.service.engine.ledger import ANY_STREAM, EARLY_LABEL, NO_ROW, UNSETTLED, Ledger
from driftchain.service.engine.spellings import Spellings
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, Label, Refusal

# With room to spare, the share of events that may wait grows by this factor at each upkeep.
RATE_RECOVERY = 1.05
_SPARE_SPELLINGS = _LONG_RUN = 4096
_SAVED_TALLIES = ("events_held", "labels_held", "newly_labelled", "newly_assumed")


class Agenda(NamedTuple):
    """What to do, in order: each item predicts an event (label -1) or learns a label for the event in its row."""

    rows: Ints
    labels: Ints
    positions: Ints  # of the record that called for it
    refusals: list[tuple[int, Refusal]]
    is_repeat: Mask  # by record


class Told(NamedTuple):
    """The first records of a batch, ready to be joined."""

    batch: Batch
    kinds: Ints
    ids: Ints
    streams: Ints


class Saved(TypedDict):
    entries: dict[str, Any]  # a column for each of the ledger's SAVED_FIELDS
    early_labels: list[Label]  # the spellings that those entries refer to
    tallies: dict[str, int]
    kinds: kinds.Saved
    clock: wait_clock.Saved
    rate: float
    room: float


class Join:
    def __init__(
        self,
        config: EngineConfig,
        classes: list[Label],
        counts: dict[str, int],
        saved: Saved | None = None,
    ) -> None:
        """It adds new classes to `classes`, and what it counts to `counts`."""
        self._config, self._classes, self._counts = config, classes, counts
        self._wait, self._limit = config.wait_seconds, config.max_waiting
        self._kinds = kinds.Kinds(saved["kinds"] if saved else None)
        self._clock = wait_clock.WaitClock(self._wait, saved["clock"] if saved else None)
        self.sample_rate, self._room = (saved["rate"], saved["room"]) if saved else (1.0, math.inf)
        self._run_length = _LONG_RUN
        self._tallies = np.zeros(1, rules.TALLY)
        self._tally: Any = self._tallies[0]
        self._free, self._freed = np.zeros(0, np.int64), np.zeros(0, np.int64)

        entries = np.zeros(len(saved["entries"]["id"]) if saved else 0, ledger.ENTRY)
        if saved:
            for name, _ in ledger.SAVED_FIELDS:
                entries[name] = saved["entries"][name]
            for name in _SAVED_TALLIES:
                self._tally[name] = saved["tallies"][name]
        self._ledger = Ledger(entries)
        self._respell(saved["early_labels"] if saved else [])
        self._tally["rows"] = self._tally["waiting_events"] = len(waiting := self._waiting())
        self._tally["waiting_labels"] = len(self._early())
        self._tally["last_deadline"] = entries["deadline"][waiting].max(initial=-math.inf)

    def state(self) -> tuple[Saved, Ints]:
        """The state, and the rows that must be saved with it. It numbers those from 0."""
        entries = self._ledger.live_entries()
        columns = {name: entries[name] for name, _ in ledger.SAVED_FIELDS}
        is_waiting, is_early = entries["row"] >= 0, entries["row"] == EARLY_LABEL
        rows = entries["row"][is_waiting].astype(np.int64)
        columns["row"][is_waiting] = np.arange(len(rows))
        spellings, columns["label"][is_early] = np.unique(entries["label"][is_early], return_inverse=True)
        return {
            "entries": columns,
            "early_labels": [self._spellings.labels[number] for number in spellings.tolist()],
            "tallies": {name: int(self._tally[name]) for name in _SAVED_TALLIES},
            "kinds": self._kinds.state(),
            "clock": self._clock.state(),
            "rate": self.sample_rate,
            "room": self._room,
        }, rows

    @property
    def rows(self) -> int:
        return int(self._tally["rows"])

    @property
    def waiting_events(self) -> int:
        return int(self._tally["waiting_events"])

    @property
    def waiting_labels(self) -> int:
        return int(self._tally["waiting_labels"])

    def tell(self, batch: Batch, start: int, most: int) -> Told:
        """The next records, as far as events can be told from label messages before some of them have been joined."""
        if start or len(batch) > min(most, self._run_length):
            batch = batch[start : start + min(most, self._run_length)]
        ids, streams = keys_of(batch.ids), keys_of(batch.streams.values)[batch.streams.codes]
        sought = np.where(batch.names_stream, streams, ANY_STREAM)

        def match(position: int) -> kinds.Match | None:
            at, _, was_labelled = ledger.look_up(*self._ledger.arrays[:2], ids[position], sought[position])
            found: kinds.Match = "waiting" if at >= 0 else "labelled" if was_labelled else "none"
            return None if position and (found != "none" or ids[position] in ids[:position]) else found

        count = len(told := self._kinds.tell(batch, match))
        # Records that are hard to tell apart cut a run short, and tend to come together.
        self._run_length = 4 * count if count < len(batch) else max(self._run_length, 4 * count)
        keys = np.where(told == EVENT, streams[:count], sought[:count])
        return Told(batch if count == len(batch) else batch[:count], told, ids[:count], keys)

    def run(self, told: Told, contents: Ints) -> Agenda:
        """There is a fingerprint of its content for each record that is an event."""
        batch, tally, count, assumed = told.batch, self._tally, len(told.kinds), self._config.unlabelled_as
        records = np.zeros((rules.VERDICT + 1, count), np.int64)
        records[rules.KIND], records[rules.ID], records[rules.STREAM] = told.kinds, told.ids, told.streams
        records[rules.SPELLING] = batch.labels.lookup(list(map(self._spellings.number, batch.labels.values)), -1)
        records[rules.CONTENT, told.kinds == EVENT] = contents
        agenda, refusals = np.empty((3, rules.MOST_ITEMS_PER_RECORD * count), np.int64), {}
        assumed_spelling, position = -1 if assumed is None else self._spellings.number(assumed), 0
        self._make_room(count)
        while position < count:
            even_rate = self.sample_rate if self._config.label_wait else 1.0
            position = rules.take_records(
                *(position, records, batch.times, agenda, *self._ledger.arrays, *self._clock.arrays),
                *(self._tallies, self._free, self._freed, self._spellings.table, self._config.max_classes),
                *(assumed_spelling, even_rate, self._capacity, self._limit),
            )
            if records[rules.VERDICT, position - 1] > rules.REPEATED:
                refusals[position - 1] = self._refusal(batch.ids[position - 1], records[:, position - 1])
            elif self.waiting_events > self._capacity and told.kinds[position - 1] == EVENT:
                self._thin()
            elif self.waiting_labels > self._limit:
                self._drop_early(self._by_age(self._early())[: 1 + self._limit // 8])
        for position in (told.kinds == EVENT_OR_LABEL).nonzero()[0].tolist():
            refusals.setdefault(position, kinds.unclear(batch.ids[position]))
        self._classes += map(self._spellings.of_class, range(len(self._classes), tally["classes"]))
        for name in rules.COUNTS:
            self._counts[name], tally[name] = self._counts[name] + int(tally[name]), 0
        rows, labels, positions = agenda[:, : tally["items"]]
        return Agenda(rows, labels, positions, sorted(refusals.items()), records[rules.VERDICT] == rules.REPEATED)

    def tidy(self, room: int) -> None:
        """Upkeep at fixed points of the input. `room` is how many events fit the memory set aside for them."""
        self._room, entries = room, self._ledger.entries
        if self.waiting_events < self._capacity / 2:
            self.sample_rate = min(1.0, self.sample_rate * RATE_RECOVERY)
        self._pull_in_deadlines()
        for settled, name in (ledger.LABELLED, "newly_labelled"), (ledger.ASSUMED, "newly_assumed"):
            if self._tally[name] >= max(self._limit // 2, 1):
                own, self._tally[name] = entries["settled"] == settled, 0
                entries["settled"][own & entries["is_old"]] = UNSETTLED
                entries["is_old"] |= own
        if self.waiting_labels:
            early = self._early()
            self._drop_early(early[entries["deadline"][early] < self._clock.usual])
        if len(self._spellings.labels) > 2 * self.waiting_labels + _SPARE_SPELLINGS:
            self._respell(self._spellings.labels)

    def forget_waiting(self) -> None:
        """Forget too what was learned of late, and the time: the same input may now come again."""
        self._drop(self._waiting(), "events_expired")
        self._drop_early(self._early())
        self._ledger, self._clock = Ledger(np.zeros(0, ledger.ENTRY)), wait_clock.WaitClock(self._wait)
        self._tally["newly_labelled"] = self._tally["newly_assumed"] = 0

    def held_classes(self) -> Ints:
        """Those that will be learned when some wait ends."""
        labels = self._ledger.entries["label"][self._waiting()]
        held: Ints = np.unique(labels[labels >= 0])
        return held

    def keep_classes(self, kept: Mask) -> None:
        """Call once the others have left the list of classes."""
        labels, waiting = self._ledger.entries["label"], self._waiting()
        labels[waiting] = renumbering(kept)[labels[waiting]]
        self._respell(self._spellings.labels)

    @property
    def _capacity(self) -> int:
        return int(min(self._limit, self._room))

    def _waiting(self) -> Ints:
        return np.flatnonzero(self._ledger.entries["row"] >= 0)

    def _early(self) -> Ints:
        return np.flatnonzero(self._ledger.entries["row"] == EARLY_LABEL)

    def _by_age(self, places: Ints) -> Ints:
        numbers: Ints = self._ledger.entries["number"][places]
        return places[numbers.argsort()]

    def _make_room(self, records: int) -> None:
        tally = self._tally
        free, freed, size = tally["free"], tally["freed"], room_for(self.rows + records)
        self._free, self._freed = grown(self._free, size), grown(self._freed, size)
        self._free[free : free + freed] = self._freed[:freed][::-1]
        tally["free"], tally["freed"], tally["items"] = free + freed, 0, 0
        self._ledger.make_room(records)

    def _respell(self, old: Sequence[Label]) -> None:
        """Keep only the spellings of the classes and of the early labels."""
        self._spellings, self._tally["classes"] = Spellings(self._classes), len(self._classes)
        labels, early = self._ledger.entries["label"], self._early()
        labels[early] = [self._spellings.number(old[number]) for number in labels[early].tolist()]

    def _refusal(self, id: str | int, record: Ints) -> Refusal:
        if record[rules.VERDICT] == rules.TOO_MANY_CLASSES:
            label = str(self._spellings.labels[record[rules.SPELLING]])
            return Refusal(
                "too_many_classes",
                f"the label {label[:40]!r} would be a new class, and the model already has the most that it may "
                f"({self._config.max_classes}); check that this field holds a class, or raise max_classes",
            )
        return Refusal(
            "ambiguous_label",
            f"events with the id {str(id)!r} wait in several streams; the label must name its stream",
        )

    def _thin(self) -> None:
        """Let an eighth of the waiting events go, by a hash of the id and never by their label.

        A stated wait is served in full to an even sample. Otherwise we cannot know how long labels take, so an event's
        chance to stay falls with its age: prompt labels all join, and slow ones still find a sample.
        """
        waiting, entries, is_even = self._by_age(self._waiting()), self._ledger.entries, bool(self._config.label_wait)
        ranks, ages = rules.draw(entries["id"][waiting]), self._tally["events_held"] + 1 - entries["number"][waiting]
        order = np.argsort(ranks if is_even else ranks * ages, kind="stable")
        out = order[self._capacity - self._capacity // 8 :]
        self.sample_rate = float(ranks[out[0]] * (1 if is_even else ages[out[0]] / ages[0]))
        self._drop(waiting[out], "events_sampled_out")

    def _pull_in_deadlines(self) -> None:
        """Events dated far ahead of the others would wait until that date, and in time take all the room."""
        latest = self._clock.usual + self._wait
        if not self._tally["last_deadline"] > latest + self._wait:
            return
        waiting, entries = self._waiting(), self._ledger.entries
        deadlines = entries["deadline"][waiting]
        # A run of times that are far behind can move the usual time, but hardly most of the deadlines.
        latest = max(latest, float(np.median(deadlines) if len(waiting) else latest) + self._wait)
        # The newest may be the first after a real gap, which the usual time has yet to follow.
        is_settled = entries["number"][waiting] < self._tally["events_held"] - wait_clock.LONGEST_WINDOW
        entries["deadline"][waiting[is_settled & (deadlines > latest + self._wait)]] = latest
        self._tally["last_deadline"] = entries["deadline"][waiting].max(initial=-math.inf)
        self._ledger.sort_deadlines()

    def _drop(self, places: Ints, count: str) -> None:
        rows, freed = self._ledger.entries["row"], self._tally["freed"]
        self._freed = grown(self._freed, freed + len(places))
        self._freed[freed : freed + len(places)], rows[places] = rows[places], NO_ROW
        self._tally["freed"] += len(places)
        self._tally["waiting_events"] -= len(places)
        self._counts[count] += len(places)

    def _drop_early(self, places: Ints) -> None:
        self._ledger.entries["row"][places] = NO_ROW
        self._tally["waiting_labels"] -= len(places)
        self._counts["labels_unmatched"] += len(places)
