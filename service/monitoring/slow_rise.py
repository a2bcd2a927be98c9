"""River's ADWIN on the model's log loss. It finds a slow decline that the served probabilities own up to."""

import math
from typing import NamedTuple

import numpy as np
from river.drift import ADWIN

from driftchain.models.arrays import State

_MAX_BLOCKS = 2048
_RISE_THAT_MATTERS = 1.25
_LEAST_RISE = 0.02


class Block(NamedTuple):
    """Means over a run of labels, and the time of its last."""

    loss: float
    error: float
    time: float


class Rise(NamedTuple):
    before: Block
    after: Block  # its time is when the rise began
    blocks: int


class SlowRise:
    """ADWIN cannot save itself, so its inputs since its last start are kept, and replayed on a restore."""

    def __init__(self, state: State | None = None) -> None:
        self._start([Block(*block) for block in state["blocks"].tolist()] if state else [])
        self._before = Block(*state["before"]) if state and state["before"] else None

    def see(self, block: Block) -> Rise | None:
        if len(self._blocks) == _MAX_BLOCKS:
            self._start(self._blocks[_MAX_BLOCKS // 2 :])
        self._feed(block)
        if not self._adwin.drift_detected:
            return None
        # ADWIN drops blocks only until the rest look alike. The change is where the two means differ most.
        values = np.array(self._blocks)
        sizes = np.arange(1, len(values))
        gaps = np.cumsum(values[:, 0] - values[:, 0].mean())[:-1]
        cut = int(np.argmax(gaps**2 / (sizes * sizes[::-1]))) + 1
        means = [part.mean(axis=0).tolist() for part in np.split(values, [cut])]
        before, after = (Block(loss, error, self._blocks[cut - 1].time) for loss, error, _ in means)
        self._start(self._blocks[cut:])
        # Several small rises in a row add up.
        self._before = (self._before or before) if after.loss > before.loss else None
        if self._before and after.loss > _RISE_THAT_MATTERS * self._before.loss + _LEAST_RISE:
            return Rise(self._before, after, len(values) - cut)
        return None

    def state(self) -> State:
        return {"blocks": np.array(self._blocks).reshape(-1, 3), "before": list(self._before or ())}

    def _start(self, blocks: list[Block]) -> None:
        self._adwin = ADWIN(clock=4)
        self._blocks: list[Block] = []
        for block in blocks:
            self._feed(block)

    def _feed(self, block: Block) -> None:
        self._blocks.append(block)
        # ADWIN's bound has a term that is fixed in size. On this scale a block's noise is about 1 at any level of loss.
        self._adwin.update(5 * math.log(block.loss + _LEAST_RISE))
