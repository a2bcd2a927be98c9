"""What the engine shows its monitor. Streams and columns are numbered slots; classes are numbered by arrival.

An event's *serial* counts the events that were answered before it. An *item* is a place among the predictions and
labels of one batch, by which the monitor puts what its tests find in order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.event import Label

# How labels reach the scores: alike for all classes, sooner for some, or as placeholders that are often corrected.
Arrival = Literal["even", "by class", "provisional"]


@dataclass(frozen=True)
class Names:
    """Live views of the engine's tables. A retired slot holds None."""

    streams: list[str | None]
    columns: list[str | None]
    is_text: list[bool]  # such a column's cells are hashes of its categories
    classes: list[Label]


class Positive(NamedTuple):
    number: int
    name: str
    is_of_two: bool  # the model has just one other class


@dataclass(frozen=True)
class Answered:
    """Events in the order they were answered."""

    items: NDArray[np.int64]
    first: int  # the first one's serial
    times: NDArray[np.float64]  # event time; NaN if no event has had a time
    streams: NDArray[np.int64]  # -1 for a stream past the limit
    cells: NDArray[np.float64]  # rows by columns, raw, NaN where missing
    probabilities: NDArray[np.float64]  # rows by classes; all 0 for no answer
    flagged: NDArray[np.bool_] | None  # None unless the model gives flags
    positive: Positive | None
    labels_before: NDArray[
        np.int64
    ]  # since the event before: the labels that found their event, and those that did not

    def part(self, start: int, stop: int) -> Answered:
        own: dict[str, Any] = {
            name: each[start:stop] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return self if start == 0 and stop >= len(self.items) else replace(self, first=self.first + start, **own)


class Dates(NamedTuple):
    """For each of some labels: when it came, and when its event was answered."""

    items: NDArray[np.int64]
    times: NDArray[np.float64]
    events: NDArray[np.int64]  # that had been answered by then
    answered_at: NDArray[np.float64]
    serials: NDArray[np.int64]


class Taught(NamedTuple):
    """Lessons, guesses included. Unlike labels as they come, those of every class are equally old."""

    dates: Dates
    is_positive: NDArray[np.bool_]
    expected: NDArray[np.float64]  # the served probability of the positive class; 0 for an event's second lesson
    ranks: NDArray[np.float32]  # the share of the events around it that had a lower one; NaN for no answer
    lifts: NDArray[np.float32]  # how many times their mean it was
    positive: Positive
    is_even: bool  # labels come alike for all classes


@dataclass(frozen=True)
class Scored:
    """Labels in the order they were learned, each beside what was served for its event."""

    streams: NDArray[np.int64]  # -1 for a stream past the limit
    dates: Dates
    labels: NDArray[np.int64]
    replaced: NDArray[np.int64]  # for a correction, the class that its event was scored as before; otherwise -1
    probabilities: NDArray[np.float64]  # rows by classes; 0 for a class unknown at the time
    margins: NDArray[np.float64]  # the slow chain's, rows by classes; it moves only when a step closes
    majority: NDArray[np.int64]  # the baselines' answers; -1 for none
    repeat_last: NDArray[np.int64]
    shares: NDArray[np.float32]  # rows by classes: those of the labels so far, when the event was answered
    compared: NDArray[np.float32]  # another model's probability of the positive class, or NaN
    flagged: NDArray[np.bool_] | None  # None unless the model gives flags
    positive: Positive | None  # the class that those two are about
    stream_names: Sequence[str | None]  # by slot
    arrival: Arrival = "even"

    def only(self, kept: NDArray[np.bool_]) -> Scored:
        own: dict[str, Any] = {name: each[kept] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, dates=Dates._make(each[kept] for each in self.dates), **own)

    def taken_back(self) -> Scored:
        """The labels that these replace."""
        own = self.only(self.replaced >= 0)
        return replace(own, labels=own.replaced)


@dataclass(frozen=True)
class ClosedStep:
    """A step's samples, which are not all its labels where a class is thinned, and what retraining on them did."""

    number: int
    time: float | None
    streams: NDArray[np.int64]
    labels: NDArray[np.int64]
    cells: NDArray[np.float64]  # rows by columns, raw, NaN where missing
    margins_before: NDArray[np.float64]  # the shared link's on these rows, rows by classes
    margins_after: NDArray[np.float64]
    stream_margins: NDArray[np.float64]  # each row's own twin's; all 0 where it abstains
    core_set_size: int
    twin_admissions: int
    solve_seconds: float | None  # None unless the engine was given a timer
    importance: list[dict[str, Any]]
    reliance: dict[str, float] = field(default_factory=dict)  # by field: its share of the answers' variation
