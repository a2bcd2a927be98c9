"""A model: named streams, columns and classes around an ensemble, and the steps in which that is retrained.

The engine adds the join and the monitor. The River adapter needs neither.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, renumbering
from driftchain.models.memory import memory
from driftchain.models.online import ensemble
from driftchain.models.online.served import Served
from driftchain.models.online.turn import outputs_for
from driftchain.service.engine import classes, columns, scheduler
from driftchain.service.engine.classes import UNMODELLED, Lessons, remembered
from driftchain.service.engine.columns import Encoded
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.explain import explainer
from driftchain.service.engine.explain.probes import Effects
from driftchain.service.engine.fingerprints import checksum
from driftchain.service.engine.meanings import Meanings, meanings_of, moves_between
from driftchain.service.engine.observations import ClosedStep, Names
from driftchain.service.engine.scheduler import ADD_CLASS, CLOSE_STEP, REBUILD
from driftchain.service.engine.waiting.changes import Moves
from driftchain.streams.batch import Cells, Coded
from driftchain.streams.state import buffers, slots
from driftchain.streams.state.buffers import Samples

# Upkeep runs every so many records, which also bounds the arrays that a large batch needs.
ROUND = 4096
COLUMN_IDLE_ROUNDS = 4
HABIT_TRIAL_ROUNDS = 16
LABELS_PER_REVIEW = 4096  # of which class is rare
_PREDICT = np.array([-1])  # numpy compares with an array faster than with a number

# A turn's items and, where answers give reasons, the effects behind its predictions.
Taken = tuple[slice, Effects | None]


class Retired(NamedTuple):
    kept_classes: Mask | None  # None if all are kept
    streams: Ints
    columns: Ints


class Saved(TypedDict):
    features: str
    step: int
    records: int
    events: int  # refused ones included
    rebuilt_at: int  # a count of labels, as is the next
    review_at: int
    offered_traits: Ints  # the entities' traits that the last rebuild knew of
    streams: slots.Saved
    columns: columns.Saved
    classes: classes.Saved
    scheduler: scheduler.Saved
    buffer: buffers.Saved
    memory: memory.Saved | None
    ensemble: ensemble.Saved
    explainer: explainer.Saved | None


class Model:
    def __init__(
        self,
        config: EngineConfig,
        counts: dict[str, int],
        saved: Saved | None = None,
        timer: Callable[[], float] | None = None,
        weighs_causes: bool = True,
    ) -> None:
        """Without `weighs_causes`, steps report no importance."""
        self._weighs_causes, self._is_relearning, self._shards = weighs_causes, False, 1
        self._config, self._counts, self._timer = config, counts, timer
        self.step, self.records, self._events = (
            (saved["step"], saved["records"], saved["events"]) if saved else (0, 0, 0)
        )
        self._rebuilt_at, self._review_at = (saved["rebuilt_at"], saved["review_at"]) if saved else (0, 0)
        self._offered_traits = saved["offered_traits"] if saved else np.zeros(0, np.int64)
        self.streams = slots.Slots(config.max_streams, saved["streams"] if saved else None)
        self.columns = columns.Columns(config.max_columns, config.entities, saved["columns"] if saved else None)
        self.classes = classes.Classes(saved["classes"] if saved else None)
        self._scheduler = scheduler.Scheduler(config, saved["scheduler"] if saved else None)
        self._buffer = buffers.StepBuffer(saved["buffer"] if saved else None)
        self.memory = memory.Memory(self.columns, saved["memory"] if saved else None)
        self.ensemble = ensemble.Ensemble(config.features == "kernel", saved["ensemble"] if saved else None)
        self.ensemble.make_room(len(self.streams.names))
        self.memory.has_rare_class = self.ensemble.is_rare
        self.names = Names(self.streams.names, self.columns.names, self.columns.is_text, self.classes.spellings)
        self.explainer = explainer.Explainer(self.ensemble, saved["explainer"] if saved else None)
        if saved and not saved["memory"]:
            self._name_streams()
        if saved and self.ensemble.classes and (self.ensemble.wants_rebuild or saved["features"] != config.features):
            self._rebuild()
        elif saved and not saved["explainer"]:
            self.explainer.find_causes(self.names, self.memory.subjects, self._history())

    def state(self, frozen: bool = False) -> Saved:
        return {
            "features": self._config.features,
            "step": self.step,
            "records": self.records,
            "events": self._events,
            "rebuilt_at": self._rebuilt_at,
            "review_at": self._review_at,
            "offered_traits": self._offered_traits,
            "streams": self.streams.state(),
            "columns": self.columns.state(),
            "classes": self.classes.state(),
            "scheduler": self._scheduler.state(),
            "buffer": self._buffer.state(),
            "memory": self.memory.state(frozen),
            "ensemble": self.ensemble.state(),
            "explainer": self.explainer.state(),
        }

    def predict(
        self, cells: Cells, streams: Coded[str], times: Floats | None = None, past: memory.Memory | None = None
    ) -> tuple[Served, Effects | None]:
        """Answer these events and change nothing. A column or stream that the model has not met is passed over.

        `past` is a copy of the memory, which takes the events in.
        """
        encoded, found = self.columns.read(cells), [self.streams.find(name, -1) for name in streams.values]
        known = streams.lookup(found, -1)
        served = self._blank_rows(encoded, known)
        if -1 not in found and not np.count_nonzero(encoded.unplaced):
            served.complete_at = self._slot_changes
        if times is not None:
            served.times = times
        served.steps.fill(self.step)
        if past:
            past.take_in(served, known)
        else:
            self.memory.recall(served, known)
        effects = None
        if self._config.reasons:
            effects = self.explainer.predict(served)
        else:
            self.ensemble.predict(served)
        if not self.classes.are_in_order:
            shares = np.tile(self.classes.unmodelled_shares(), (len(known), 1))
            self._spread_over_classes(served, np.arange(len(known)), shares)
        return served, effects

    def take_events(self, cells: Cells, streams: Coded[str]) -> Served:
        """Rows for `run`. The events' streams and columns may become the model's."""
        return self._blank_rows(self.take_cells(cells), self.take_streams(streams))

    def _blank_rows(self, encoded: Encoded, streams: Ints) -> Served:
        served = self.ensemble.blank_rows(
            encoded.cells, streams, len(self.classes.spellings), len(self.memory.subjects)
        )
        served.words = encoded.words
        return served

    def take_again(self, served: Served) -> bool:
        """As `take_events`, for rows that `predict` gave. False if they will not do, and must be read again."""
        if served.complete_at != self._slot_changes or served.probabilities.shape[1] < len(self.classes.spellings):
            return False
        self._events += len(served.streams)
        self.streams.seen[served.streams] = now = self.records // ROUND
        self.columns.touch(served.cells, now)
        return True

    @property
    def _slot_changes(self) -> int:
        return self.streams.changes + self.columns.changes

    def take_cells(self, cells: Cells) -> Encoded:
        encoded = self.columns.take(cells, self._events, self.records // ROUND)
        self._events += len(encoded.cells)
        if np.count_nonzero(encoded.ignored):
            self._counts["cells_ignored"] += int(encoded.ignored.sum())
        return encoded

    def take_streams(self, streams: Coded[str]) -> Ints:
        """Each one's slot, or -1 once all are taken."""
        known = [self.streams.find(name, -1) for name in streams.values]
        if -1 in known:
            for code in dict.fromkeys(streams.codes.tolist()):  # in order of arrival
                if known[code] < 0 and (slot := self.streams.take(streams.values[code])) >= 0:
                    known[code] = slot
                    self.memory.name_stream(slot, checksum(streams.values[code]))
            self.ensemble.make_room(len(self.streams.names))
        taken = streams.lookup(known, -1)
        self.streams.seen[taken] = self.records // ROUND
        return taken

    def run(
        self, served: Served, rows: Ints, labels: Ints, clocks: Floats, uses: Ints | None = None
    ) -> Iterator[Taken | ClosedStep]:
        """Serve and learn these items in turns, between the scheduler's actions. Yields each turn and closed step.

        `uses` are those of an agenda, unless every label is both taught and remembered.
        """
        lessons, streams, start = self.classes.teach(labels, uses), served.streams[rows], 0
        if not (cuts := self._scheduler.plan(lessons.labels, clocks)):
            yield slice(0, len(rows)), self._take_turn(served, rows, streams, lessons)
            return
        for end, action, cause in [*cuts, (len(rows), -1, -1)]:
            if end > start:
                turn, start = slice(start, end), end
                yield turn, self._take_turn(served, rows[turn], streams[turn], lessons.during(turn))
            if action == CLOSE_STEP:
                yield self._close_step(float(clocks[cause]))
            elif action == ADD_CLASS:
                self._add_classes(served, max(label := int(lessons.labels[cause]), remembered(label)) + 1)
            elif action == REBUILD:
                self._rebuild()

    def learn_again(self, served: Served, rows: Ints, labels: Ints, clocks: Floats) -> Moves:
        """Forget all that was learned, and take these items instead. Returns how other rows must be moved."""
        before, step = self.meanings(), self.step
        self._scheduler, self._buffer = scheduler.Scheduler(self._config), buffers.StepBuffer()
        self.set_shards(self._shards)
        self.memory, self.ensemble = memory.Memory(self.columns), ensemble.Ensemble(self._config.features == "kernel")
        self.explainer = explainer.Explainer(self.ensemble)
        self._rebuilt_at, self._review_at, self._offered_traits = 0, 0, self._offered_traits[:0]
        self.classes.start_over()
        self._name_streams()
        served.inputs = np.zeros((len(served.streams), 1, served.inputs.shape[2]), np.float32)
        served.traits, self._is_relearning = served.traits[:, :0].copy(), True
        served.probabilities[:] = served.known[:] = served.is_remembered[:] = 0
        for start in range(0, len(rows), ROUND):
            items = slice(start, start + ROUND)
            deque(self.run(served, rows[items], labels[items], clocks[items]), 0)
            self.ensemble.mend()
        self.step, self._is_relearning = step, False
        return self.moves_from(before)

    def set_shards(self, shards: int) -> None:
        self._shards = shards
        self._scheduler.set_shards(shards)

    def meanings(self) -> Meanings:
        return meanings_of(self.names, self.memory.trait_keys())

    def moves_from(self, other: Meanings) -> Moves:
        """Takes up the other's columns and streams, as far as there is room."""
        self.columns.adopt(other.columns, self.records // ROUND)
        names = [name for name in other.streams if name is not None]
        self.take_streams(Coded(np.arange(len(names)), names))
        return moves_between(other, self.meanings(), outputs_for(self.ensemble.classes), self.step)

    @property
    def modelled(self) -> list[int]:
        """The class behind each of the ensemble's numbers."""
        return self.classes.modelled[: self.ensemble.classes]

    @property
    def can_close_step(self) -> bool:
        return self._scheduler.can_close

    def close_step_early(self, now: float) -> ClosedStep:
        self._scheduler.close(now)
        return self._close_step(now)

    @property
    def records_until_upkeep(self) -> int:
        return ROUND - self.records % ROUND

    def upkeep(self, served: Served, held_classes: Callable[[], Ints] | None = None) -> Retired:
        """Let idle classes, streams and columns go, from the model and from these rows."""
        now, kept = self.records // ROUND, None
        if (idle := self.classes.idle()).any():
            idle[held_classes() if held_classes else []] = False
            kept = self._retire_classes(served, idle)
        self.ensemble.mend()

        # A stream is idle once it has missed about two of its turns, were every stream to take turns evenly.
        streams = self.streams.retire_under_pressure(now - 1 - 4 * self._config.max_streams // ROUND)
        if len(streams):
            self._counts["streams_retired"] += len(streams)
            served.retire_streams(streams)
            self._buffer.retire_streams(streams)
            self.ensemble.retire_streams(streams)
            self.memory.retire_streams(streams)
        idle_columns = self.columns.retire(now - COLUMN_IDLE_ROUNDS)
        is_judged = now % HABIT_TRIAL_ROUNDS == 0
        traits = self.memory.let_go(idle_columns, self.ensemble.useless_traits() if is_judged else idle_columns[:0])
        if len(idle_columns) or len(traits):
            self._counts["columns_retired"] += len(idle_columns)
            served.retire_columns(idle_columns, traits)
            self._buffer.retire_columns(idle_columns, traits)
            self.ensemble.retire_columns(idle_columns, traits)
            self._offered_traits = np.setdiff1d(self._offered_traits, traits)
            self.explainer.find_causes(self.names, self.memory.subjects, self._history())
        if self.ensemble.wants_rebuild:
            self._rebuild()
        return Retired(kept, streams, idle_columns)

    def _name_streams(self) -> None:
        self.ensemble.make_room(len(self.streams.names))
        for slot, name in enumerate(self.streams.names):
            self.memory.name_stream(slot, checksum(name or ""))

    def _take_turn(self, served: Served, rows: Ints, streams: Ints, lessons: Lessons) -> Effects | None:
        (labels, shares, for_memory), effects = lessons, None
        if len(answered := rows[labels == _PREDICT]):
            served.steps[answered] = self.step
        shares = None if shares is None else shares[labels == _PREDICT]
        if for_memory is None:
            self.memory.run(served, rows, streams, labels, partial(self._served_chances, served))
        else:
            own, is_taught = (for_memory > UNMODELLED).nonzero()[0], labels > UNMODELLED
            self.memory.run(served, rows[own], streams[own], for_memory[own], partial(self._served_chances, served))
            rows, streams, labels = rows[is_taught], streams[is_taught], labels[is_taught]
        if self._config.reasons and not self._is_relearning:
            samples, effects = self.explainer.run(served, rows, labels)
        else:
            samples = self.ensemble.run(served, rows, streams, labels)
        if len(samples):
            own = rows[samples]
            cells, traits, words = served.cells.take(own, 0), served.traits.take(own, 0), served.words.take(own, 0)
            self._buffer.add(Samples(cells, streams[samples], labels[samples], traits, words))
        if shares is not None or not self.classes.are_in_order:
            self._spread_over_classes(served, answered, shares)
        return effects

    def _served_chances(self, served: Served, rows: Ints, label: int) -> Floats:
        """Only those of earlier steps count. Whether one of this step is ready depends on where the turn began."""
        if not 0 <= label < len(self.classes.modelled):
            return np.full(len(rows), np.nan)
        chances = served.probabilities[rows, self.classes.modelled[label]]
        return np.where((served.steps[rows] < self.step) & (chances > 0), chances, np.nan)

    def _spread_over_classes(self, served: Served, rows: Ints, shares: Floats | None) -> None:
        """The ensemble wrote probabilities by its own numbers. Put them by class, beside the others' shares."""
        modelled, by_class = self.modelled, np.zeros((len(rows), served.probabilities.shape[1]))
        by_class[:, modelled] = served.probabilities[rows, : len(modelled)]
        if shares is not None and shares.size:
            by_class[:, : shares.shape[1]] += shares
            by_class /= 1 + shares.cumsum(axis=1)[:, -1:]  # a plain sum would round by the number of classes
        served.probabilities[rows] = by_class

    def _add_classes(self, served: Served, count: int) -> None:
        if change := self.ensemble.add_classes(count, *self._history().without_words, self._buffer.open_rows):
            served.change_classes(change)
        if self.ensemble.wants_rebuild:
            self._rebuild()

    def _close_step(self, now: float) -> ClosedStep:
        step = self._buffer.close_step(len(self.columns.names), len(self.memory.subjects))
        cells, streams, labels, traits = step.without_words
        started = self._timer() if self._timer else 0.0
        retraining = self.ensemble.retrain(cells, streams, labels, traits)
        if self.ensemble.labels >= self._review_at:
            self._review_at = self.ensemble.labels + min(self.ensemble.labels // 4, LABELS_PER_REVIEW)
            counts = self._buffer.class_counts(self.ensemble.classes)
            if (halved := self.ensemble.review_thinning(counts)) is not None:
                self._buffer.halve(halved)
            self.memory.review_common_class(counts)
            self.ensemble.wants_rebuild |= self._has_more_to_show(traits)
        if self.ensemble.wants_rebuild:
            self._rebuild()
        seconds = self._timer() - started if self._timer else None
        if self._weighs_causes:
            self.explainer.weigh_causes(step)
        self.step += 1
        time = None if math.isnan(now) else now
        weights = self.explainer.importance.ranking, self.explainer.reliance
        return ClosedStep(self.step - 1, time, streams, labels, cells, *retraining, seconds, *weights)

    def _history(self) -> Samples:
        return self._buffer.history(len(self.columns.names), len(self.memory.subjects))

    def _has_more_to_show(self, traits: Singles) -> bool:
        """A rare class and an entity's past take many labels to show, long after the cells have shown their ranges."""
        own = self.memory.entity_traits if self.memory.entities else self._offered_traits[:0]
        if self.ensemble.labels >= 2 * self._rebuilt_at and (self.ensemble.is_rare or len(own)):
            return True
        return (
            len(own) > len(self._offered_traits)
            and not np.isnan(traits[:, np.setdiff1d(own, self._offered_traits)]).all()
        )

    def _rebuild(self) -> None:
        self._counts["rebuilds"] += 1
        history, traits = self._history(), self.memory.entity_traits
        # With late labels, a new trait is in no sample until long after it began.
        self._offered_traits = np.intersect1d(traits, np.flatnonzero(~np.isnan(history.traits).all(axis=0)))
        self._rebuilt_at = self.ensemble.labels
        self.ensemble.rebuild(
            *history.without_words, np.array(self.columns.is_text, bool), traits, self._buffer.open_rows
        )
        self.memory.has_rare_class = self.ensemble.is_rare
        # The first label may be a rare one, and the early rebuilds show that before a step does.
        self.memory.review_common_class(np.bincount(history.labels, minlength=max(self.ensemble.classes, 1)))
        self.explainer.find_causes(self.names, self.memory.subjects, history)

    def _retire_classes(self, served: Served, idle: Mask) -> Mask | None:
        for number, label in enumerate(self.classes.modelled):
            idle[label] = idle[label] and not self._buffer.holds_open(number)
        if not idle.any():
            return None
        self._counts["classes_retired"] += int(np.count_nonzero(idle))
        still_modelled = ~idle[self.classes.modelled]
        self.classes.keep_classes(~idle)
        if not still_modelled.all():
            served.change_classes(self.ensemble.keep_classes(still_modelled))
            self._buffer.renumber_classes(renumbering(still_modelled))
            self.memory.renumber_classes(renumbering(still_modelled))
            self._scheduler.set_classes(self.ensemble.classes)
        return ~idle
