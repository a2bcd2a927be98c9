"""Joins labels to events, and says in what order predictions are made and labels are learned and scored."""

from typing import Any, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.feedback import floods, pacing, reviews
from driftchain.service.engine.feedback.plans import Plan
from driftchain.service.engine.fingerprints import keys_of
from driftchain.service.engine.observations import Arrival
from driftchain.service.engine.waiting import agenda, chains, kinds, labelling, limits, wait_clock
from driftchain.service.engine.waiting import join_rules as rules
from driftchain.service.engine.waiting.agenda import Agenda
from driftchain.service.engine.waiting.entry import ANY_STREAM, OPEN
from driftchain.service.engine.waiting.ledger import STORED_TALLIES, STRATA, TIMES, WAITS, Ledger
from driftchain.service.engine.waiting.spellings import Spellings, class_for, has_room_for
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, Label, Refusal
from driftchain.streams.state.letters import Keys

# For at least so many more settled events: a label can be corrected, if no wait is stated; an id is remembered; and,
# while history is being loaded, an event whose wait has ended can still take its label.
CORRECTABLE, REMEMBERED, LOADABLE = 20_000, 100_000, 1_000_000
# With room to spare, the share of events that may wait grows by this factor at each upkeep.
RATE_RECOVERY = 1.05
MOST_SPELLINGS, _MANY_SPELLINGS = 100_000, 256
_SPARE_SPELLINGS = _LONG_RUN = 4096
NO_LIMIT = 2**31 - 2**28  # places are 32 bits, and some entries are dead


class Told(NamedTuple):
    """The first records of a batch, ready to be joined."""

    batch: Batch
    kinds: Ints
    ids: Ints
    streams: Ints


class Saved(TypedDict):
    spellings: list[Label | None]  # that the entries refer to
    tallies: dict[str, int]
    cursors: Ints  # as numbers of entries
    kinds: kinds.Saved
    clock: wait_clock.Saved
    rate: float
    room: int
    pulled_in_at: int  # a count of entries
    now: float
    heard: list[int]  # since the last event: labels that found theirs, and that did not
    pacing: pacing.Saved
    floods: floods.Saved
    reviews: reviews.Saved


