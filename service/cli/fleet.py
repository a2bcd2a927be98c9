"""A generated fleet of machines whose faults follow a known rule, which drifts in known ways at known times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Literal

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.streams.event import Cell, Event

FEATURES = ("load", "vibration", "temperature", "pressure", "speed", "voltage", "humidity", "age")
START = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
EVENTS_AN_HOUR = 400
STORY_HOURS = 120
_STRENGTH = 3.5  # the spread of the true log odds; the best possible accuracy is about 86%
_INDIVIDUALITY = 0.15


@dataclass(frozen=True)
class Drift:
    """`turn` rotates the rule by `size` degrees, `flip` reverses one feature's effect, `shift` moves its mean."""

    kind: Literal["turn", "flip", "shift"]
    hour: float
    size: float = 0.0
    hours: float = 0.0  # how long a turn takes
    stream: int | None = None
    feature: int = 0
    note: str = ""


STORY = (
    Drift("turn", 24, size=60, hours=24, note="gradual: the rule turns by 60° over a day, in every machine"),
    Drift("shift", 54, size=1.0, feature=2, note="temperature rises; the rule stays"),
    Drift("turn", 66, size=120, note="sudden: the rule changes in every machine"),
    Drift("turn", 84, size=180, stream=7, note="single stream: the rule reverses in machine-07"),
)


class Fleet:
    def __init__(self, drifts: Sequence[Drift], streams: int = 24, seed: int = 0) -> None:
        self._drifts = drifts
        self._random = np.random.default_rng(seed)
        self.names = [f"machine-{stream:02}" for stream in range(streams)]
        # Two rules at right angles, in each of which every feature counts. A turn moves in their plane.
        signs = self._random.choice([-1.0, 1.0], len(FEATURES))
        halves = self._random.permutation(np.resize([-1.0, 1.0], len(FEATURES)))
        self._plane = np.array([signs, signs * halves]) / np.sqrt(len(FEATURES))
        self._quirks = _INDIVIDUALITY * self._random.normal(size=(streams, len(FEATURES))) / np.sqrt(len(FEATURES))

    def events(self, numbers: Ints, hours: Floats | None = None) -> Iterator[Event]:
        """The labelled events with these numbers. `hours` says where they stand among the drifts."""
        drawn = self._draw(numbers / EVENTS_AN_HOUR if hours is None else hours)
        for number, stream, cells, label in zip(*(column.tolist() for column in (numbers, *drawn)), strict=True):
            features: dict[str, Cell] = dict(zip(FEATURES, cells, strict=True))
            yield Event(number, self.names[stream], START + number * 3600 / EVENTS_AN_HOUR, features, label)

    def _draw(self, hours: Floats) -> tuple[Ints, Floats, Ints]:
        """Streams, features, and labels of which 1 is a fault."""
        streams = self._random.integers(len(self.names), size=len(hours))
        cells = self._random.normal(size=(len(hours), len(FEATURES)))
        angles, signs = np.zeros(len(hours)), np.ones_like(cells)
        for drift in self._drifts:
            reached = (hours >= drift.hour) & (drift.stream is None or streams == drift.stream)
            if drift.kind == "turn":
                progress = np.minimum((hours - drift.hour) / drift.hours, 1) if drift.hours else 1
                angles += reached * np.radians(drift.size) * progress
            elif drift.kind == "flip":
                signs[reached, drift.feature] *= -1
            else:
                cells[reached, drift.feature] += drift.size
        rules = (np.column_stack([np.cos(angles), np.sin(angles)]) @ self._plane + self._quirks[streams]) * signs
        log_odds = _STRENGTH * (rules * cells).sum(axis=1)
        return streams, cells.round(3), (log_odds > self._random.logistic(size=len(hours))).astype(np.int64)


def story_events(seed: int, endless: bool = False) -> Iterator[Event]:
    """The demo's fleet. Starting over is itself a sudden drift."""
    fleet, within = Fleet(STORY, seed=seed), np.arange(EVENTS_AN_HOUR)
    for hour in count() if endless else range(STORY_HOURS):
        yield from fleet.events(hour * EVENTS_AN_HOUR + within, hour % STORY_HOURS + within / EVENTS_AN_HOUR)
