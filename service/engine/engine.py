"""The engine: records and ticks in; predictions, drift messages and refusals out.

It has no I/O and no clock. What it outputs depends on the order of its input, never on how that was cut into batches.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, renumbering
from driftchain.models.online.ensemble import Learner, by_class
from driftchain.models.online.turn import SLOW_MARGIN, Turn
from driftchain.service.engine.baselines import Baselines
from driftchain.service.engine.classes import UNMODELLED, Classes, Lessons
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.event_time import EventClock
from driftchain.service.engine.join import Join
from driftchain.service.engine.migrations import STATE_FORMAT, migrated
from driftchain.service.engine.observations import ClosedStep, Names, Scored
from driftchain.service.engine.output import Output, joined
from driftchain.service.engine.scheduler import ADD_CLASS, CLOSE_STEP, Scheduler
from driftchain.service.engine.served import ServedRows
from driftchain.service.monitoring.monitor import Monitor
from driftchain.streams.decode.kinds import Kinds
from driftchain.streams.event import EVENT, Event, Predictions
from driftchain.streams.state.buffers import Samples, StepBuffer
from driftchain.streams.state.columns import Columns
from driftchain.streams.state.fingerprints import fingerprint_events
from driftchain.streams.state.journal import Renewal
from driftchain.streams.state.slots import Slots

# Upkeep runs every so many records, which also bounds the arrays that a large batch needs.
ROUND = 4096
WAITING_BYTES = 256 << 20
COLUMN_IDLE_ROUNDS = 4
# Stands for the slow margin of a class that the learners do not model.
NO_MARGIN = -1.0

COUNTS = (
    *("events", "events_repeated", "events_expired", "events_sampled_out", "cells_ignored", "times_ignored"),
    *("labels_learned", "labels_duplicate", "labels_unmatched", "labels_late", "labels_assumed"),
    *("streams_retired", "columns_retired", "classes_retired", "rebuilds", "learner_faults", "solves_unconverged"),
)


class Engine:
    def __init__(
        self,
        config: EngineConfig,
        state: State | None = None,
        timer: Callable[[], float] | None = None,
        *,
        has_retries: bool = True,
    ) -> None:
        """`has_retries` is false for input in which an event that is like an earlier one is never a repeat."""
        self.config, self._timer, self._has_retries = config, timer, has_retries
        self.load(state)

    def load(self, state: State | None) -> None:
        """Go to a saved state. A part that it lacks starts afresh."""
        config, state = self.config, migrated(state) if state else {}
        self.step: int = state.get("step", 0)
        self.counts: dict[str, int] = dict.fromkeys(COUNTS, 0) | state.get("counts", {})
        self._records: int = state.get("records", 0)
        self._events: int = state.get("events", 0)  # refused ones included
        self._streams = Slots(config.max_streams, state.get("streams"))
        self._columns = Columns(config.max_columns, state.get("columns"))
        self._classes = Classes(config.max_classes, state.get("classes"))
        self._kinds = Kinds(state.get("kinds"))
        self._clock = EventClock(min(config.step_seconds or np.inf, config.wait_seconds / 10), state.get("clock"))
        self._join = Join(config, self._classes, self.counts, state.get("join"))
        self._served = ServedRows(state.get("served"))
        self._scheduler = Scheduler(config, state.get("scheduler"))
        self._buffer = StepBuffer(state.get("buffer"))
        self._baselines = Baselines(state.get("baselines"))
        self._learner = Learner(config.features == "kernel", state.get("learner"))
        self.classes = self._classes.spellings
        self.names = Names(self._streams.names, self._columns.names, self._columns.is_text, self.classes)
        self.monitor = Monitor(self.names, state.get("monitor"), self.step)
        if self._learner.classes and state["features"] != config.features:
            self._rebuild()

    def state(self) -> State:
        """Plain lists, dicts and arrays. They may be views, so save them before the engine runs again."""
        join, waiting_rows = self._join.state()
        return {
            "format": STATE_FORMAT,
            "features": self.config.features,
            "step": self.step,
            "counts": self.counts,
            "records": self._records,
            "events": self._events,
            "streams": self._streams.state(),
            "columns": self._columns.state(),
            "classes": self._classes.state(),
            "kinds": self._kinds.state(),
            "clock": self._clock.state(),
            "join": join,
            "served": self._served.state(waiting_rows),
            "scheduler": self._scheduler.state(),
            "buffer": self._buffer.state(),
            "baselines": self._baselines.state(),
            "learner": self._learner.state(),
            "monitor": self.monitor.state(),
        }

    def gauges(self) -> dict[str, float]:
        return {
            "streams": len(self._streams),
            "classes": len(self.classes),
            "columns": len(self._columns),
            "categories": self._learner.categories,
            "waiting_events": self._join.waiting_events,
            "waiting_labels": self._join.waiting_labels,
            "waiting_sample_rate": self._join.sample_rate,
        }

    def process(self, events: Sequence[Event]) -> Output:
        """Predict each event, and learn each label as soon as it may be known."""
        parts, start = [], 0
        while start < len(events):
            kinds = self._kinds.tell_run(events[start : start + ROUND - self._records % ROUND], self._join.match)
            part = self._run(events[start : start + len(kinds)], kinds)
            self._records += len(kinds)
            if self._records % ROUND == 0:
                self._upkeep()
            parts.append(part.placed_at(np.arange(start, start + len(kinds))) if start else part)
            start += len(kinds)
        return self._with_faults(parts[0] if len(parts) == 1 else joined(parts))

    @property
    def can_close_step(self) -> bool:
        return self._scheduler.can_close

    def tick(self) -> Output:
        """The input is idle: close the open step if it holds enough labels."""
        output = joined([])
        if self.can_close_step:
            self._scheduler.close(self._clock.now)
            output.drift.extend(self._close_step(self._clock.now))
        return self._with_faults(output)

    def renew(self, part: Renewal) -> None:
        """The last resort, for a state on which sound records fail. Steps and counters run on."""
        if part == "monitor":
            self.monitor = Monitor(self.names, first_step=self.step)
        else:
            self.load({"format": STATE_FORMAT, "step": self.step, "counts": self.counts, "records": self._records})

    def forget_waiting(self) -> None:
        """Drop all that waits, unlearned: for a state that is put to work at another place in the input."""
        self._join.forget_waiting()

    def _run(self, records: Sequence[Event], kinds: list[int]) -> Output:
        # 1. Put predictions and labels in order.
        is_event = np.array(kinds) == EVENT
        events = list(compress(records, is_event.tolist()))
        encoded = self._columns.encode([event.features for event in events], self._events, self._records // ROUND)
        numbers, self._events = range(self._events, self._events + len(events)), self._events + len(events)
        contents = fingerprint_events(events, encoded.fingerprints) if self._has_retries else numbers
        times = np.full(len(records), np.nan)
        times[is_event] = [event.time for event in events]
        clocks = self._clock.advance(times)
        agenda = self._join.run(records, kinds, contents)
        rows, labels, positions = np.array([agenda.rows, agenda.labels, agenda.positions], np.int64)
        answered, clocks = positions[labels < 0], clocks[positions]
        event_rows = rows[labels < 0]
        lessons = self._classes.teach(labels)

        # 2. Give each event its row.
        cells = encoded.cells if len(answered) == len(events) else encoded.cells[np.cumsum(is_event)[answered] - 1]
        self._store([records[position].stream for position in answered.tolist()], cells, event_rows)
        served = self._served
        self._baselines.run(rows, served.streams[rows], labels, served.baselines)

        # 3. Serve and learn in turns, between the scheduler's actions.
        scored, drift, start = [], [], 0
        for end, action, cause in [*self._scheduler.plan(lessons.labels, clocks), [len(rows), -1, -1]]:
            turn = slice(start, end)
            if learned := self._take_turn(rows[turn], labels[turn], lessons.during(turn), clocks[turn]):
                scored.append(learned)
                drift += self.monitor.see_labels(learned)
            start = end
            if action == CLOSE_STEP:
                drift += self._close_step(float(clocks[cause]))
            elif action == ADD_CLASS:
                self._add_classes(int(lessons.labels[cause]) + 1)
            elif action >= 0:
                self._rebuild()

        self.counts["events"] += len(answered)
        self.counts["labels_learned"] += len(rows) - len(answered)
        self.counts["cells_ignored"] += encoded.ignored
        self.counts["times_ignored"] = self._clock.ignored
        probabilities = served.probabilities[event_rows, : len(self.classes)]
        predictions = Predictions(answered, probabilities, served.steps[event_rows], list(self.classes))
        return Output(predictions, scored, drift, agenda.refusals)

    def _store(self, names: list[str], cells: Floats, rows: Ints) -> None:
        slot_of = {name: self._streams.take(name) for name in dict.fromkeys(names)}
        streams = np.fromiter(map(slot_of.__getitem__, names), np.int64, len(names))
        self._streams.touch(streams[streams >= 0], self._records // ROUND)
        self._served.make_room(self._join.rows, cells.shape[1], len(self.classes), len(self._classes.modelled))
        self._served.cells[rows], self._served.streams[rows] = cells, streams
        self._served.probabilities[rows] = self._served.inputs[rows] = 0

    def _take_turn(self, rows: Ints, labels: Ints, lessons: Lessons, clocks: Floats) -> Scored | None:
        served, modelled = self._served, self._classes.modelled[: self._learner.classes]
        streams, predicts, taught = served.streams[rows], labels < 0, lessons.labels != UNMODELLED
        events, learns = rows[predicts], ~predicts
        served.known[events], served.steps[events] = len(modelled), self.step
        if taught.any():
            items = rows[taught], streams[taught], lessons.labels[taught]
            self._learner.run(Turn(*items, served.cells, served.known, served.inputs, served.probabilities))
        if len(events):
            served.spread_over_classes(events, modelled, None if lessons.shares is None else lessons.shares[predicts])
            self.monitor.see_events(streams[predicts], served.cells[events])
        if len(events) == len(rows):
            return None

        samples = learns & taught
        self._buffer.add(Samples(served.cells[rows[samples]], streams[samples], lessons.labels[samples]))
        rows = rows[learns]
        self.counts["labels_late"] += int(np.count_nonzero(served.steps[rows] < self.step))
        margins = np.full((len(rows), 1 + max(modelled)), NO_MARGIN)
        margins[:, modelled] = by_class(served.inputs[rows, :, SLOW_MARGIN], len(modelled))
        majority, repeat_last = served.baselines[rows].T.copy()
        probabilities = served.probabilities[rows, : len(self.classes)]
        return Scored(streams[learns], clocks[learns], labels[learns], probabilities, margins, majority, repeat_last)

    def _add_classes(self, classes: int) -> None:
        if self._learner.classes <= 2 < classes:
            self._served.split_only_output()
        self._learner.add_classes(classes, *self._history(), self._buffer.open_rows)
        if self._learner.wants_rebuild:
            self._rebuild()

    def _close_step(self, now: float) -> list[dict[str, Any]]:
        samples = self._buffer.close_step(len(self.names.columns))
        started = self._timer() if self._timer else 0.0
        retraining = self._learner.retrain(*samples)
        if self._learner.wants_rebuild:
            self._rebuild()
        seconds = self._timer() - started if self._timer else None
        time = None if np.isnan(now) else now
        step = ClosedStep(self.step, time, samples.streams, samples.labels, samples.cells, *retraining, seconds)
        self.step += 1
        return self.monitor.close_step(step)

    def _history(self) -> Samples:
        return self._buffer.history(len(self.names.columns))

    def _rebuild(self) -> None:
        self.counts["rebuilds"] += 1
        self._learner.rebuild(*self._history(), np.array(self.names.is_text, bool), self._buffer.open_rows)

    def _upkeep(self) -> None:
        now = self._records // ROUND
        row_bytes = ServedRows.row_bytes(len(self.names.columns), len(self.classes), self._learner.classes)
        self._join.tidy(WAITING_BYTES // row_bytes)
        if (idle := self._classes.idle()).any():
            self._retire_classes(idle)
        self._learner.mend()

        # A stream is idle once it has missed about two of its turns, were every stream to take turns evenly.
        streams = self._streams.retire_under_pressure(now - 1 - 4 * self.config.max_streams // ROUND)
        if len(streams):
            self.counts["streams_retired"] += len(streams)
            self._served.streams[np.isin(self._served.streams, streams)] = -1
            for part in self._buffer, self._baselines, self._learner, self.monitor:
                part.retire_streams(streams)
        columns = self._columns.retire(now - COLUMN_IDLE_ROUNDS)
        if len(columns):
            self.counts["columns_retired"] += len(columns)
            self._served.cells[:, columns] = np.nan
            self._buffer.retire_columns(columns)
            self.monitor.retire_columns(columns)
        if self._learner.wants_rebuild or (len(columns) and self._learner.uses_columns(columns)):
            self._rebuild()

    def _retire_classes(self, idle: Mask) -> None:
        idle[self._join.held_classes()] = False
        for number, label in enumerate(self._classes.modelled):
            idle[label] = idle[label] and not self._buffer.holds_open(number)
        if not idle.any():
            return
        self.counts["classes_retired"] += int(np.count_nonzero(idle))
        still_modelled = ~idle[self._classes.modelled]
        for part in self._classes, self._join, self._served, self._baselines, self.monitor:
            part.keep_classes(~idle)
        if not still_modelled.all():
            self._learner.keep_classes(still_modelled)
            self._served.keep_outputs(still_modelled)
            self._buffer.renumber_classes(renumbering(still_modelled))
            self._scheduler.set_classes(self._learner.classes)

    def _with_faults(self, output: Output) -> Output:
        learner = self._learner
        output.faults.extend(learner.faults)
        self.counts["learner_faults"] += len(learner.faults)
        self.counts["solves_unconverged"] += learner.unconverged
        learner.faults, learner.unconverged = [], 0
        return output
