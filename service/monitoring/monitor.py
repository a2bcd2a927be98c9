"""Turns what the engine observes into drift messages. It has no clock and does no I/O."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypedDict

from driftchain.models.arrays import Ints, Mask, Singles
from driftchain.service.engine.observations import Answered, ClosedStep, Names, Scored, Taught
from driftchain.service.monitoring import (
    alarms,
    coverage,
    divergence,
    effect_change,
    error_watch,
    expected,
    feature_shift,
    quality,
    ranks,
    rare_watch,
)
from driftchain.service.monitoring.alarms import Finding, Message, Moment
from driftchain.service.monitoring.dates import iso
from driftchain.service.monitoring.inputs import health
from driftchain.service.monitoring.scoring import Outcomes


class Saved(TypedDict):
    quality: quality.Saved
    coverage: coverage.Saved | None
    expected: expected.Saved | None
    alarms: alarms.Saved
    errors: error_watch.Saved
    ranks: ranks.Saved | None
    rare: rare_watch.Saved | None
    inputs: health.Saved | None
    shift: feature_shift.Saved
    effects: effect_change.Saved
    divergence: divergence.Saved
    latest_step: Message | None


class Outlook(NamedTuple):
    """How a model is doing. It stays as it is while the model runs on."""

    latest_step: Message | None
    open_alarms: list[Message]
    input_faults: list[tuple[str, str | None, str | None]]  # each one's test, stream and field
    expected: Message | None
    feature_shift: list[Message]


class Monitor:
    """How events and labels are cut into calls depends on batching, so only `close_step` uses the data of both."""

    def __init__(self, names: Names, saved: Saved | None = None, first_step: int = 0, first_event: int = 0) -> None:
        self._first_step = first_step
        self._quality = quality.StepQuality(names.classes, saved["quality"] if saved else None)
        self._coverage = coverage.Coverage(first_event, saved["coverage"] if saved else None)
        self._expected = expected.Expectations(saved["expected"] if saved else None)
        self._alarms = alarms.Alarms(saved["alarms"] if saved else None)
        self._errors = error_watch.ErrorWatch(names, saved["errors"] if saved else None)
        self._ranks = ranks.Ranks(saved["ranks"] if saved else None)
        self._rare = rare_watch.RareWatch(saved["rare"] if saved else None)
        self.inputs = health.InputHealth(names, saved["inputs"] if saved else None)
        self._shift = feature_shift.FeatureShift(names, saved["shift"] if saved else None)
        self._effects = effect_change.EffectChange(names, saved["effects"] if saved else None)
        self._divergence = divergence.Divergence(names, saved["divergence"] if saved else None)
        self.latest_step: Message | None = saved["latest_step"] if saved else None
        self._findings: list[Finding] = []

    @property
    def open_step(self) -> int:
        return self.latest_step["step"] + 1 if self.latest_step else self._first_step

    @property
    def feature_shift(self) -> list[Message]:
        return self._shift.ranking

    @property
    def expected(self) -> Message | None:
        return self._expected.latest

    @property
    def open_alarms(self) -> list[Message]:
        return self._alarms.open

    @property
    def episodes(self) -> int:
        return self._alarms.count

    @property
    def outlook(self) -> Outlook:
        faults = [(each["test"], each["stream"], each["field"]) for each in self.inputs.faults.open]
        return Outlook(self.latest_step, self.open_alarms, faults, self.expected, self.feature_shift)

    @property
    def surprise(self) -> list[int]:
        """At the last sudden change: the events that had been answered, and the serial of the one that showed it."""
        return self._alarms.surprise

    def see_events(self, answered: Answered) -> tuple[Singles, Singles]:
        """Returns their ranks and lifts, which their lessons must bring back."""
        self._shift.see(answered.cells)
        self._expected.see(answered)
        self._findings += self.inputs.see(answered)
        return self._ranks.of(answered)

    def see_labels(self, scored: Scored) -> None:
        outcomes, is_first = self._quality.see(scored), scored.replaced < 0
        self._coverage.see(scored, is_first)
        if scored.arrival == "provisional":
            return
        # Corrections are a chosen few, whose errors say nothing of a change.
        if not is_first.all():
            scored, outcomes = scored.only(is_first), Outcomes._make(each[is_first] for each in outcomes)
        self._findings += self._errors.see(scored, outcomes)
        self._expected.recalibration.see(scored)

    def see_lessons(self, taught: Taught) -> None:
        self._findings += self._rare.see(taught)

    def see_rejects(self, taken: int, rejects: Mapping[str, int], now: Moment) -> None:
        self._findings += self.inputs.see_rejects(taken, rejects, now)

    def take_alarms(self) -> list[Message]:
        """And recoveries. Call once all that belongs to a run of items has been seen."""
        findings, self._findings = self._findings, []
        return self._alarms.tell(findings, self.open_step) if findings else []

    def close_step(self, step: ClosedStep, events: int, label_delays: Message) -> list[Message]:
        now = Moment(math.nan if step.time is None else step.time, events)
        self._findings += self._errors.close_step(now)
        ended = [*self._alarms.take_unsent(step.number, now.time), *self.take_alarms()]
        self._effects.see(step, self._shift.cuts(step.cells.shape[1]))
        self._shift.close_window()
        self._expected.close_window()
        self._expected.recalibration.close_step(all(alarm["scope"] != "model" for alarm in self.open_alarms))
        self.inputs.close_step(step.reliance, min((each["median"] for each in label_delays.values()), default=0.0))
        self.latest_step = {
            "kind": "step",
            "step": step.number,
            "time": iso(step.time),
            "events": events,
            **self._quality.close(),
            "covers": self._coverage.close(now.time),
            "expected": self.expected,
            "label_delays": label_delays,
            **self._divergence.see(step),
            "feature_shift": self._shift.ranking,
            "effect_change": self._effects.ranking,
            "importance": step.importance,
            "core_set_size": step.core_set_size,
            "twin_admissions": step.twin_admissions,
            "solve_seconds": step.solve_seconds,
        }
        return [*ended, self.latest_step]

    def retire_streams(self, slots: Ints, now: Moment) -> None:
        self._findings += [*self._errors.retire(slots, now), *self.inputs.retire_streams(slots, now)]
        self._divergence.retire(slots)

    def keep_classes(self, kept: Mask) -> None:
        self._quality.keep_classes(kept)
        self._errors.keep_classes(kept)

    def retire_columns(self, slots: Ints, now: Moment) -> None:
        self._findings += self.inputs.retire_columns(slots, now)
        self._shift.retire(slots)
        self._effects.retire(slots)

    def state(self) -> Saved:
        return {
            "quality": self._quality.state(),
            "coverage": self._coverage.state(),
            "expected": self._expected.state(),
            "alarms": self._alarms.state(),
            "errors": self._errors.state(),
            "ranks": self._ranks.state(),
            "rare": self._rare.state(),
            "inputs": self.inputs.state(),
            "shift": self._shift.state(),
            "effects": self._effects.state(),
            "divergence": self._divergence.state(),
            "latest_step": self.latest_step,
        }
