"""Flags a set share of the events, the likeliest, however their scores drift.

An event is flagged if few enough of the recent scores lie above its own. That share is tightened while more flags have
been given than were due, and loosened while fewer have. The *debt* between the two stays within a bound, a small part
of a day's flags, so no day can miss its budget by more than twice that.
"""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Mask
from driftchain.models.compiled import compiled, whole

BOUND, LEAST_BOUND = 0.08, 1.5  # as a share of a day's flags, and in flags
REMEMBERED_FLAGS = 100.0  # scores fade over the events that bring so many
HALF_DAY = 43_200.0
EVENTS_PER_DAY = 10_000.0  # where they have no times
# Log odds from −WIDEST to WIDEST fall into SIDE² bins, which are also summed by SIDE at a time.
WIDEST, SIDE = 20.0, 128
_GOLDEN = 0.6180339887498949
_TALLY = np.dtype([(name, "f8") for name in ("debt", "weight", "total", "volume", "time", "tie")])


class Saved(TypedDict):
    bins: Floats
    groups: Floats
    tally: dict[str, float]


class FlagBudget:
    def __init__(self, rate: float, saved: Saved | None = None) -> None:
        self._rate, self._tally = rate, np.zeros(1, _TALLY)
        self._bins, self._groups = (
            (np.array(saved["bins"]), np.array(saved["groups"])) if saved else (np.zeros((SIDE, SIDE)), np.zeros(SIDE))
        )
        for name, value in (saved["tally"] if saved else {"weight": 1.0, "time": math.nan}).items():
            self._tally[name] = value

    def state(self) -> Saved:
        tally = {name: self._tally[name].item() for name in _TALLY.names or ()}
        return {"bins": self._bins, "groups": self._groups, "tally": tally}

    def flag(self, probabilities: Floats, clocks: Floats, counts: Mask) -> Mask:
        """Only the events that `counts` marks change anything. A probability of 0 is no answer, and is not flagged."""
        flagged = np.empty(len(probabilities), bool)
        _flag(probabilities, clocks, counts, self._rate, self._bins, self._groups, self._tally, flagged)
        return flagged


@compiled
def _flag(
    probabilities: Floats,
    clocks: Floats,
    counts: Mask,
    rate: float,
    bins: Floats,
    groups: Floats,
    tallies: Any,
    flagged: Mask,
) -> None:
    tally = tallies[0]
    for event in range(len(probabilities)):
        probability, flagged[event] = probabilities[event], False
        if probability <= 0:
            continue
        log_odds = min(max(math.log(probability / (1 - probability)), -WIDEST), WIDEST - 1e-9)
        group, place = divmod(whole((log_odds + WIDEST) * (SIDE * SIDE / (2 * WIDEST))), SIDE)
        # Equal scores take their places among each other by turns.
        above = tally.tie * (bins[group, place] + tally.weight)
        for other in range(SIDE):
            above += groups[other] * (other > group) + bins[group, other] * (other > place)
        bound = max(BOUND * rate * 2 * tally.volume, LEAST_BOUND)
        flagged[event] = above * max(bound + tally.debt, 0.0) < rate * (tally.total + tally.weight) * (
            bound - tally.debt
        )
        if not counts[event]:
            continue

        gap = abs(clocks[event] - tally.time)
        tally.volume = 1 + tally.volume * (math.exp(-gap / HALF_DAY) if gap == gap else 1 - 2 / EVENTS_PER_DAY)
        tally.time, tally.tie, tally.debt = clocks[event], (tally.tie + _GOLDEN) % 1, tally.debt + flagged[event] - rate
        # Each score weighs more than the last, which is how the older ones fade.
        bins[group, place] += tally.weight
        groups[group] += tally.weight
        tally.total += tally.weight
        tally.weight *= 1 + rate / REMEMBERED_FLAGS
        if tally.weight > 1e6:
            for group in range(SIDE):
                groups[group] /= tally.weight
                for place in range(SIDE):
                    bins[group, place] /= tally.weight
            tally.total, tally.weight = tally.total / tally.weight, 1.0
