"""The engine: records and ticks in; predictions, drift messages and refusals out.

It has no I/O and no clock. What it outputs depends on the order of its input, never on how that was cut into batches.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, State, grown
from driftchain.models.learner import Learner, by_class
from driftchain.models.turn import SLOW_MARGIN, Turn
from driftchain.service.baselines import Baselines
from driftchain.service.classes import Classes
from driftchain.service.engine_config import EngineConfig
from driftchain.service.event_time import EventClock
from driftchain.service.join import Join
from driftchain.service.monitoring.monitor import Monitor
from driftchain.service.observations import ClosedStep, Names, Scored
from driftchain.service.scheduler import ADD_CLASS, CLOSE_STEP, Scheduler
from driftchain.service.served import ServedRows
from driftchain.streams.buffers import Samples, StepBuffer
from driftchain.streams.columns import Columns
from driftchain.streams.errors import UserError
from driftchain.streams.event import EVENT, EVENT_OR_LABEL, Event, Predictions, Refusal
from driftchain.streams.slots import Slots

STATE_FORMAT = 1
# Upkeep runs every so many records, which also bounds the arrays that a large batch needs.
ROUND = 4096
WAITING_BYTES = 256 << 20
COLUMN_IDLE_ROUNDS = 4

COUNTS = (
    *("events", "events_expired", "events_sampled_out", "cells_ignored", "times_ignored"),
    *("labels_learned", "labels_duplicate", "labels_unmatched", "labels_late", "labels_assumed"),
    *("streams_retired", "columns_retired", "rebuilds"),
)


@dataclass(frozen=True)
class Output:
    predictions: Predictions
    scored: list[Scored]  # the labels learned, beside what was served for their events
    drift: list[dict[str, Any]]
    refusals: list[tuple[int, Refusal]]


class Engine:
    def __init__(
        self, config: EngineConfig, state: State | None = None, timer: Callable[[], float] | None = None
    ) -> None:
        state = state or {}
        if state.get("format", STATE_FORMAT) != STATE_FORMAT:
            raise UserError(f"the state has format {state['format']}, which needs a newer driftchain than this one")
        self.config, self._timer = config, timer
        self.step: int = state.get("step", 0)
        self.counts: dict[str, int] = dict.fromkeys(COUNTS, 0) | state.get("counts", {})
        self._records: int = state.get("records", 0)
        self._streams = Slots(config.max_streams, state.get("streams"))
        self._columns = Columns(config.max_columns, state.get("columns"))
        self._classes = Classes(config.max_classes, state.get("classes", []))
        self._clock = EventClock(min(config.step_seconds or np.inf, config.wait_seconds / 10), state.get("clock"))
        self._join = Join(config, self._classes, self.counts, state.get("join"))
        self._served = ServedRows(state.get("served"))
        self._scheduler = Scheduler(config, state.get("scheduler"))
        self._buffer = StepBuffer(state.get("buffer"))
        self._baselines = Baselines(state.get("baselines"))
        self._learner = Learner(config.features == "kernel", state.get("learner"))
        self.classes = self._classes.spellings
        self.names = Names(self._streams.names, self._columns.names, self._columns.is_text, self.classes)
        self.monitor = Monitor(self.names, state.get("monitor"))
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
            "streams": self._streams.state(),
            "columns": self._columns.state(),
            "classes": self.classes,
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
            is_event = self._tell_events(events[start : start + ROUND - self._records % ROUND])
            parts.append(self._run(events[start : start + len(is_event)], is_event, start))
            start += len(is_event)
            self._records += len(is_event)
            if self._records % ROUND == 0:
                self._upkeep()
        return parts[0] if len(parts) == 1 else self._joined(parts)

    @property
    def can_close_step(self) -> bool:
        return self._scheduler.can_close

    def tick(self) -> Output:
        """The input is idle: close the open step if it holds enough labels."""
        output = self._joined([])
        if self.can_close_step:
            self._scheduler.close(self._clock.now)
            output.drift.extend(self._close_step(self._clock.now))
        return output

    def forget_waiting(self) -> None:
        """Drop all that waits, unlearned: for a state that is put to work at another place in the input."""
        self._join.forget_waiting()

    def _tell_events(self, records: Sequence[Event]) -> list[bool]:
        """Which records are events. Stops at one whose kind hangs on columns that these very records introduce."""
        is_event = [record.kind == EVENT for record in records]
        known, introduced, checked = self._columns.known, set[str](), 0
        for position in [position for position, record in enumerate(records) if record.kind == EVENT_OR_LABEL]:
            features = records[position].features
            if not known.isdisjoint(features):
                is_event[position] = True
                continue
            if features or not known:
                introduced.update(*(records[i].features for i in range(checked, position) if is_event[i]))
                checked = position
                if introduced and not (known and introduced.isdisjoint(features)):
                    return is_event[:position]
            is_event[position] = not known
        return is_event

    def _run(self, records: Sequence[Event], is_event: list[bool], first_position: int) -> Output:
        # 1. Put predictions and labels in order.
        times = np.array([record.time for record in records], np.float64)
        clocks = self._clock.advance(np.where(is_event, times, np.nan))
        agenda = self._join.run(records, is_event, clocks.tolist())
        rows, labels, positions = np.array([agenda.rows, agenda.labels, agenda.positions], np.int64)
        answered, clocks = positions[labels < 0], clocks[positions]
        event_rows = rows[labels < 0]

        # 2. Give each event its row.
        self._store([records[position] for position in answered.tolist()], event_rows)
        served = self._served
        streams = served.streams[rows]
        self._baselines.run(rows, streams, labels, served.baselines)

        # 3. Serve and learn in turns, between the scheduler's actions.
        scored, drift, start = [], [], 0
        for end, action, cause in [*self._scheduler.plan(labels, clocks), [len(rows), -1, -1]]:
            turn = slice(start, end)
            if end > start and (learned := self._take_turn(rows[turn], streams[turn], labels[turn], clocks[turn])):
                scored.append(learned)
                drift += self.monitor.see_labels(learned)
            start = end
            if action == CLOSE_STEP:
                drift += self._close_step(float(clocks[cause]))
            elif action == ADD_CLASS:
                self._learner.add_classes(int(labels[cause]) + 1, *self._history(), self._buffer.open_rows)
            elif action >= 0:
                self._rebuild()

        self.counts["events"] += len(answered)
        self.counts["labels_learned"] += len(rows) - len(answered)
        self.counts["times_ignored"] = self._clock.ignored
        predictions = Predictions(
            answered + first_position,
            served.probabilities[event_rows, : len(self.classes)],
            served.known[event_rows],
            served.steps[event_rows],
            list(self.classes),
        )
        refusals = [(position + first_position, refusal) for position, refusal in agenda.refusals]
        return Output(predictions, scored, drift, refusals)

    def _store(self, events: list[Event], rows: Ints) -> None:
        now = self._records // ROUND
        cells, ignored = self._columns.encode([event.features for event in events], now)
        self.counts["cells_ignored"] += ignored
        names = [event.stream for event in events]
        slot_of = {name: self._streams.take(name) for name in dict.fromkeys(names)}
        streams = np.fromiter(map(slot_of.__getitem__, names), np.int64, len(names))
        self._streams.touch(streams[streams >= 0], now)
        self._served.make_room(self._join.rows, cells.shape[1], len(self.classes))
        self._served.cells[rows], self._served.streams[rows] = cells, streams
        self._served.probabilities[rows] = self._served.inputs[rows] = 0

    def _take_turn(self, rows: Ints, streams: Ints, labels: Ints, clocks: Floats) -> Scored | None:
        served, classes = self._served, self._learner.classes
        predicts = labels < 0
        events, learns = rows[predicts], ~predicts
        served.known[events], served.steps[events] = classes, self.step
        self._learner.run(Turn(rows, streams, labels, served.cells, served.known, served.inputs, served.probabilities))
        if len(events):
            self.monitor.see_events(streams[predicts], served.cells[events])
        if len(events) == len(rows):
            return None

        rows, streams, labels = rows[learns], streams[learns], labels[learns]
        self._buffer.add(Samples(served.cells[rows], streams, labels))
        self.counts["labels_late"] += int(np.count_nonzero(served.steps[rows] < self.step))
        margins = by_class(served.inputs[rows, :, SLOW_MARGIN], classes)
        majority, repeat_last = served.baselines[rows].T.copy()
        probabilities = served.probabilities[rows, :classes]
        return Scored(streams, clocks[learns], labels, probabilities, margins, majority, repeat_last)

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
        row_bytes = ServedRows.row_bytes(len(self.names.columns), len(self.classes))
        self._join.tidy(self._clock.now, WAITING_BYTES // row_bytes)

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
            if self._learner.uses_columns(columns):
                self._rebuild()

    def _joined(self, parts: list[Output]) -> Output:
        classes, none = len(self.classes), np.zeros(0, np.int64)
        answers = [part.predictions for part in parts]
        predictions = Predictions(
            np.concatenate([none, *(part.positions for part in answers)]),
            np.concatenate([np.zeros((0, classes)), *(grown(part.probabilities, 0, classes) for part in answers)]),
            np.concatenate([none, *(part.known for part in answers)]),
            np.concatenate([none, *(part.steps for part in answers)]),
            list(self.classes),
        )
        return Output(
            predictions,
            [learned for part in parts for learned in part.scored],
            [message for part in parts for message in part.drift],
            [refusal for part in parts for refusal in part.refusals],
        )
