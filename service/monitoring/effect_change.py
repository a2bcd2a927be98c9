"""Whose effect on the decision changed: the part of the shared link's movement that each column explains.

Retraining moves every row's margins. Averaging that movement within a column's bins gives the change in the column's
effect, whether the effect is linear, curved or a matter of categories. Its spread is reported as a share of the
spread of the margins themselves.
"""

import math
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import ClosedStep, Names
from driftchain.service.monitoring.feature_shift import BINS, MISSING, bin_of, top_columns

_MIN_LABELS = 256
_MOVEMENT, _SQUARED_MOVEMENT, _MARGINS, _SQUARED_MARGINS = range(4)
# Each class stands for a point on a sphere, so that 64 of them take no more room than two. The points follow a
# low-discrepancy sequence, which keeps them apart however many are in use.
_DIRECTIONS = 3
_HEIGHTS, _TURNS = 2 * (np.arange(256) * 0.7548777 % 1) - 1, 2 * np.pi * 0.5698403 * np.arange(256)
_PROJECTION = np.column_stack([_HEIGHTS, *(np.sqrt(1 - _HEIGHTS**2) * wave(_TURNS) for wave in (np.cos, np.sin))])


class Saved(TypedDict):
    sums: Floats  # for each column and bin: the rows, and their summed movement in each direction
    totals: Floats  # the same over all rows, then the sums of squared movement, of the margins, and of their squares
    steps: int
    ranking: list[dict[str, Any]]


class EffectChange:
    def __init__(self, names: Names, state: Saved | None = None) -> None:
        self._names = names
        self._sums = np.array(state["sums"]) if state else np.zeros((0, BINS, 1 + _DIRECTIONS))
        self._totals = np.array(state["totals"]) if state else np.zeros((4, 1 + _DIRECTIONS))
        self._steps: int = state["steps"] if state else 0
        self.ranking: list[dict[str, Any]] = state["ranking"] if state else []

    def see(self, step: ClosedStep, cuts: Floats) -> None:
        """Small steps are pooled until there are enough rows to judge; meanwhile the last ranking stands."""
        self._sums = grown(self._sums, step.cells.shape[1])
        _add(step.cells, step.margins_before, step.margins_after, _PROJECTION, cuts, self._sums, self._totals)
        self._steps += 1
        if self._totals[_MOVEMENT, 0] >= _MIN_LABELS:
            _explain(self._sums, self._totals, changes := np.empty(len(self._sums)))
            changes = (self._steps * changes).round(4)
            self.ranking = [
                {"feature": self._names.columns[column], "change": float(changes[column])}
                for column in top_columns(changes, self._names)
            ]
            self._sums[:], self._totals[:], self._steps = 0, 0, 0

    def retire(self, slots: Ints) -> None:
        self._sums[slots[slots < len(self._sums)]] = 0

    def state(self) -> Saved:
        return {"sums": self._sums, "totals": self._totals, "steps": self._steps, "ranking": self.ranking}


@compiled
def _add(
    cells: Floats, before: Floats, after: Floats, projection: Floats, cuts: Floats, sums: Floats, totals: Floats
) -> None:
    count = len(cells)
    moved = np.empty(count * (1 + _DIRECTIONS)).reshape(count, 1 + _DIRECTIONS)
    totals[_MOVEMENT, 0] += count
    for direction in range(1, 1 + _DIRECTIONS):
        mean = 0.0
        for row in range(count):
            old = new = 0.0
            for c in range(after.shape[1]):
                old += before[row, c] * projection[c, direction - 1]
                new += after[row, c] * projection[c, direction - 1]
            moved[row, 0], moved[row, direction], mean = 1, new - old, mean + (new - old) / count
            totals[_MARGINS, direction] += (old + new) / 2
            totals[_SQUARED_MARGINS, direction] += (old * old + new * new) / 2
        # What moves all of a step's rows alike is a change of class balance, and no feature's doing.
        for row in range(count):
            moved[row, direction] -= mean
            totals[_SQUARED_MOVEMENT, direction] += moved[row, direction] * moved[row, direction]
    for row in range(count):
        for column in range(cells.shape[1]):
            index = np.uint64(bin_of(cells[row, column], cuts, column))
            for entry in range(1 + _DIRECTIONS):
                sums[column, index, entry] += moved[row, entry]


@compiled
def _explain(sums: Floats, totals: Floats, shares: Floats) -> None:
    """A one-way analysis of variance for each column, less what its number of bins would explain by chance."""
    rows, movement, margins = totals[_MOVEMENT, 0], 0.0, 0.0
    for direction in range(1, 1 + _DIRECTIONS):
        movement += totals[_SQUARED_MOVEMENT, direction]
        margins += (
            totals[_SQUARED_MARGINS, direction] - totals[_MARGINS, direction] * totals[_MARGINS, direction] / rows
        )
    for column in range(len(sums)):
        # Rows from before the column came are missing too. No movement is left over, as that is centred.
        between, bins, uncounted = 0.0, 0, rows
        for index in range(BINS):
            uncounted -= sums[column, index, 0]
            count = sums[column, index, 0] + uncounted * (index == MISSING)
            bins += count > 0
            for direction in range(1, 1 + _DIRECTIONS if count else 1):
                between += sums[column, index, direction] * sums[column, index, direction] / count
        explained = max(0.0, between - (bins - 1) * movement / rows)
        shares[column] = math.sqrt(explained / margins) if bins > 1 and margins > 1e-9 else 0.0
