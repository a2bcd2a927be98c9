"""Decides where a run of predictions and labels is cut, and what happens at each cut."""

import math
from typing import Final, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints
from driftchain.models.compiled import compiled, jitable
from driftchain.service.engine.classes import UNMODELLED, remembered
from driftchain.service.engine.config import EngineConfig

CLOSE_STEP: Final = 0
REBUILD: Final = 1
ADD_CLASS: Final = 2

# Up to this many labels, the feature map is refitted whenever they have doubled. Two classes lose little by waiting
# until they have doubled twice; with many, that can add a tenth to the log loss.
YOUNG_LABELS = 16_384
# From here on, many classes also get a refit half way, since their chain has room for fewer features.
HALF_WAY_FROM = 768
_POWERS_OF_FOUR = 0x5555
EARLY_CUTS = frozenset(4**power for power in range(1, 6))  # counts of labels at which a turn is sure to end

_MOST_CUTS_PER_ITEM = 3
_OPEN, _LEARNED, _CLASSES = range(3)


class Saved(TypedDict):
    open_labels: int
    labels: int
    classes: int
    opened_at: float


class Scheduler:
    def __init__(self, config: EngineConfig, saved: Saved | None = None) -> None:
        self._seconds = float(config.step_seconds or math.inf)
        self._most = config.step_labels or config.max_step_labels
        self._least = self._least_of_one = min(config.min_step_labels, self._most)
        self._counts = np.array([saved["open_labels"], saved["labels"], saved["classes"]] if saved else [0, 0, 0])
        self._opened_at = saved["opened_at"] if saved else math.nan

    def state(self) -> Saved:
        open_labels, labels, classes = self._counts.tolist()
        return {"open_labels": open_labels, "labels": labels, "classes": classes, "opened_at": self._opened_at}

    @property
    def can_close(self) -> bool:
        return bool(self._counts[_OPEN] >= self._least)

    def close(self, now: float) -> None:
        """Note a step that an idle tick has closed."""
        self._counts[_OPEN], self._opened_at = 0, now

    def set_shards(self, shards: int) -> None:
        """Closing a step has a fixed cost, and each shard closes its own."""
        self._least = min(shards * self._least_of_one, self._most)

    def set_classes(self, classes: int) -> None:
        self._counts[_CLASSES] = classes

    def plan(self, labels: Ints, clocks: Floats) -> list[tuple[int, ...]]:
        """Each cut's position, its action, and the item that called for it. The labels are those of `Lessons`."""
        cuts = np.empty((3, _MOST_CUTS_PER_ITEM * len(labels)), np.int64)
        made, self._opened_at = _plan(
            labels, clocks, self._counts, self._opened_at, self._seconds, self._least, self._most, cuts
        )
        return list(zip(*cuts[:, :made].tolist(), strict=True)) if made else []


@jitable
def _is_power_of_two(count: int) -> bool:
    return not count & (count - 1)


@jitable
def _is_power_of_four(count: int) -> bool:
    return _is_power_of_two(count) and count & _POWERS_OF_FOUR != 0


@jitable
def _cut(cuts: Ints, made: int, end: int, action: int, cause: int) -> int:
    cuts[0, made], cuts[1, made], cuts[2, made] = end, action, cause
    return made + 1


@compiled
def _plan(
    labels: Ints,
    clocks: Floats,
    counts: Ints,
    opened_at: float,
    seconds: float,
    least: int,
    most: int,
    cuts: Ints,
) -> tuple[int, float]:
    made = 0
    for item in range(len(labels)):
        label, now = labels[item], clocks[item]
        if not now >= opened_at:  # the clock has just started, or been set back
            opened_at = now
        if label <= UNMODELLED:
            if remembered(label) >= counts[_CLASSES]:
                made, counts[_CLASSES] = _cut(cuts, made, item, ADD_CLASS, item), remembered(label) + 1
            continue
        if label < 0:
            if counts[_OPEN] >= least and np.floor(now / seconds) > np.floor(opened_at / seconds):
                made, counts[_OPEN], opened_at = _cut(cuts, made, item, CLOSE_STEP, item), 0, now
            continue
        if label >= counts[_CLASSES]:
            made, counts[_CLASSES] = _cut(cuts, made, item, ADD_CLASS, item), label + 1
        counts[_OPEN] += 1
        counts[_LEARNED] += 1
        if counts[_OPEN] >= most:
            made, counts[_OPEN], opened_at = _cut(cuts, made, item + 1, CLOSE_STEP, item), 0, now
        learned = counts[_LEARNED]
        is_half_way = learned >= HALF_WAY_FROM and learned % 3 == 0 and _is_power_of_two(learned // 3)
        is_due = _is_power_of_two(learned) or is_half_way if counts[_CLASSES] > 2 else _is_power_of_four(learned)
        if is_due and learned <= YOUNG_LABELS:
            made = _cut(cuts, made, item + 1, REBUILD, item)
    return made, opened_at