class Join:
    def __init__(
        self,
        config: EngineConfig,
        classes: list[Label],
        counts: dict[str, int],
        ledger: Ledger,
        saved: Saved | None = None,
        saved_classes: Ints | None = None,
    ) -> None:
        """It adds new classes to `classes`, and what it counts to `counts`. The ledger has the saved entries.

        For another model's state, `saved_classes` holds the number that each class had there, or -1.
        """
        self._config, self._classes, self._counts, self.ledger = config, classes, counts, ledger
        self._wait, self._limit = config.wait_seconds, config.max_waiting or NO_LIMIT
        self.kinds = kinds.Kinds(saved["kinds"] if saved else None)
        self._clock = wait_clock.WaitClock(self._wait, saved["clock"] if saved else None)
        self.sample_rate, self._room = (saved["rate"], saved["room"]) if saved else (1.0, NO_LIMIT)
        self._pulled_in_at, self._run_length = saved["pulled_in_at"] if saved else 0, _LONG_RUN
        self.unknown_delay = pacing.UNKNOWN_DELAY * self._wait * bool(config.label_wait)
        self.pacing = pacing.Pacing(
            max(config.max_classes, len(classes)),
            self.unknown_delay,
            config.unlabelled_as is not None,
            saved["pacing"] if saved else None,
        )
        if saved_classes is not None:
            self.pacing.renumber_classes(saved_classes)
        self._floods = floods.Floods(saved["floods"] if saved else None)
        self.reviews = reviews.Reviews(saved["reviews"] if saved else None)
        self._desks, self._agenda = np.zeros(1, labelling.DESK), np.empty((agenda.COLUMNS, 0), np.int64)
        self.desk: Any = self._desks[0]
        self.desk["most_classes"], self.desk["is_wait_stated"] = config.max_classes, bool(config.label_wait)
        self.desk["waits_until"] = np.inf
        if saved:
            ledger.take_up(saved["tallies"], saved["cursors"])
            self.desk["now"], self.desk["joined"], self.desk["strays"] = saved["now"], *saved["heard"]
        self.desk["is_timed"] = self._floods.now["is_timed"]
        self._respell(Spellings(classes, saved["spellings"] if saved else ()))

    def state(self) -> Saved:
        return {
            "spellings": self.spellings.labels,
            "tallies": {name: int(self.ledger.tally[name]) for name in STORED_TALLIES},
            "cursors": self.ledger.numbers_at(self.ledger.cursors),
            "kinds": self.kinds.state(),
            "clock": self._clock.state(),
            "rate": self.sample_rate,
            "room": self._room,
            "pulled_in_at": self._pulled_in_at,
            "now": float(self.desk["now"]),
            "heard": [int(self.desk["joined"]), int(self.desk["strays"])],
            "pacing": self.pacing.state(len(self._classes)),
            "floods": self._floods.state(),
            "reviews": self.reviews.state(),
        }

    @property
    def waiting_events(self) -> int:
        """Under `unlabelled_as`, one that has its label still waits to be scored."""
        return int(self.ledger.tally["unlabelled" if self._config.unlabelled_as is None else "open"])

    @property
    def waiting_labels(self) -> int:
        return int(self.ledger.tally["early_labels"])

    @property
    def fullness(self) -> float:
        """Of whichever limit is nearer."""
        return max(self.waiting_events / self._limit, int(self.ledger.tally["open"]) / self._room)

    @property
    def room_for_labels(self) -> int:
        return min(self._limit, self._room)

    def tell(self, batch: Batch, start: int, most: int, keys: Keys | None = None) -> Told:
        """The next records, as far as events can be told from label messages before some of them have been joined.

        Labels that another shard offers have only `keys`, and no ids or streams.
        """
        most = self.reviews.room(batch.labels.codes[start : start + min(most, self._run_length)] >= 0)
        if start or len(batch) > most:
            batch = batch[start : start + most]
        if keys is not None:
            return Told(batch, batch.kinds, keys.ids[start : start + most], keys.streams[start : start + most])
        ids, streams = keys_of(batch.ids), keys_of(batch.streams.values)[batch.streams.codes]
        sought = np.where(batch.names_stream, streams, ANY_STREAM)

        def match(position: int) -> kinds.Match | None:
            found = self._match(ids[position], sought[position])
            return None if position and (found != "none" or ids[position] in ids[:position]) else found

        count = len(told := self.kinds.tell(batch, match))
        # Records that are hard to tell apart cut a run short, and tend to come together.
        self._run_length = 4 * count if count < len(batch) else max(self._run_length, 4 * count)
        streams = np.where(told == EVENT, streams[:count], sought[:count])
        return Told(batch if count == len(batch) else batch[:count], told, ids[:count], streams)

    def run(self, told: Told, contents: Ints, clocks: Floats) -> Agenda:
        """There is a fingerprint of its content for each record that is an event, and a clock for every record."""
        batch, desk, ledger, count = told.batch, self.desk, self.ledger, len(told.kinds)
        records = np.zeros((rules.VERDICT + 1, count), np.int64)
        records[rules.KIND], records[rules.ID], records[rules.STREAM] = told.kinds, told.ids, told.streams
        labels = batch.labels.pruned() if len(batch.labels.values) > _MANY_SPELLINGS else batch.labels
        records[rules.SPELLING] = labels.lookup(list(map(self.spellings.number, labels.values)), -1)
        records[rules.CONTENT, told.kinds == EVENT], records[rules.STATES_TIME] = contents, batch.states_time
        if self._agenda.shape[1] < rules.MOST_ITEMS_PER_RECORD * count:
            self._agenda = np.empty((agenda.COLUMNS, rules.MOST_ITEMS_PER_RECORD * count), np.int64)
        unjudged = int(ledger.tally["size"] - ledger.cursors[TIMES])
        ledger.make_room(count, rules.MOST_CHANGES_PER_RECORD * count + unjudged)
        ledger.read_ahead(told.ids if self.waiting_labels else told.ids[told.kinds != EVENT])
        desk["items"], position, refusals = 0, 0, {}
        arrays: tuple[Any, ...] = records, batch.times, clocks, self._agenda, self._desks, self.spellings.table
        arrays += *ledger.arrays, *self._clock.arrays, self._floods.record, *self.pacing.arrays
        while position < count:
            position = rules.take_records(position, *arrays)
            if records[rules.VERDICT, position - 1] > rules.REPEATED:
                refusals[position - 1] = self._refusal(batch.ids[position - 1], records[:, position - 1])
            elif told.kinds[position - 1] == EVENT:
                self._keep_to_limits()
            elif self.waiting_labels > self.room_for_labels:
                self._drop_early_labels(self.waiting_labels - self.room_for_labels * 7 // 8)
        for position in (told.kinds == EVENT_OR_LABEL).nonzero()[0].tolist():
            refusals.setdefault(position, kinds.unclear(batch.ids[position]))
        self._list_new_classes()
        for name, added in zip(labelling.COUNTS, desk.item(), strict=False):
            if added:
                self._counts[name], desk[name] = self._counts[name] + added, 0
        rows, labels, uses, replaced, positions = self._agenda[:, : desk["items"]].copy()
        is_repeat, is_stray = records[rules.VERDICT] == rules.REPEATED, records[rules.VERDICT] == rules.STRAY
        heard = records[rules.JOINED : rules.STRAYS + 1].T.take(positions[labels == agenda.PREDICT], 0)
        return Agenda(rows, labels, uses, replaced, positions, sorted(refusals.items()), is_repeat, is_stray, heard)

    def review(self, is_needed: bool) -> tuple[bool, bool]:
        """Returns whether the pacing has taken another course, and whether a flood of labels calls for relearning."""
        pace, tally, was = self.pacing.pace, self.ledger.tally, self.pacing.plan
        is_needed |= self.reviews.take_has_events()
        is_flood = self._floods.review(int(pace["labels"]), int(pace["events"]), is_needed)
        if pace["events"]:
            self.pacing.review(self.desk["now"], self._floods.now["first_time"], len(self._classes), self.default)
        self.follow_plan(was)
        self.reviews.note_calm(self.pacing.is_calm)
        kept = 0 if self._config.label_wait else CORRECTABLE
        if self._floods.now["is_loading"]:
            kept = max(min(LOADABLE, self._room - tally["open"]), kept)
        tally["rows_from"] = max(tally["rows_from"], tally["settled"] - kept)
        tally["ids_from"] = max(tally["ids_from"], min(tally["rows_from"], tally["settled"] - REMEMBERED))
        plan = self.pacing.plan
        is_new = self._config.unlabelled_as is None and was[:2] != plan[:2] and plan.kind != "lone"
        return is_new or self.pacing.is_hasty, is_flood

    def follow_plan(self, was: Plan | None = None) -> None:
        plan, desk = self.pacing.plan, self.desk
        if was and was[:2] != plan[:2]:
            self.ledger.cursors[:STRATA] = self.ledger.cursors[WAITS]
        is_guessing = plan.kind == "guess" and plan.slow >= 0
        desk["guess"] = self.spellings.number(self._classes[plan.slow]) if is_guessing else -1
        if desk["assumed"] >= 0:
            desk["guess"] = desk["assumed"]

    def classes_for(self, spellings: Ints) -> Ints:
        """New ones if need be. -1 for none, or where there is no room."""
        for spelling in np.unique(spellings[spellings >= 0]).tolist():
            if has_room_for(self.spellings.table, desk := self._desks.view(np.recarray)[0], spelling):
                class_for(self.spellings.table, desk, spelling)
        self._list_new_classes()
        return self.spellings.classes_of(spellings)

    @property
    def arrival(self) -> Arrival:
        """Under `unlabelled_as` all are scored when their wait ends."""
        plan = self.pacing.plan
        if plan.kind == "plain" or self._config.unlabelled_as is not None:
            return "even"
        return "provisional" if plan[:2] == ("hold", -1) else "by class"

    @property
    def default(self) -> int:
        """The class of `unlabelled_as`, or -1."""
        return int(self.spellings.classes_of(np.array([self.desk["assumed"]]))[0]) if self.desk["assumed"] >= 0 else -1

    def tidy(self, room: int | None) -> None:
        """Upkeep at fixed points of the input. `room` is how many events fit the disk."""
        ledger, tally, usual = self.ledger, self.ledger.tally, self._clock.usual
        # A disk that fills up, or a replica with a small one, only stops the growth: Kafka has what waits already.
        self._room = min(max(room or NO_LIMIT, min(self._room, int(tally["open"]) * 8 // 7 + 1)), NO_LIMIT)
        if self.fullness < 0.5:
            self.sample_rate = min(1.0, self.sample_rate * RATE_RECOVERY)
        self._set_limits()
        self._counts["labels_unmatched"] += limits.expire_early_labels(
            ledger, min(usual, self.desk["waits_until"]), self._wait
        )
        ledger.pass_the_settled()
        first = ledger.entries[ledger.cursors[WAITS] :][:1]
        is_due = tally["numbers"] >= self._pulled_in_at + tally["open"] // 8
        if is_due and ((first["state"] == OPEN) & (first["since"] > usual + self._wait)).any():
            self._pulled_in_at = int(tally["numbers"])
            limits.pull_in_waits(ledger, usual, self._wait, self._pulled_in_at - wait_clock.LONGEST_WINDOW)
        if len(self.spellings) > self._most_spellings:
            self._forget_spellings()
        ledger.leave_memory()

    def held_classes(self) -> Ints:
        """Those whose labels may yet be learned or scored, though they have come."""
        is_holding = self.ledger.tally["held"] or (self._config.unlabelled_as is not None and self.ledger.tally["open"])
        return np.flatnonzero(self.pacing.delays.labels >= 0.5 if is_holding else [])

    def keep_classes(self, kept: Mask) -> None:
        """Call once the others have left the list of classes."""
        self.pacing.renumber_classes(kept.nonzero()[0])
        self._respell(Spellings(self._classes, self.spellings.labels))

    def _list_new_classes(self) -> None:
        self._classes += map(self.spellings.of_class, range(len(self._classes), self.desk["classes"]))

    def _match(self, id: int, stream: int) -> kinds.Match:
        index = self.ledger.index
        at = (chains.find_in_any_stream(*index, id) if stream == ANY_STREAM else chains.find(*index, id, stream))[0]
        if at < 0:
            return "none"
        entry = self.ledger.entries[at]
        is_waiting = entry["state"] == OPEN and (entry["label"] < 0 or self._config.unlabelled_as is not None)
        return "waiting" if is_waiting else "labelled" if entry["label"] >= 0 or entry["is_scored"] else "none"

    def _set_limits(self) -> None:
        desk = self.desk
        desk["even_rate"] = self.sample_rate if self._config.label_wait else 1.0
        desk["most_waiting"], desk["most_open"], desk["most_early"] = self._limit, self._room, self.room_for_labels

    def _keep_to_limits(self) -> None:
        is_disk_full, is_even = self.ledger.tally["open"] > self._room, bool(self._config.label_wait)
        if is_disk_full or self.waiting_events > self._limit:
            most = self._room if is_disk_full else self._limit
            only_unlabelled = not is_disk_full and self._config.unlabelled_as is None
            dropped, self.sample_rate = limits.thin(self.ledger, most - most // 8, only_unlabelled, is_even)
            self._counts["events_sampled_out"] += dropped
            self._set_limits()

    def _drop_early_labels(self, count: int) -> None:
        self._counts["labels_unmatched"] += limits.drop_oldest_early_labels(self.ledger, count)

    def _respell(self, spellings: Spellings) -> None:
        self.spellings, self.desk["classes"], assumed = spellings, len(self._classes), self._config.unlabelled_as
        self.desk["assumed"] = -1 if assumed is None else spellings.number(assumed)
        self._most_spellings = 2 * len(spellings) + _SPARE_SPELLINGS
        self.follow_plan()
        self._set_limits()

    def _forget_spellings(self) -> None:
        """Early labels can have any number of spellings, as when the wrong field is read for the label."""
        used = np.zeros(len(self.spellings.labels) + 1, bool)
        for _, part in self.ledger.parts():
            live = part[self.ledger.are_live(part)]
            used[live["label"]] = used[live["taught"]] = True
        self._respell(self.spellings.only(used, self._classes))
        if len(self.spellings) > MOST_SPELLINGS and self.waiting_labels > 1:
            self._drop_early_labels(self.waiting_labels // 2)
            self._forget_spellings()

    def _refusal(self, id: str | int, record: Ints) -> Refusal:
        if record[rules.VERDICT] == rules.TOO_MANY_CLASSES:
            label = str(self.spellings.labels[record[rules.SPELLING]])
            return Refusal(
                "too_many_classes",
                f"the label {label[:40]!r} would be a new class, and the model already has the most that it may "
                f"({self._config.max_classes}); check that this field holds a class, or raise max_classes",
            )
        return Refusal(
            "ambiguous_label",
            f"events with the id {str(id)!r} wait in several streams; the label must name its stream",
        )
