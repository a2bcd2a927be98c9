"""The engine: batches and ticks in; predictions, drift messages and refusals out.

It has no I/O and no clock. What it outputs depends on the order of its input, never on how that was cut into batches.
"""

from collections.abc import Callable
from typing import Any, TypedDict, cast

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State
from driftchain.models.online.members.slow_chain import SLOW_MARGIN
from driftchain.models.online.turn import by_class, outputs_for
from driftchain.service.engine import baselines, decisions, event_time, join, model, served
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.explain.causes import name_of
from driftchain.service.engine.explain.probes import Effects
from driftchain.service.engine.fingerprints import contents_of
from driftchain.service.engine.migrations import STATE_FORMAT, migrated
from driftchain.service.engine.model import ROUND
from driftchain.service.engine.observations import ClosedStep, Scored
from driftchain.service.engine.output import Output, joined
from driftchain.service.engine.scheduler import EARLY_CUTS
from driftchain.service.monitoring import monitor
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, Predictions, Reason
from driftchain.streams.state.journal import Renewal

WAITING_BYTES = 256 << 20
# Stands for the slow margin of a class that the ensemble does not model.
NO_MARGIN = -1.0

COUNTS = (
    *(
        "events",
        "events_repeated",
        "events_expired",
        "events_sampled_out",
        "events_flagged",
        "cells_ignored",
        "times_ignored",
    ),
    *("labels_learned", "labels_duplicate", "labels_unmatched", "labels_late", "labels_assumed"),
    *("streams_retired", "columns_retired", "classes_retired", "rebuilds", "learner_faults", "solves_unconverged"),
)


class Saved(TypedDict):
    format: int
    counts: dict[str, int]
    model: model.Saved
    clock: event_time.Saved
    join: join.Saved
    served: served.Saved
    baselines: baselines.Saved
    decisions: decisions.Saved | None
    monitor: monitor.Saved


