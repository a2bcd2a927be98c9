"""The newest labelled samples, sliced by step and held as one sub-dataset per stream."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

MAX_ROWS = 16_384
MAX_CELLS = 2_000_000


class Samples(NamedTuple):
    cells: NDArray[np.float64]
    streams: NDArray[np.int64]
    labels: NDArray[np.int64]
    traits: NDArray[np.float32]
    words: NDArray[np.float32]

    @property
    def without_words(self) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
        """All that a feature map reads."""
        return self[:-1]

    def only(self, kept: NDArray[np.bool_]) -> Samples:
        return Samples(*(part.compress(kept, 0) for part in self))


_NONE = Samples(np.zeros((0, 0)), np.zeros(0, np.int64), np.zeros(0, np.int64), *np.zeros((2, 0, 0), np.float32))


def joined(parts: Sequence[Samples], width: int, traits: int) -> Samples:
    """A copy of the parts end to end. Older ones lack the columns and traits that appeared since."""
    cells, streams, labels, all_traits, words = zip(*parts or [_NONE], strict=True)
    return Samples(
        _stacked(cells, width),
        np.concatenate(streams),
        np.concatenate(labels),
        _stacked(all_traits, traits),
        _stacked(words, max(part.shape[1] for part in words)),
    )


def _stacked(parts: Sequence[NDArray[Any]], width: int) -> NDArray[Any]:
    if all(part.shape[1] == width for part in parts):
        return np.concatenate(parts)
    whole, start = np.full((sum(map(len, parts)), width), np.nan, parts[0].dtype), 0
    for part in parts:
        whole[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return whole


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
        last = (self._open or [_NONE])[-1]
        return {
            "open": [list(joined(self._open, last.cells.shape[1], last.traits.shape[1]))],
            "closed": [list(step) for step in self._closed],
        }

    @property
    def open_rows(self) -> int:
        return sum(len(part.labels) for part in self._open)

    def add(self, samples: Samples) -> None:
        self._open.append(samples)

    def close_step(self, width: int, traits: int) -> Samples:
        step, self._open = joined(self._open, width, traits), []
        self._closed.append(step)
        self._closed_rows += len(step.labels)
        # Columns that are empty so far may or may not have been seen yet, depending on how the input was cut.
        filled = 1
        if width * MAX_ROWS > MAX_CELLS:
            filled += int(np.flatnonzero(~np.isnan(step.cells).all(axis=0)).max(initial=0))
        while self._closed_rows - len(self._closed[0].labels) >= min(MAX_ROWS, MAX_CELLS // filled):
            self._closed_rows -= len(self._closed.pop(0).labels)
        return step

    def history(self, width: int, traits: int) -> Samples:
        """Everything held, oldest first, the open step included."""
        return joined(self._closed + self._open, width, traits)

    def class_counts(self, classes: int) -> NDArray[np.int64]:
        """Of the closed steps."""
        return np.bincount(np.concatenate([_NONE.labels, *(step.labels for step in self._closed)]), minlength=classes)

    def retire_streams(self, slots: NDArray[np.int64]) -> None:
        for part in self._closed + self._open:
            part.streams[np.isin(part.streams, slots)] = -1

    def holds_open(self, label: int) -> bool:
        return any((part.labels == label).any() for part in self._open)

    def renumber_classes(self, numbers: NDArray[np.int64]) -> None:
        """The samples of a class whose new number is -1 are dropped."""
        self._change(lambda part: part._replace(labels=numbers[part.labels]).only(numbers[part.labels] >= 0))

    def halve(self, classes: NDArray[np.bool_]) -> None:
        """Drop a random half of the samples of these classes."""
        random = np.random.default_rng(self._closed_rows)
        self._change(lambda part: part.only(~classes[part.labels] | (random.random(len(part.labels)) < 0.5)))

    def retire_columns(self, slots: NDArray[np.int64], traits: NDArray[np.int64]) -> None:
        for part in self._closed + self._open:
            part.cells[:, slots[slots < part.cells.shape[1]]] = np.nan
            part.traits[:, traits[traits < part.traits.shape[1]]] = np.nan

    def _change(self, change: Callable[[Samples], Samples]) -> None:
        self._open, self._closed = list(map(change, self._open)), list(map(change, self._closed))
        self._closed_rows = sum(len(step.labels) for step in self._closed)
