"""ADWIN's test on the model's log loss. It finds a slow decline that the served probabilities own up to.

The window of n values is cut wherever the means before and after differ by more than Bifet and Gavaldà's bound,

    √(2 m σ² d) + ⅔ m d,      m = 1/n₀ + 1/n₁,      d = ln(2 ln n / δ).
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import compiled
from driftchain.service.monitoring.error_tests import BLOCK_LABELS

_MAX_BLOCKS = 2048
_RISE_THAT_MATTERS, _RISE_AGAINST_BASELINE = 1.25, 1.15
_LEAST_RISE = 0.02
_FEWEST_ERRORS = 100 / BLOCK_LABELS  # on each side, as a sum of the blocks' shares
_DELTA = 0.002
_BLOCKS_PER_TEST = 4
_LEAST_SIDE = 5  # blocks; in the bound, a side counts only from there on
# The bound has a term that is fixed in size. On this scale a block's noise is about 1 at any level of loss.
_LOG_SCALE = 5


class LossBlock(NamedTuple):
    """Means over a run of labels, and the time and serial of its last one's event."""

    loss: float
    error: float
    time: float
    serial: float
    baseline: float  # the loss of the class shares alone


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
        return {
            "blocks": np.array(self._blocks).reshape(-1, len(LossBlock._fields)),
            "before": list(self._before or ()),
        }

    def see(self, block: LossBlock) -> Rise | None:
        if len(self._blocks) == _MAX_BLOCKS:
            self._start(self._blocks[_MAX_BLOCKS // 2 :])
        self._add(block)
        if len(self._blocks) % _BLOCKS_PER_TEST:
            return None
        if _has_changed(self._levels, len(self._blocks)):
            self._cut()
        before, count = self._before, len(self._blocks)
        loss, error, baseline = (total / count for total in self._totals)
        if not before or error * count < _FEWEST_ERRORS or loss <= _RISE_THAT_MATTERS * before.loss + _LEAST_RISE:
            return None
        # More events of a rare class raise the loss of any model, however good.
        if loss * before.baseline <= _RISE_AGAINST_BASELINE * before.loss * baseline:
            return None
        return Rise(before, self._blocks[0]._replace(loss=loss, error=error, baseline=baseline), count)

    def excuse(self) -> None:
        """The rise so far is no decline."""
        self._before = None

    def _cut(self) -> None:
        """The change is where the two means differ most."""
        values = np.array(self._blocks)
        sizes = np.arange(1, len(values))
        gaps = np.cumsum(values[:, 0] - values[:, 0].mean())[:-1]
        cut = int(np.argmax(gaps**2 / (sizes * sizes[::-1]))) + 1
        loss, error, *_, baseline = values[:cut].mean(axis=0).tolist()
        before = self._blocks[cut - 1]._replace(loss=loss, error=error, baseline=baseline)
        self._start(self._blocks[cut:])
        # Several small rises in a row add up.
        if values[cut:, 0].mean() <= loss:
            self._before = None
        elif not self._before and error * cut >= _FEWEST_ERRORS:
            self._before = before

    def _start(self, blocks: list[LossBlock]) -> None:
        self._blocks: list[LossBlock] = []
        self._totals = 0.0, 0.0, 0.0
        for block in blocks:
            self._add(block)

    def _add(self, block: LossBlock) -> None:
        self._levels[len(self._blocks)] = _LOG_SCALE * math.log(block.loss + _LEAST_RISE)
        self._blocks.append(block)
        loss, error, baseline = self._totals
        self._totals = loss + block.loss, error + block.error, baseline + block.baseline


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
