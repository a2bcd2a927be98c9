"""The newest labelled samples, sliced by step and held as one sub-dataset per stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

MAX_ROWS = 16_384
MAX_CELLS = 2_000_000


class Samples(NamedTuple):
    cells: NDArray[np.float64]
    streams: NDArray[np.int64]
    labels: NDArray[np.int64]


def joined(parts: Sequence[Samples], width: int) -> Samples:
    """A copy of the parts end to end. Older ones lack the columns that appeared since."""
    if parts and parts[0].cells.shape[1] == parts[-1].cells.shape[1] == width:
        return Samples(*map(np.concatenate, zip(*parts, strict=True)))
    cells = np.full((sum(len(part.labels) for part in parts), width), np.nan)
    start = 0
    for part in parts:
        cells[start : start + len(part.labels), : part.cells.shape[1]] = part.cells
        start += len(part.labels)
    none = np.zeros(0, np.int64)
    return Samples(
        cells,
        np.concatenate([none, *(part.streams for part in parts)]),
        np.concatenate([none, *(part.labels for part in parts)]),
    )


class Saved(TypedDict):
    open: list[list[Any]]  # each part is the fields of Samples
    closed: list[list[Any]]


class StepBuffer:
    """The open step's samples in order of arrival, and as many closed steps as the limits allow."""

    def __init__(self, state: Saved | None = None) -> None:
        state = state or {"open": [], "closed": []}
        self._open = [Samples(*map(np.array, part)) for part in state["open"]]
        self._closed = [Samples(*map(np.array, part)) for part in state["closed"]]
        self._closed_rows = sum(len(step.labels) for step in self._closed)

    def state(self) -> Saved:
        width = max((part.cells.shape[1] for part in self._open), default=0)
        return {"open": [list(joined(self._open, width))], "closed": [list(step) for step in self._closed]}

    @property
    def open_rows(self) -> int:
        return sum(len(part.labels) for part in self._open)

    def add(self, samples: Samples) -> None:
        self._open.append(samples)

    def close_step(self, width: int) -> Samples:
        step, self._open = joined(self._open, width), []
        self._closed.append(step)
        self._closed_rows += len(step.labels)
        # Columns that are empty so far may or may not have been seen yet, depending on how the input was cut.
        filled = 1
        if width * MAX_ROWS > MAX_CELLS:
            filled += np.flatnonzero(~np.isnan(step.cells).all(axis=0)).max(initial=0)
        while self._closed_rows - len(self._closed[0].labels) >= min(MAX_ROWS, MAX_CELLS // filled):
            self._closed_rows -= len(self._closed.pop(0).labels)
        return step

    def history(self, width: int) -> Samples:
        """Everything held, oldest first, the open step included."""
        return joined(self._closed + self._open, width)

    def retire_streams(self, slots: NDArray[np.int64]) -> None:
        for part in self._closed + self._open:
            part.streams[np.isin(part.streams, slots)] = -1

    def holds_open(self, label: int) -> bool:
        return any((part.labels == label).any() for part in self._open)

    def renumber_classes(self, numbers: NDArray[np.int64]) -> None:
        """The samples of a class whose new number is -1 are dropped."""

        def renumbered(part: Samples) -> Samples:
            labels = numbers[part.labels]
            return Samples(part.cells[labels >= 0], part.streams[labels >= 0], labels[labels >= 0])

        self._open, self._closed = list(map(renumbered, self._open)), list(map(renumbered, self._closed))
        self._closed_rows = sum(len(step.labels) for step in self._closed)

    def retire_columns(self, slots: NDArray[np.int64]) -> None:
        for part in self._closed + self._open:
            part.cells[:, slots[slots < part.cells.shape[1]]] = np.nan
