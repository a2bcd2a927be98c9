"""ADWIN's test on the model's log loss. It finds a slow decline that the served probabilities own up to.

The window of n values is cut wherever the means before and after differ by more than Bifet and Gavaldà's bound,

    √(2 m σ² d) + ⅔ m d,      m = 1/n₀ + 1/n₁,      d = ln(2 ln n / δ).
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import compiled

_MAX_BLOCKS = 2048
_RISE_THAT_MATTERS = 1.25
_LEAST_RISE = 0.02
_DELTA = 0.002
_BLOCKS_PER_TEST = 4
_LEAST_SIDE = 5  # blocks; in the bound, a side counts only from there on
# The bound has a term that is fixed in size. On this scale a block's noise is about 1 at any level of loss.
_LOG_SCALE = 5


class LossBlock(NamedTuple):
    """Means over a run of labels, and the time of its last."""

    loss: float
    error: float
    time: float


class Rise(NamedTuple):
    before: LossBlock
    after: LossBlock  # its time is when the rise began
    blocks: int


class Saved(TypedDict):
    blocks: Floats
    before: list[float]  # the level before the rises that are adding up, or empty


class SlowRise:
    def __init__(self, saved: Saved | None = None) -> None:
        self._levels = np.empty(_MAX_BLOCKS)
        self._start([LossBlock(*block) for block in saved["blocks"].tolist()] if saved else [])
        self._before = LossBlock(*saved["before"]) if saved and saved["before"] else None

    def state(self) -> Saved:
        return {"blocks": np.array(self._blocks).reshape(-1, 3), "before": list(self._before or ())}

    def see(self, block: LossBlock) -> Rise | None:
        if len(self._blocks) == _MAX_BLOCKS:
            self._start(self._blocks[_MAX_BLOCKS // 2 :])
        self._add(block)
        if len(self._blocks) % _BLOCKS_PER_TEST or not _has_changed(self._levels, len(self._blocks)):
            return None
        # The change is where the two means differ most.
        values = np.array(self._blocks)
        sizes = np.arange(1, len(values))
        gaps = np.cumsum(values[:, 0] - values[:, 0].mean())[:-1]
        cut = int(np.argmax(gaps**2 / (sizes * sizes[::-1]))) + 1
        means = [part.mean(axis=0).tolist() for part in np.split(values, [cut])]
        before, after = (LossBlock(loss, error, self._blocks[cut - 1].time) for loss, error, _ in means)
        self._start(self._blocks[cut:])
        # Several small rises in a row add up.
        self._before = (self._before or before) if after.loss > before.loss else None
        if self._before and after.loss > _RISE_THAT_MATTERS * self._before.loss + _LEAST_RISE:
            return Rise(self._before, after, len(values) - cut)
        return None

    def _start(self, blocks: list[LossBlock]) -> None:
        self._blocks: list[LossBlock] = []
        for block in blocks:
            self._add(block)

    def _add(self, block: LossBlock) -> None:
        self._levels[len(self._blocks)] = _LOG_SCALE * math.log(block.loss + _LEAST_RISE)
        self._blocks.append(block)


@compiled
def _has_changed(values: Floats, count: int) -> bool:
    total = squares = before = 0.0
    for at in range(count):
        total, squares = total + values[at], squares + values[at] * values[at]
    variance, doubt = (
        max(squares / count - total * total / (count * count), 0.0),
        math.log(2 * math.log(count) / _DELTA),
    )
    for older in range(1, count - _LEAST_SIDE + 1):
        before += values[older - 1]
        scale = doubt / (older - _LEAST_SIDE + 1) + doubt / (count - older - _LEAST_SIDE + 1)
        gap = abs(before / older - (total - before) / (count - older))
        if older >= _LEAST_SIDE and gap > math.sqrt(2 * scale * variance) + 2 * scale / 3:
            return True
    return False