class Engine:
    def __init__(
        self, config: EngineConfig, state: State | None = None, timer: Callable[[], float] | None = None
    ) -> None:
        self.config, self._timer = config, timer
        self.load(state)

    def load(self, state: State | None) -> None:
        """Go to a saved state of any released format, or start afresh."""
        config, saved = self.config, cast(Saved, migrated(state)) if state else None
        self.counts: dict[str, int] = dict.fromkeys(COUNTS, 0) | (saved["counts"] if saved else {})
        self._model = model.Model(config, self.counts, saved["model"] if saved else None, self._timer)
        self.names, ensemble = self._model.names, self._model.ensemble
        self.classes = self.names.classes
        tolerance = min(config.step_seconds or np.inf, config.wait_seconds / 10)
        self._clock = event_time.EventClock(tolerance, saved["clock"] if saved else None)
        self._join = join.Join(config, self.classes, self.counts, saved["join"] if saved else None)
        outputs = outputs_for(ensemble.classes)
        self._served = served.ServedRows(outputs, ensemble.input_names, saved["served"] if saved else None)
        self._slow_input = ensemble.input_names.index(SLOW_MARGIN.name)
        self._baselines = baselines.Baselines(saved["baselines"] if saved else None)
        self._decisions = decisions.Decisions(config, self.classes, saved["decisions"] if saved else None)
        self.monitor = monitor.Monitor(self.names, saved["monitor"] if saved else None, self.step)
        if saved and not saved["decisions"]:
            self._decisions.review(self.monitor.class_counts)

    def state(self, frozen: bool = False) -> Saved:
        """Plain lists, dicts and arrays. They may be views, so save them before the engine runs again.

        If `frozen`, the entities' rows are not an array but pieces, which may be read while the engine runs on.
        """
        joining, waiting_rows = self._join.state()
        return {
            "format": STATE_FORMAT,
            "counts": self.counts,
            "model": self._model.state(frozen),
            "clock": self._clock.state(),
            "join": joining,
            "served": self._served.state(waiting_rows),
            "baselines": self._baselines.state(),
            "decisions": self._decisions.state(),
            "monitor": self.monitor.state(),
        }

    @property
    def step(self) -> int:
        return self._model.step

    @property
    def entities(self) -> dict[str, int]:
        """For each id field, how many of its values are remembered."""
        return {name_of(self.names, column): count for column, count in self._model.memory.entities.items()}

    @property
    def importance(self) -> list[dict[str, Any]]:
        return self._model.explainer.importance.ranking

    def gauges(self) -> dict[str, float]:
        return {
            "streams": len(self._model.streams),
            "classes": len(self.classes),
            "columns": len(self._model.columns),
            "categories": self._model.ensemble.categories,
            "entities": sum(self._model.memory.entities.values()),
            "waiting_events": self._join.waiting_events,
            "waiting_labels": self._join.waiting_labels,
            "waiting_sample_rate": self._join.sample_rate,
        }

    def predict(self, batch: Batch) -> Predictions:
        """Answer every row as an event, and change nothing: no label is learned, and no event waits for one."""
        times = np.where(np.isnan(batch.times), self._clock.now, batch.times)
        served, effects = self._model.predict(batch.cells, batch.streams, times)
        decided = self._decide(served.probabilities, effects, times, np.zeros(len(batch), bool))
        return Predictions(np.arange(len(batch)), served.probabilities, served.steps, list(self.classes), *decided)

    def process(self, batch: Batch) -> Output:
        """Predict each event, and learn each label as soon as it may be known."""
        parts, start = [], 0
        while start < len(batch):
            told = self._join.tell(batch, start, self._model.records_until_upkeep)
            part, count = self._run(told), len(told.kinds)
            parts.append(part.placed_at(np.arange(start, start + count)) if start else part)
            start, self._model.records = start + count, self._model.records + count
            if self._model.records % ROUND == 0:
                self._upkeep()
        return self._with_faults(parts[0] if len(parts) == 1 else joined(parts))

    @property
    def can_close_step(self) -> bool:
        return self._model.can_close_step

    def tick(self) -> Output:
        """The input is idle: close the open step if it holds enough labels."""
        output = joined([])
        if self.can_close_step:
            output.drift.extend(self._close_step(self._model.close_step_early(self._clock.now)))
        return self._with_faults(output)

    def renew(self, part: Renewal) -> None:
        """The last resort, for a state on which sound records fail. Steps and counters run on."""
        step, records, counts = self.step, self._model.records, self.counts
        if part == "model":
            self.load(None)
            self._model.step, self._model.records = step, records
            self.counts.update(counts)
        self.monitor = monitor.Monitor(self.names, first_step=step)

    def forget_waiting(self) -> None:
        """Drop all that waits, unlearned: for a state that is put to work at another place in the input."""
        self._join.forget_waiting()

    def _run(self, told: join.Told) -> Output:
        # 1. Put predictions and labels in order.
        batch, is_event = told.batch, told.kinds == EVENT
        event_positions = is_event.nonzero()[0]
        encoded = self._model.take_cells(batch.cells[event_positions])
        agenda = self._join.run(told, contents_of(batch, event_positions, encoded.fingerprints))
        clocks = self._clock.advance(np.where(is_event, batch.times, np.nan))[agenda.positions]

        # 2. Give each event its row.
        predictions = (agenda.labels < 0).nonzero()[0]
        answered, rows, served = agenda.positions[predictions], agenda.rows[predictions], self._served
        cells, compared = encoded.cells, encoded.compared
        if len(answered) < len(cells):
            cells, compared = cells[own := event_positions.searchsorted(answered)], compared[own]
        streams = self._model.take_streams(batch.streams[answered])
        times = np.where(np.isnan(batch.times[answered]), clocks[predictions], batch.times[answered])
        served.make_room(self._join.rows, cells.shape[1], len(self.classes))
        served.store(rows, cells, streams, times, compared, agenda.is_repeat[answered])
        self._baselines.run(agenda.rows, served.streams[agenda.rows], agenda.labels, served.baselines, served.shares)

        # 3. Serve and learn, with the monitor looking on.
        scored, drift, reasons = self._serve_and_learn(agenda, cells, clocks)

        self.counts["events"] += len(answered)
        self.counts["times_ignored"] = self._clock.ignored
        probabilities = served.probabilities.take(rows, 0)[:, : len(self.classes)]
        decided = served.flagged[rows] if self._decisions.flags else None, reasons if self.config.reasons else None
        answers = Predictions(answered, probabilities, served.steps[rows], list(self.classes), *decided)
        return Output(answers, scored, drift, agenda.refusals)

    def _serve_and_learn(
        self, agenda: join.Agenda, cells: Floats, clocks: Floats
    ) -> tuple[list[Scored], list[dict[str, Any]], list[list[Reason]]]:
        """`cells` are those of the agenda's predictions."""
        served, is_label = self._served, agenda.labels >= 0
        labels_before = np.concatenate(([0], is_label.cumsum()))
        rows, labels, times = agenda.rows[is_label], agenda.labels[is_label], clocks[is_label]
        scored, drift, reasons = [], [], list[list[Reason]]()
        for part in self._model.run(served, agenda.rows, agenda.labels, clocks):
            if isinstance(part, ClosedStep):
                drift += self._close_step(part)
                continue
            items, effects = part
            own = slice(labels_before[items.start], labels_before[items.stop])
            self.monitor.see_events(cells[items.start - own.start : items.stop - own.stop])
            if self._decisions.flags or effects:
                predictions = items.start + (~is_label[items]).nonzero()[0]
                answered, is_new = agenda.rows[predictions], ~agenda.is_repeat[agenda.positions[predictions]]
                flagged, given = self._decide(served.probabilities[answered], effects, clocks[predictions], is_new)
                served.flagged[answered], reasons = flagged is not None and flagged, reasons + (given or [])
                self.counts["events_flagged"] += int(np.count_nonzero(served.flagged[answered]))
            if own.stop > own.start:
                scored.append(self._scored(rows[own], labels[own], times[own]))
                drift += self.monitor.see_labels(scored[-1])
                self.counts["labels_late"] += int(np.count_nonzero(served.steps[rows[own]] < self.step))
                # The first class to come may be the rare one, and a step can be too long to wait for that to show.
                if self._model.ensemble.labels in EARLY_CUTS:
                    self._decisions.review(self.monitor.class_counts)
        self.counts["labels_learned"] += len(rows)
        return scored, drift, reasons

    def _scored(self, rows: Ints, labels: Ints, times: Floats) -> Scored:
        served, (majority, repeat_last) = self._served, self._served.baselines.take(rows, 0).T.copy()
        return Scored(
            streams=served.streams[rows],
            times=times,
            labels=labels,
            probabilities=served.probabilities.take(rows, 0),
            margins=self._slow_margins(rows),
            majority=majority,
            repeat_last=repeat_last,
            majority_shares=served.shares[rows, labels],
            compared=served.compared[rows],
            flagged=served.flagged[rows] if self._decisions.flags else None,
            positive=self._decisions.positive(self._model.modelled),
        )

    def _decide(
        self, probabilities: Floats, effects: Effects | None, clocks: Floats, is_new: Mask
    ) -> decisions.Decided:
        causes = self._model.explainer.causes.names
        return self._decisions.decide(probabilities, self._model.modelled, effects, causes, clocks, is_new)

    def _close_step(self, step: ClosedStep) -> list[dict[str, Any]]:
        messages = self.monitor.close_step(step)
        self._decisions.review(self.monitor.class_counts)
        return messages

    def _slow_margins(self, rows: Ints) -> Floats:
        """As they were served, by class."""
        count, classes = self._model.ensemble.classes, self._model.classes
        margins = by_class(self._served.inputs[rows, :, self._slow_input], count)
        if classes.are_in_order:
            return margins
        spread = np.full((len(rows), 1 + max(classes.modelled[:count])), NO_MARGIN)
        spread[:, classes.modelled[:count]] = margins
        return spread

    def _upkeep(self) -> None:
        self._join.tidy(WAITING_BYTES // self._served.row_bytes)
        kept_classes, streams, columns = self._model.upkeep(self._served, self._join.held_classes)
        if kept_classes is not None:
            for part in self._join, self._served, self._baselines, self._decisions, self.monitor:
                part.keep_classes(kept_classes)
        if len(streams):
            self._baselines.retire_streams(streams)
            self.monitor.retire_streams(streams)
        if len(columns):
            self.monitor.retire_columns(columns)

    def _with_faults(self, output: Output) -> Output:
        ensemble = self._model.ensemble
        output.faults.extend(ensemble.faults)
        self.counts["learner_faults"] += len(ensemble.faults)
        self.counts["solves_unconverged"] += ensemble.take_unconverged()
        ensemble.faults = []
        return output
