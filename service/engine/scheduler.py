"""Decides where a run of predictions and labels is cut, and what happens at each cut."""

from typing import Final

import numpy as np

from driftchain.models.arrays import Floats, Ints, State
from driftchain.models.compiled import compiled
from driftchain.service.engine.classes import UNMODELLED
from driftchain.service.engine.config import EngineConfig

CLOSE_STEP: Final = 0
REBUILD: Final = 1
ADD_CLASS: Final = 2

# While the model is young, its feature map is refitted each time its labels double.
LAST_DOUBLING = 16_384

_OPEN, _LEARNED, _CLASSES = range(3)


class Scheduler:
    def __init__(self, config: EngineConfig, state: State | None = None) -> None:
        self._seconds = config.step_seconds or np.inf
        self._most = config.step_labels or config.max_step_labels
        self._least = min(config.min_step_labels, self._most)
        self._counts: Ints = np.array(state["counts"]) if state else np.zeros(3, np.int64)
        self._opened_at: float = state["opened_at"] if state else np.nan

    def state(self) -> State:
        return {"counts": self._counts, "opened_at": self._opened_at}

    @property
    def can_close(self) -> bool:
        return bool(self._counts[_OPEN] >= self._least)

    def close(self, now: float) -> None:
        """Note a step that an idle tick has closed."""
        self._counts[_OPEN], self._opened_at = 0, now

    def set_classes(self, classes: int) -> None:
        self._counts[_CLASSES] = classes

    def plan(self, labels: Ints, clocks: Floats) -> list[list[int]]:
        """Each cut's position, its action, and the item that called for it. The labels are those of `Lessons`."""
        cuts, self._opened_at = _plan(
            labels, clocks, self._counts, self._opened_at, self._seconds, self._least, self._most
        )
        planned: list[list[int]] = cuts.tolist()
        return planned


@compiled
def _plan(
    labels: Ints, clocks: Floats, counts: Ints, opened_at: float, seconds: float, least: int, most: int
) -> tuple[Ints, float]:
    cuts, made = np.empty((3 * len(labels), 3), np.int64), 0
    for position, label in enumerate(labels):
        now = clocks[position]
        if not now >= opened_at:  # the clock has just started, or been set back
            opened_at = now
        if label == UNMODELLED:
            continue
        if label < 0:
            if counts[_OPEN] >= least and np.floor(now / seconds) > np.floor(opened_at / seconds):
                cuts[made] = position, CLOSE_STEP, position
                made, counts[_OPEN], opened_at = made + 1, 0, now
            continue
        if label >= counts[_CLASSES]:
            cuts[made] = position, ADD_CLASS, position
            made, counts[_CLASSES] = made + 1, label + 1
        counts[_OPEN] += 1
        counts[_LEARNED] += 1
        if counts[_OPEN] >= most:
            cuts[made] = position + 1, CLOSE_STEP, position
            made, counts[_OPEN], opened_at = made + 1, 0, now
        if counts[_LEARNED] <= LAST_DOUBLING and counts[_LEARNED] & (counts[_LEARNED] - 1) == 0:
            cuts[made] = position + 1, REBUILD, position
            made += 1
    return cuts[:made], opened_at
