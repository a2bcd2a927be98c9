"""Whose effect on the decision changed: the part of the shared link's movement that each column explains.

Retraining moves every row's margins. Averaging that movement within a column's bins gives the change in the column's
effect, whether the effect is linear, curved or a matter of categories. Its spread is reported as a share of the
spread of the margins themselves.
"""

from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, State, grown
from driftchain.models.compiled import compiled
from driftchain.service.engine.observations import ClosedStep, Names
from driftchain.service.monitoring.feature_shift import BINS, MISSING, bin_of, top_columns

_MIN_LABELS = 256
# Each class stands for a point on a sphere, so that 64 of them take no more room than two. The points follow a
# low-discrepancy sequence, which keeps them apart however many are in use.
_DIRECTIONS = 3
_HEIGHTS, _TURNS = 2 * (np.arange(256) * 0.7548777 % 1) - 1, 2 * np.pi * 0.5698403 * np.arange(256)
_PROJECTION = np.column_stack([_HEIGHTS, *(np.sqrt(1 - _HEIGHTS**2) * wave(_TURNS) for wave in (np.cos, np.sin))])


class EffectChange:
    def __init__(self, names: Names, state: State | None = None) -> None:
        self._names = names
        # Per column and bin: the rows, and their summed movement in each direction.
        self._sums = np.array(state["sums"]) if state else np.zeros((0, BINS, 1 + _DIRECTIONS))
        # The same over all rows, then the sums of squared movement, of the margins, and of their squares.
        self._totals = np.array(state["totals"]) if state else np.zeros((4, 1 + _DIRECTIONS))
        self._steps: int = state["steps"] if state else 0
        self.ranking: list[dict[str, Any]] = state["ranking"] if state else []

    def see(self, step: ClosedStep, cuts: Floats) -> None:
        """Small steps are pooled until there are enough rows to judge; meanwhile the last ranking stands."""
        self._sums = grown(self._sums, step.cells.shape[1])
        projection = _PROJECTION[: step.margins_after.shape[1]]
        _add(
            step.cells,
            step.margins_before @ projection,
            step.margins_after @ projection,
            cuts,
            self._sums,
            self._totals,
        )
        self._steps += 1
        if self._totals[0, 0] >= _MIN_LABELS:
            changes = (self._steps * _explained(self._sums, self._totals)).round(4)
            self.ranking = [
                {"feature": self._names.columns[column], "change": float(changes[column])}
                for column in top_columns(changes, self._names)
            ]
            self._sums[:], self._totals[:], self._steps = 0, 0, 0

    def retire(self, slots: Ints) -> None:
        self._sums[slots[slots < len(self._sums)]] = 0

    def state(self) -> State:
        return {"sums": self._sums, "totals": self._totals, "steps": self._steps, "ranking": self.ranking}


@compiled
def _add(cells: Floats, before: Floats, after: Floats, cuts: Floats, sums: Floats, totals: Floats) -> None:
    moved = np.ones((len(cells), 1 + _DIRECTIONS))
    totals[0, 0] += len(cells)
    for direction in range(1, 1 + _DIRECTIONS):
        old, new = before[:, direction - 1], after[:, direction - 1]
        # What moves all of a step's rows alike is a change of class balance, and no feature's doing.
        mean = (new.sum() - old.sum()) / len(cells)
        for row in range(len(cells)):
            moved[row, direction] = new[row] - old[row] - mean
            totals[1, direction] += moved[row, direction] ** 2
            totals[2, direction] += (old[row] + new[row]) / 2
            totals[3, direction] += (old[row] ** 2 + new[row] ** 2) / 2
    for row in range(len(cells)):
        for column in range(cells.shape[1]):
            index = bin_of(cells[row, column], cuts, column)
            if index != MISSING:
                for entry in range(1 + _DIRECTIONS):
                    sums[column, index, entry] += moved[row, entry]


@compiled
def _explained(sums: Floats, totals: Floats) -> Floats:
    """A one-way analysis of variance for each column, less what its number of bins would explain by chance."""
    rows = totals[0, 0]
    movement = margins = 0.0
    for direction in range(1, 1 + _DIRECTIONS):
        movement += totals[1, direction]
        margins += totals[3, direction] - totals[2, direction] ** 2 / rows
    shares = np.zeros(len(sums))
    for column in range(len(sums)):
        between, bins = 0.0, 0
        for entry in range(1 + _DIRECTIONS):
            sums[column, MISSING, entry] = totals[0, entry] - sums[column, :MISSING, entry].sum()
        for index in range(BINS):
            if sums[column, index, 0] > 0:
                bins += 1
                for direction in range(1, 1 + _DIRECTIONS):
                    between += sums[column, index, direction] ** 2 / sums[column, index, 0]
        if bins > 1 and margins > 1e-9:
            shares[column] = np.sqrt(max(0.0, between - (bins - 1) * movement / rows) / margins)
    return shares
