"""Sets each answer's probability of the positive class beside those of the recent events.

Its *rank* is the share of them that were given a lower one, and its *lift* is how many times their mean it is.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Singles
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import Answered
from driftchain.service.monitoring.ranking import COARSE_BINS, score_bin

_RENEW_EVERY, _KEPT = 128, 0.94  # events, and how much of the counts outlives that
_POSITIVES_IN_MEAN, _MOST_IN_MEAN = 10, 20_000  # the mean covers so many expected positives, but at most so many events
_EVENTS_IN_LEVEL, _NOISE_OF_LEVEL = 150, 0.04
_MEAN_PER_LEVEL = 1.4  # the lowest probabilities hardly move, so the logarithms understate a fall
_ANSWERS, _MEAN, _LEVEL, _LEVEL_NOW, _MEANS = range(5)


class Saved(TypedDict):
    counts: Floats
    ranks: Floats  # by bin, as of the last renewal
    mean: Floats


class Ranks:
    def __init__(self, saved: Saved | None = None) -> None:
        self._counts = np.array(saved["counts"]) if saved else np.zeros(COARSE_BINS)
        self._ranks = np.array(saved["ranks"]) if saved else np.full(COARSE_BINS, np.nan)
        self._mean = np.array(saved["mean"]) if saved else np.zeros(_MEANS)

    def state(self) -> Saved:
        return {"counts": self._counts, "ranks": self._ranks, "mean": self._mean}

    def of(self, answered: Answered) -> tuple[Singles, Singles]:
        """The ranks and the lifts; NaN where there is none."""
        (ranks, lifts), positive = np.empty((2, len(answered.items)), np.float32), answered.positive
        state = self._counts, self._ranks, self._mean
        _rank(answered.probabilities, positive.number if positive else -1, answered.first, *state, ranks, lifts)
        return ranks, lifts


@compiled
def _rank(
    probabilities: Floats,
    positive: int,
    first: int,
    counts: Floats,
    by_bin: Floats,
    mean: Floats,
    ranks: Singles,
    lifts: Singles,
) -> None:
    for row in range(len(ranks)):
        ranks[row] = lifts[row] = math.nan
        if positive >= 0 and probabilities[row, positive] > 0:
            probability, own = probabilities[row, positive], score_bin(probabilities[row, positive], len(counts))
            counts[own] += 1
            mean[_ANSWERS] = min(mean[_ANSWERS] + 1, _MOST_IN_MEAN)
            weight, level = max(1 / mean[_ANSWERS], mean[_MEAN] / _POSITIVES_IN_MEAN), math.log(probability)
            mean[_MEAN] += weight * (probability - mean[_MEAN])
            mean[_LEVEL] += weight * (level - mean[_LEVEL])
            mean[_LEVEL_NOW] += max(weight, 1 / _EVENTS_IN_LEVEL) * (level - mean[_LEVEL_NOW])
            # When all probabilities fall, as they may at night, their logarithms show it long before their mean does.
            fall = math.exp(_MEAN_PER_LEVEL * min(mean[_LEVEL_NOW] - mean[_LEVEL] + _NOISE_OF_LEVEL, 0.0))
            ranks[row], lifts[row] = by_bin[own], probability / (fall * mean[_MEAN])
        if (first + row) % _RENEW_EVERY == 0:
            total = below = 0.0
            for count in counts:
                total += count
            for at in range(len(counts)):
                by_bin[at], below = (below + counts[at] / 2) / total, below + counts[at]
                counts[at] *= _KEPT
