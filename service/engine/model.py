"""A model: named streams, columns and classes around an ensemble, and the steps in which that is retrained.

The engine adds the join and the monitor. The River adapter needs neither.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, renumbering
from driftchain.models.online import ensemble
from driftchain.models.online.served import Served
from driftchain.service.engine import classes, columns, scheduler
from driftchain.service.engine.classes import UNMODELLED, Lessons
from driftchain.service.engine.columns import Encoded
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.observations import ClosedStep, Names
from driftchain.service.engine.scheduler import ADD_CLASS, CLOSE_STEP, REBUILD
from driftchain.streams.batch import Cells, Coded
from driftchain.streams.state import buffers, slots
from driftchain.streams.state.buffers import Samples

# Upkeep runs every so many records, which also bounds the arrays that a large batch needs.
ROUND = 4096
COLUMN_IDLE_ROUNDS = 4
_ZERO = np.zeros(1, np.int64)  # numpy compares with an array faster than with a number


class Retired(NamedTuple):
    kept_classes: Mask | None  # None if all are kept
    streams: Ints
    columns: Ints


class Saved(TypedDict):
    features: str
    step: int
    records: int
    events: int  # refused ones included
    streams: slots.Saved
    columns: columns.Saved
    classes: classes.Saved
    scheduler: scheduler.Saved
    buffer: buffers.Saved
    ensemble: ensemble.Saved


class Model:
    def __init__(
        self,
        config: EngineConfig,
        counts: dict[str, int],
        saved: Saved | None = None,
        timer: Callable[[], float] | None = None,
    ) -> None:
        self._config, self._counts, self._timer = config, counts, timer
        self.step, self.records, self._events = (
            (saved["step"], saved["records"], saved["events"]) if saved else (0, 0, 0)
        )
        self.streams = slots.Slots(config.max_streams, saved["streams"] if saved else None)
        self.columns = columns.Columns(config.max_columns, saved["columns"] if saved else None)
        self.classes = classes.Classes(saved["classes"] if saved else None)
        self._scheduler = scheduler.Scheduler(config, saved["scheduler"] if saved else None)
        self._buffer = buffers.StepBuffer(saved["buffer"] if saved else None)
        self.ensemble = ensemble.Ensemble(config.features == "kernel", saved["ensemble"] if saved else None)
        self.ensemble.make_room(len(self.streams.names))
        self.names = Names(self.streams.names, self.columns.names, self.columns.is_text, self.classes.spellings)
        if saved and self.ensemble.classes and (self.ensemble.wants_rebuild or saved["features"] != config.features):
            self._rebuild()

    def state(self) -> Saved:
        return {
            "features": self._config.features,
            "step": self.step,
            "records": self.records,
            "events": self._events,
            "streams": self.streams.state(),
            "columns": self.columns.state(),
            "classes": self.classes.state(),
            "scheduler": self._scheduler.state(),
            "buffer": self._buffer.state(),
            "ensemble": self.ensemble.state(),
        }

    def predict(self, cells: Cells, streams: Coded[str]) -> Served:
        """Answer these events and change nothing. A column or stream that the model has not met is passed over."""
        encoded, found = self.columns.read(cells), [self.streams.find(name, -1) for name in streams.values]
        known = streams.lookup(found, -1)
        served = self.ensemble.blank_rows(encoded.cells, known, len(self.classes.spellings))
        if -1 not in found and not np.count_nonzero(encoded.ignored):
            served.complete_at = self._slot_changes
        self.ensemble.predict(served)
        if not self.classes.are_in_order:
            shares = np.tile(self.classes.unmodelled_shares(), (len(known), 1))
            self._spread_over_classes(served, np.arange(len(known)), shares)
        return served

    def take_events(self, cells: Cells, streams: Coded[str]) -> Served:
        """Rows for `run`. The events' streams and columns may become the model's."""
        matrix, taken = self.take_cells(cells).cells, self.take_streams(streams)
        return self.ensemble.blank_rows(matrix, taken, len(self.classes.spellings))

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
                known[code] = self.streams.take(streams.values[code])
            self.ensemble.make_room(len(self.streams.names))
        taken = streams.lookup(known, -1)
        self.streams.seen[taken] = self.records // ROUND
        return taken

    def run(self, served: Served, rows: Ints, labels: Ints, clocks: Floats) -> Iterator[slice | ClosedStep]:
        """Serve and learn these items in turns, between the scheduler's actions. Yields each turn and closed step."""
        lessons, streams, start = self.classes.teach(labels), served.streams[rows], 0
        if not (cuts := self._scheduler.plan(lessons.labels, clocks)):
            self._take_turn(served, rows, streams, lessons)
            yield slice(0, len(rows))
            return
        for end, action, cause in [*cuts, (len(rows), -1, -1)]:
            if end > start:
                turn, start = slice(start, end), end
                self._take_turn(served, rows[turn], streams[turn], lessons.during(turn))
                yield turn
            if action == CLOSE_STEP:
                yield self._close_step(float(clocks[cause]))
            elif action == ADD_CLASS:
                self._add_classes(served, int(lessons.labels[cause]) + 1)
            elif action == REBUILD:
                self._rebuild()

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
            served.streams[np.isin(served.streams, streams)] = -1
            self._buffer.retire_streams(streams)
            self.ensemble.retire_streams(streams)
        idle_columns = self.columns.retire(now - COLUMN_IDLE_ROUNDS)
        if len(idle_columns):
            self._counts["columns_retired"] += len(idle_columns)
            served.cells[:, idle_columns] = np.nan
            self._buffer.retire_columns(idle_columns)
        if self.ensemble.wants_rebuild or (len(idle_columns) and self.ensemble.uses_columns(idle_columns)):
            self._rebuild()
        return Retired(kept, streams, idle_columns)

    def _take_turn(self, served: Served, rows: Ints, streams: Ints, lessons: Lessons) -> None:
        labels, shares = lessons
        if shares is None:
            self.ensemble.run(served, rows, streams, labels)
        else:
            is_taught = labels != UNMODELLED
            self.ensemble.run(served, rows[is_taught], streams[is_taught], labels[is_taught])
        if shares is not None or not self.classes.are_in_order:
            predicts = labels == -1
            self._spread_over_classes(served, rows[predicts], None if shares is None else shares[predicts])
        if len(samples := (labels >= _ZERO).nonzero()[0]):
            self._buffer.add(Samples(served.cells.take(rows[samples], 0), streams[samples], labels[samples]))

    def _spread_over_classes(self, served: Served, rows: Ints, shares: Floats | None) -> None:
        """The ensemble wrote probabilities by its own numbers. Put them by class, beside the others' shares."""
        modelled = self.classes.modelled[: self.ensemble.classes]
        by_class = np.zeros((len(rows), served.probabilities.shape[1]))
        by_class[:, modelled] = served.probabilities[rows, : len(modelled)]
        if shares is not None and shares.size:
            by_class[:, : shares.shape[1]] += shares
            by_class /= 1 + shares.cumsum(axis=1)[:, -1:]  # a plain sum would round by the number of classes
        served.probabilities[rows] = by_class

    def _add_classes(self, served: Served, count: int) -> None:
        if change := self.ensemble.add_classes(count, *self._history(), self._buffer.open_rows):
            served.change_classes(change)
        if self.ensemble.wants_rebuild:
            self._rebuild()

    def _close_step(self, now: float) -> ClosedStep:
        cells, streams, labels = self._buffer.close_step(len(self.columns.names))
        started = self._timer() if self._timer else 0.0
        retraining = self.ensemble.retrain(cells, streams, labels)
        if self.ensemble.wants_rebuild:
            self._rebuild()
        seconds = self._timer() - started if self._timer else None
        self.step += 1
        return ClosedStep(self.step - 1, None if math.isnan(now) else now, streams, labels, cells, *retraining, seconds)

    def _history(self) -> Samples:
        return self._buffer.history(len(self.columns.names))

    def _rebuild(self) -> None:
        self._counts["rebuilds"] += 1
        self.ensemble.rebuild(*self._history(), np.array(self.columns.is_text, bool), self._buffer.open_rows)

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
            self._scheduler.set_classes(self.ensemble.classes)
        return ~idle
