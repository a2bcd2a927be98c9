"""What the engine shows its monitor. Streams and columns are numbered slots; classes are numbered by arrival."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.event import Label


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
class Scored:
    """Labels in the order they were learned, each beside what was served for its event."""

    streams: NDArray[np.int64]  # -1 for a stream past the limit
    times: NDArray[np.float64]  # event time when the label was learned; NaN if no event has had a time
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

    def only(self, kept: NDArray[np.bool_]) -> "Scored":
        own: dict[str, Any] = {name: each[kept] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **own)

    def taken_back(self) -> "Scored":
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
