"""Turns what the engine observes into drift messages. It has no clock and does no I/O."""

import math
from collections.abc import Callable
from typing import TypedDict

from msgspec import to_builtins

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.service.engine.observations import ClosedStep, Names, Scored
from driftchain.service.monitoring import divergence, effect_change, episodes, feature_shift, quality
from driftchain.service.monitoring.divergence import Divergence
from driftchain.service.monitoring.effect_change import EffectChange
from driftchain.service.monitoring.episodes import Episodes, Message
from driftchain.service.monitoring.feature_shift import FeatureShift
from driftchain.service.monitoring.quality import StepQuality
from driftchain.service.monitoring.scoring import Outcomes
from driftchain.streams.decode.times import write_time


class Saved(TypedDict):
    quality: quality.Saved
    episodes: episodes.Saved
    shift: feature_shift.Saved
    effects: effect_change.Saved
    divergence: divergence.Saved
    latest_step: Message | None


class Monitor:
    """How `see_events` and `see_labels` interleave depends on batching, so only `close_step` uses the data of both."""

    def __init__(self, names: Names, saved: Saved | None = None, first_step: int = 0) -> None:
        self._names, self._first_step = names, first_step
        self._quality = StepQuality(names.classes, saved["quality"] if saved else None)
        self._episodes = Episodes(names, saved["episodes"] if saved else None)
        self._shift = FeatureShift(names, saved["shift"] if saved else None)
        self._effects = EffectChange(names, saved["effects"] if saved else None)
        self._divergence = Divergence(names, saved["divergence"] if saved else None)
        self.latest_step: Message | None = saved["latest_step"] if saved else None
        # The report listens here for the detail that messages leave out.
        self.on_labels: Callable[[Scored], None] | None = None

    @property
    def open_step(self) -> int:
        return self.latest_step["step"] + 1 if self.latest_step else self._first_step

    @property
    def feature_shift(self) -> list[Message]:
        return self._shift.ranking

    def open_alarms(self) -> list[Message]:
        return self._episodes.open_alarms()

    def see_events(self, cells: Floats) -> None:
        self._shift.see(cells)

    def see_labels(self, scored: Scored) -> list[Message]:
        outcomes = self._quality.see(scored)
        if self.on_labels:
            self.on_labels(scored)
        # Corrections are a chosen few, whose errors say nothing of a change.
        if not (is_first := scored.replaced < 0).all():
            scored, outcomes = scored.only(is_first), Outcomes._make(each[is_first] for each in outcomes)
        return [_dated(message, self.open_step, message["time"]) for message in self._episodes.see(scored, outcomes)]

    def close_step(self, step: ClosedStep, label_delays: Message | None = None) -> list[Message]:
        self._effects.see(step, self._shift.cuts(step.cells.shape[1]))
        self._shift.close_window()
        self.latest_step = {
            "kind": "step",
            "step": step.number,
            "time": _iso(step.time),
            **self._quality.close(),
            "label_delays": label_delays or {},
            **self._divergence.see(step),
            "feature_shift": self._shift.ranking,
            "effect_change": self._effects.ranking,
            "importance": step.importance,
            "core_set_size": step.core_set_size,
            "twin_admissions": step.twin_admissions,
            "solve_seconds": step.solve_seconds,
        }
        return [*(_dated(message, step.number, step.time) for message in self._episodes.close_step()), self.latest_step]

    def retire_streams(self, slots: Ints) -> None:
        self._episodes.retire(slots)
        self._divergence.retire(slots)

    def keep_classes(self, kept: Mask) -> None:
        self._quality.keep_classes(kept)

    def retire_columns(self, slots: Ints) -> None:
        self._shift.retire(slots)
        self._effects.retire(slots)

    def state(self) -> Saved:
        return {
            "quality": self._quality.state(),
            "episodes": self._episodes.state(),
            "shift": self._shift.state(),
            "effects": self._effects.state(),
            "divergence": self._divergence.state(),
            "latest_step": self.latest_step,
        }


def _dated(message: Message, step: int, time: float | None) -> Message:
    evidence = {name: _iso(value) if name == "since" else value for name, value in message["evidence"].items()}
    return message | {"step": step, "time": _iso(time), "evidence": evidence}


def _iso(time: float | None) -> str | None:
    """Spelled as in a prediction."""
    text: str | None = to_builtins(write_time(None if time is None or math.isnan(time) else time))
    return text
