"""The engine: batches and ticks in; predictions, drift messages and refusals out.

It has no clock, and no I/O but through the shelf that it is given. What it outputs depends on the order of its input,
never on how that was cut into batches or on what the shelf holds.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, cast

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State
from driftchain.models.memory.memory import Memory
from driftchain.models.online.turn import outputs_for
from driftchain.service.engine import baselines, decisions, event_time, model
from driftchain.service.engine.as_served import AsServed
from driftchain.service.engine.config import EngineConfig
from driftchain.service.engine.explain.causes import name_of
from driftchain.service.engine.explain.probes import Effects
from driftchain.service.engine.feedback import hindsight
from driftchain.service.engine.feedback.stale_answers import StaleAnswers
from driftchain.service.engine.fingerprints import contents_of
from driftchain.service.engine.migrations import STATE_FORMAT, migrated
from driftchain.service.engine.model import ROUND
from driftchain.service.engine.observations import Answered, ClosedStep, Scored
from driftchain.service.engine.output import Output, joined
from driftchain.service.engine.scheduler import EARLY_CUTS
from driftchain.service.engine.shards import lessons, peers
from driftchain.service.engine.shards.outbox import Outbox
from driftchain.service.engine.waiting import join, store
from driftchain.service.engine.waiting.agenda import PREDICT, SCORE, TEACH, Agenda
from driftchain.service.engine.waiting.labelling import COUNTS as JOIN_COUNTS
from driftchain.service.monitoring import monitor
from driftchain.service.monitoring.alarms import Moment, ends_of_replaced
from driftchain.streams.batch import Batch
from driftchain.streams.event import EVENT, Predictions, Reason
from driftchain.streams.labels import class_key
from driftchain.streams.messages import class_name
from driftchain.streams.state.journal import Renewal
from driftchain.streams.state.letters import Keys, SharedLessons
from driftchain.streams.state.shelf import PageId, Shelf

COUNTS = (
    *("events", "events_flagged", "cells_ignored", "times_ignored", "labels_late", *JOIN_COUNTS),
    *("streams_retired", "columns_retired", "classes_retired"),
    *("rebuilds", "relearnings", "learner_faults", "solves_unconverged"),
)


_NO_OUTLOOK = monitor.Outlook(None, [], [], None, [])

Waiting = Literal["whole", "named", "none"]  # how much of the waiting events a state holds


class SavedWaiting(TypedDict):
    """The part of the state that belongs to the input and not to the model."""

    clock: event_time.Saved
    join: join.Saved
    store: store.Saved
    hindsight: hindsight.Saved
    room: int | None


class Saved(TypedDict):
    format: int
    counts: dict[str, int]
    model: model.Saved
    waiting: SavedWaiting | None
    baselines: baselines.Saved
    decisions: decisions.Saved | None
    monitor: monitor.Saved
    stale_before: int
    peers: peers.Saved | None  # None in a model that has never had shards


class Engine:
    room: int | None  # for the waiting events, in bytes of disk. The caller sets it, as a part of the input

    def __init__(
        self,
        config: EngineConfig,
        state: State | None = None,
        timer: Callable[[], float] | None = None,
        shelf: Shelf | None = None,
    ) -> None:
        """With no shelf, all that waits is held in memory."""
        self.config, self._timer, self.shelf = config, timer, shelf or Shelf()
        self.outbox: Outbox | None = None  # the owner of a shard sets it
        self.load(state)

    def load(self, state: State | None) -> None:
        """Go to a saved state of any released format, or start afresh."""
        config, saved = self.config, cast(Saved, migrated(state, self.config)) if state else None
        self.counts: dict[str, int] = dict.fromkeys(COUNTS, 0) | (saved["counts"] if saved else {})
        self.model = model.Model(config, self.counts, saved["model"] if saved else None, self._timer)
        self.names, self.classes = self.model.names, self.model.names.classes
        self.peers = peers.Peers(saved["peers"]) if saved and saved["peers"] else None
        self.load_waiting(saved["waiting"] if saved else None)
        if self.outbox:
            self.outbox.clear()
        self._baselines = baselines.Baselines(saved["baselines"] if saved else None)
        self._decisions = decisions.Decisions(config, self.classes, saved["decisions"] if saved else None)
        self.monitor = monitor.Monitor(self.names, saved["monitor"] if saved else None, self.step, self.now.serial)
        self._stale = StaleAnswers(saved["stale_before"] if saved else 0)
        if saved and not saved["decisions"]:
            self._decisions.start_over(saved["baselines"]["class_counts"])

    def state(self, frozen: bool = False, waiting: Waiting = "whole") -> Saved:
        """Plain lists, dicts and arrays. They may be views, so save them before the engine runs again.

        If `frozen`, the entities' rows are not an array but pieces, which may be read while the engine runs on. If the
        waiting events are only `named`, the state can be loaded for as long as the shelf can get its `pages`.
        """
        return {
            "format": STATE_FORMAT,
            "counts": self.counts,
            "model": self.model.state(frozen),
            "waiting": None if waiting == "none" else self.waiting_state(waiting == "whole"),
            "baselines": self._baselines.state(),
            "decisions": self._decisions.state(),
            "monitor": self.monitor.state(),
            "stale_before": self._stale.before,
            "peers": self.peers.state() if self.peers else None,
        }

    @property
    def pages(self) -> list[PageId]:
        return self.store.page_ids

    @property
    def step(self) -> int:
        return self.model.step

    @property
    def now(self) -> Moment:
        return Moment(self._clock.now, self.counts["events"])

    @property
    def outlook(self) -> monitor.Outlook:
        """Of the whole model, for which only its first shard speaks."""
        if not self.peers:
            return self.monitor.outlook
        return self.peers.spokesman.outlook(self.monitor.outlook) if self.peers.spokesman else _NO_OUTLOOK

    @property
    def open_alarms(self) -> list[dict[str, Any]]:
        """Those of the `outlook`, which takes longer to make."""
        if not self.peers:
            return self.monitor.open_alarms
        return self.peers.spokesman.open_alarms if self.peers.spokesman else []

    def ends_of_replaced(self, alarms: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """The recoveries of those of these alarms that are no longer open, though no test has ended them."""
        return ends_of_replaced(alarms, self.open_alarms, self.step, self.now)

    @property
    def entities(self) -> dict[str, int]:
        """For each id field, how many of its values are remembered."""
        return {name_of(self.names, column): count for column, count in self.model.memory.entities.items()}

    @property
    def importance(self) -> list[dict[str, Any]]:
        return self.model.explainer.importance.ranking

    def gauges(self) -> dict[str, float]:
        return {
            "streams": len(self.model.streams),
            "classes": len(self.classes),
            "columns": len(self.model.columns),
            "categories": self.model.ensemble.categories,
            "entities": sum(self.model.memory.entities.values()),
            "waiting_events": self.join.waiting_events,
            "waiting_labels": self.join.waiting_labels,
            "waiting_sample_rate": self.join.sample_rate,
            "waiting_fullness": self.fullness,
            "waiting_bytes": self.store.size,
        }

    def gauges_of_model(self) -> dict[str, float]:
        """As with `outlook`, only the first shard has them."""
        if not self.peers:
            return self.gauges()
        return self.peers.spokesman.gauges(self.gauges()) if self.peers.spokesman else {}

    @property
    def label_delays(self) -> dict[str, dict[str, float]]:
        """For each class, quantiles in seconds of event time. Empty where events have no times."""
        published = self.join.pacing.published() if self.join.desk["is_timed"] else []
        return {class_name(self.classes[label]): delays for label, delays in published}

    @property
    def fullness(self) -> float:
        """The share of their room that the waiting events take."""
        return self.join.fullness

    @property
    def room_for_labels(self) -> int:
        """How many may wait for their events."""
        return self.join.room_for_labels

    def predict(self, batch: Batch, past: Memory | None = None) -> Predictions:
        """Answer every row as an event, and change nothing: no label is learned, and no event waits for one.

        Each is answered as if it came next, unless `past`, a copy of the model's memory, is there to take them in.
        """
        times = np.where(np.isnan(batch.times), self._clock.now, batch.times)
        served, effects = self.model.predict(batch.cells, batch.streams, times, past)
        if mix := self.join.pacing.mix:
            served.probabilities = mix.applied(served.probabilities)
        decided = self._decide(served.probabilities, effects, times, np.zeros(len(batch), bool))
        return Predictions(np.arange(len(batch)), served.probabilities, served.steps, list(self.classes), *decided)

    def process(self, batch: Batch, keys: Keys | None = None) -> Output:
        """Predict each event, and learn each label as soon as it may be known. `keys` are as in `Join.tell`."""
        parts, start = [], 0
        while start < len(batch):
            if self.join.reviews.is_due_before(batch.labels.codes[start] >= 0):
                self._review(is_needed=True)
            told = self.join.tell(batch, start, self.model.records_until_upkeep, keys)
            part, count = self._run(told), len(told.kinds)
            parts.append(part.placed_at(np.arange(start, start + count)) if start else part)
            start, self.model.records = start + count, self.model.records + count
            if self.join.reviews.is_due_after(told.batch.labels.codes >= 0):
                self._review(is_needed=False)
            if self.model.records % ROUND == 0:
                self._upkeep()
                parts[-1].drift.extend(self._published(self.monitor.take_alarms()))
        return self._with_faults(parts[0] if len(parts) == 1 else joined(parts))

    def note_rejects(self, taken: int, rejects: Mapping[str, int]) -> list[dict[str, Any]]:
        """Call after each batch of so many records, with those beside it that were rejected, by their code."""
        if self.minds(rejects):
            self.monitor.see_rejects(taken, rejects, self.now)
        return self._published(self.monitor.take_alarms())

    def minds(self, rejects: Mapping[str, int]) -> bool:
        """Whether `note_rejects` would do anything."""
        return bool(rejects) or self.monitor.inputs.counts_rejects

    @property
    def can_close_step(self) -> bool:
        return self.model.can_close_step

    def tick(self) -> Output:
        """The input is idle: close the open step if it holds enough labels."""
        output = joined([])
        self._review(is_needed=True)
        if self.can_close_step:
            output.drift.extend(self._close_step(self.model.close_step_early(self._clock.now), self.counts["events"]))
        return self._with_faults(output)

    def renew(self, part: Renewal) -> list[dict[str, Any]]:
        """The last resort, for a state on which sound records fail. Steps and counters run on, and alarms end."""
        alarms, now = self.open_alarms, self.now
        step, records, counts, room, others = self.step, self.model.records, self.counts, self.room, self.peers
        if part == "model":
            self.load(None)
            self.model.step, self.model.records, self.room = step, records, room
            self.set_peers(others)
            self.counts.update(counts)
        self.monitor = monitor.Monitor(self.names, first_step=step, first_event=self.now.serial)
        if self.peers and self.peers.spokesman:
            self.peers.spokesman.catch_up(0, [], step, self.own_counts["events"])
        return ends_of_replaced(alarms, self.open_alarms, step, now)

    def take_waiting_from(self, other: Engine) -> None:
        """Put the other's waiting events in place of this one's, and take over its shelf. The other is spent."""
        waiting, meanings, self.shelf = other.waiting_state(False), other.model.meanings(), other.shelf
        if len(self.classes) < 2:  # or all that is known of their delays would be lost
            self.classes += [each for each in other.classes if class_key(each) not in map(class_key, self.classes)]
        moves = self.model.moves_from(meanings)
        self.load_waiting(waiting, moves["classes"])
        self._served.move(moves | {"more_events": self.counts["events"] - other.counts["events"]})
        self.hindsight.leave_out_the_past()

    def set_peers(self, own: peers.Peers | None) -> None:
        self.peers, self.join.desk["waits_until"] = own, own.waits_until if own else np.inf
        self.model.set_shards(own.place.shards if own else 1)

    @property
    def own_counts(self) -> dict[str, int]:
        """Those of a model's shards add up to the model's."""
        inherited = self.peers.inherited if self.peers else {}
        return {name: count - inherited.get(name, 0) for name, count in self.counts.items()}

    def learn_shared(self, shared: SharedLessons) -> list[dict[str, Any]]:
        """Another shard's lessons. They may close a step."""
        rows, labels, uses = lessons.brought_in(shared, self._served, self.model, self.join)
        drift = []
        for part in self.model.run(self._served, rows, labels, np.full(len(rows), self._clock.now), uses):
            if isinstance(part, ClosedStep):
                drift += self._close_step(part, self.counts["events"])
        self._decisions.see_lessons(labels[uses & TEACH > 0])
        return drift

    def _published(self, drift: list[dict[str, Any]], events: int | None = None) -> list[dict[str, Any]]:
        """Only the first shard publishes. `events` counts those that had been answered, where a batch is under way."""
        if not (self.peers and drift):
            return drift
        if self.peers.spokesman:
            events = (self.counts["events"] if events is None else events) - self.peers.inherited.get("events", 0)
            return list(self.peers.spokesman.tell(0, drift, self.step, events))
        if self.outbox:
            self.outbox.drift += drift
        return []

    def load_waiting(self, saved: SavedWaiting | None, saved_classes: Ints | None = None) -> None:
        config, ensemble = self.config, self.model.ensemble
        self.room = saved["room"] if saved else None
        tolerance = min(config.step_seconds or np.inf, config.wait_seconds / 10)
        self._clock = event_time.EventClock(tolerance, saved["clock"] if saved else None)
        self.store = store.Store(
            self.shelf, outputs_for(ensemble.classes), ensemble.input_names, saved and saved["store"]
        )
        self._served = self.store.served
        self.join = join.Join(
            config, self.classes, self.counts, self.store.ledger, saved and saved["join"], saved_classes
        )
        self.hindsight = hindsight.Hindsight(self.store, self.join, saved and saved["hindsight"])
        self.set_peers(self.peers)

    def waiting_state(self, stands_alone: bool) -> SavedWaiting:
        return {
            "store": self.store.state(stands_alone),
            "clock": self._clock.state(),
            "join": self.join.state(),
            "hindsight": self.hindsight.state(),
            "room": self.room,
        }

    def _run(self, told: join.Told) -> Output:
        # 1. Put predictions and labels in order.
        batch, is_event = told.batch, told.kinds == EVENT
        event_positions = is_event.nonzero()[0]
        encoded = self.model.take_cells(batch.cells[event_positions])
        clocks = self._clock.advance(np.where(is_event, batch.times, np.nan))
        agenda = self.join.run(told, contents_of(batch, event_positions, encoded.fingerprints), clocks)
        clocks = clocks[agenda.positions]

        # 2. Give each event its row, and bring back those of the older events that labels are for.
        predictions = (agenda.labels == PREDICT).nonzero()[0]
        answered, rows, served = agenda.positions[predictions], agenda.rows[predictions], self._served
        if len(answered) < len(encoded.cells):
            encoded = encoded.only(event_positions.searchsorted(answered))
        cells = encoded.cells
        streams = self.model.take_streams(batch.streams[answered])
        times = np.where(np.isnan(batch.times[answered]), clocks[predictions], batch.times[answered])
        served.make_room(int(self.store.ledger.tally["rows"]), cells.shape[1], len(self.classes))
        served.store(rows, encoded, streams, times, agenda.is_repeat[answered])
        self.store.bring_in(agenda.rows)
        own = (agenda.labels == PREDICT) | (agenda.uses & TEACH > 0)
        items = agenda.rows[own]
        self._baselines.run(items, served.streams[items], agenda.labels[own], served.baselines, served.shares)

        # 3. Serve and learn, with the monitor looking on.
        first = self.counts["events"]
        served.serials[rows], served.answered_at[rows] = first + np.arange(len(rows)), clocks[predictions]
        view = AsServed(agenda, first, cells, clocks, self.join.arrival, served, self.model, self._decisions)
        seen, scored, drift, reasons = self._serve_and_learn(agenda, clocks, view)

        if self.outbox:
            self.outbox.see(told, agenda, served, self.model)
        self.counts["events"] += len(answered)
        self.counts["times_ignored"] = self._clock.ignored
        probabilities = served.probabilities.take(rows, 0)[:, : len(self.classes)]
        decided = served.flagged[rows] if self._decisions.flags else None, reasons if self.config.reasons else None
        answers = Predictions(answered, probabilities, served.steps[rows], list(self.classes), *decided)
        return Output(answers, seen, scored, drift, agenda.refusals)

    def _serve_and_learn(
        self, agenda: Agenda, clocks: Floats, view: AsServed
    ) -> tuple[list[Answered], list[Scored], list[dict[str, Any]], list[list[Reason]]]:
        served, monitor, mix, items = self._served, self.monitor, self.join.pacing.mix, slice(0, 0)
        answered, scored, drift, reasons = [], [], [], list[list[Reason]]()
        self._stale.hide(served, agenda.rows)
        for part in self.model.run(served, agenda.rows, agenda.labels, clocks, agenda.uses):
            if isinstance(part, ClosedStep):
                drift += self._close_step(part, view.events_before(items.stop))
                self._stale.hide(served, agenda.rows)
                continue
            items, effects = part
            if len(own := items.start + (agenda.labels[items] == PREDICT).nonzero()[0]):
                rows = agenda.rows[own]
                if mix:
                    served.probabilities[rows] = mix.applied(served.probabilities[rows])
                if self._decisions.flags or effects:
                    is_new = ~agenda.is_repeat[agenda.positions[own]]
                    flagged, given = self._decide(served.probabilities[rows], effects, clocks[own], is_new)
                    served.flagged[rows], reasons = flagged is not None and flagged, reasons + (given or [])
                    self.counts["events_flagged"] += int(np.count_nonzero(served.flagged[rows]))
                answered.append(view.answered(own))
                served.ranks[rows], served.lifts[rows] = monitor.see_events(answered[-1])
            if len(own := items.start + (agenda.uses[items] & SCORE).nonzero()[0]):
                scored.append(view.scored(own))
                monitor.see_labels(scored[-1])
                self.counts["labels_late"] += int(np.count_nonzero(served.steps[agenda.rows[own]] < self.step))
            if len(own := items.start + (agenda.uses[items] & TEACH).nonzero()[0]):
                if taught := view.taught(own):
                    monitor.see_lessons(taught)
                self._decisions.see_lessons(agenda.labels[own])
                # The first class to come may be the rare one, and a step can be too long to wait for that to show.
                if self.model.ensemble.labels in EARLY_CUTS:
                    self._decisions.review()
            drift += self._published(monitor.take_alarms(), view.events_before(items.stop))
        return answered, scored, drift, reasons

    def _decide(
        self, probabilities: Floats, effects: Effects | None, clocks: Floats, is_new: Mask
    ) -> decisions.Decided:
        causes = self.model.explainer.causes.names
        return self._decisions.decide(probabilities, self.model.modelled, effects, causes, clocks, is_new)

    def _close_step(self, step: ClosedStep, events: int) -> list[dict[str, Any]]:
        messages = self.monitor.close_step(step, events, self.label_delays)
        self._stale.close_step(self.monitor.surprise, self.model.ensemble)
        self._decisions.review()
        return self._published(messages, events)

    def _review(self, is_needed: bool) -> None:
        """`is_needed` if an event is about to be answered."""
        has_new_plan, is_flood = self.join.review(is_needed)
        if not (has_new_plan or is_flood):
            return
        if (lessons := self.hindsight.relearn(self.model, self.counts["events"], is_flood)) is not None:
            self.counts["relearnings"] += 1
            self._baselines.start_over(lessons)
            self._decisions.start_over(lessons)

    def _upkeep(self) -> None:
        widths = len(self.names.columns), len(self.model.memory.subjects), len(self.classes)
        self.join.tidy(None if self.room is None else self.store.events_in(self.room, *widths))
        kept_classes, streams, columns = self.model.upkeep(self._served, self.join.held_classes)
        if kept_classes is not None:
            for part in self.join, self._served, self._baselines, self._decisions, self.monitor:
                part.keep_classes(kept_classes)
        if len(streams):
            self._baselines.retire_streams(streams)
            self.monitor.retire_streams(streams, self.now)
        if len(columns):
            self.monitor.retire_columns(columns, self.now)
        self.store.tidy()

    def _with_faults(self, output: Output) -> Output:
        ensemble = self.model.ensemble
        output.faults.extend(ensemble.faults)
        self.counts["learner_faults"] += len(ensemble.faults)
        self.counts["solves_unconverged"] += ensemble.take_unconverged()
        ensemble.faults = []
        return output
