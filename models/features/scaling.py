"""Puts numeric columns on one scale, whatever their units, skew or outliers."""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled

# Standard scores are cut off here, so one wild value weighs no more than any extreme one.
LIMIT = 8.0
QUANTILES = 128
# The score of a value that tells something just by being there.
PRESENCE = 2.0


class Scaling(NamedTuple):
    """score = (g(x) − centre) × gain, where g(x) = asinh(x/unit) for a skewed column and x where the unit is 0."""

    columns: Ints
    units: Floats
    centres: Floats
    gains: Floats
    magnitudes: Floats  # of a typical value that is not 0

    def scores(self, cells: Floats, rows: Ints) -> Singles:
        """NaN where missing."""
        return _scores(cells, rows, self.columns, self.units, self.centres, self.gains)


def fit_scaling(cells: Floats, columns: Ints) -> Scaling:
    """Each of `columns` must hold at least one value."""
    ordered = np.sort(cells.T[columns], axis=1)
    fitted = np.array([_fit_column(values) for values in ordered]).reshape(-1, 4)
    return Scaling(columns, *fitted.T.copy())


@compiled
def squash(score: Real) -> Real:
    """Linear near 0 and a square root far from it, much like asinh, but it vectorizes."""
    return score / np.sqrt(np.sqrt(np.float32(1) + score * score))


@compiled
def _bend(value: float, unit: float) -> float:
    if unit == 0:
        return value
    size = min(abs(value) / unit, 1e150)
    return float(np.copysign(np.log(size + np.sqrt(size * size + 1)), value))


@compiled
def _typical_distance(ordered: Floats, origin: float) -> float:
    """The lower median of the distances from `origin` that are not 0, by walking outwards."""
    below, above = np.searchsorted(ordered, origin) - 1, np.searchsorted(ordered, origin, "right")
    distance = 0.0
    for _ in range((below + 2 + len(ordered) - above) // 2):
        if above == len(ordered) or (below >= 0 and origin - ordered[below] < ordered[above] - origin):
            distance, below = origin - ordered[below], below - 1
        else:
            distance, above = ordered[above] - origin, above + 1
    return float(distance)


@compiled
def _fit_column(ordered: Floats) -> tuple[float, float, float, float]:
    values = ordered[: np.searchsorted(ordered, np.inf)]
    median, magnitude = values[(len(values) - 1) // 2], _typical_distance(values, 0.0)
    reach = 50 * _typical_distance(values, median)
    distinct = 1
    for i in range(len(values)):
        values[i] = min(max(values[i], median - reach), median + reach)
        distinct += i > 0 and values[i] != values[i - 1]

    if distinct == 1:
        size = magnitude if magnitude else 1.0
        return 0.0, median - PRESENCE * size, 1 / max(size, 1e-150), magnitude

    # Bend the column where that makes it more likely to be normal, as Box and Cox do.
    best_unit, best_fit = 0.0, -np.inf
    sample = values[len(values) // QUANTILES // 2 :: len(values) // QUANTILES + 1]
    if len(values) >= 16 and distinct > 2 and sample[0] < sample[-1]:
        for unit in (0.0, magnitude, magnitude / 10):
            fit = -np.log(_moments(sample, unit)[1]) + (0.02 if unit == 0 else 0.0)
            if unit:
                for value in sample:
                    fit -= np.log(np.hypot(value, unit)) / len(sample)
            if fit > best_fit:
                best_unit, best_fit = unit, fit
    centre, spread = _moments(values, best_unit)
    return best_unit, centre, 1 / max(spread, 1e-150), magnitude


@compiled
def _moments(values: Floats, unit: float) -> tuple[float, float]:
    origin, total, squares = _bend(values[len(values) // 2], unit), 0.0, 0.0
    for value in values:
        offset = _bend(value, unit) - origin
        total, squares = total + offset, squares + offset * offset
    mean = total / len(values)
    return origin + mean, np.sqrt(max(squares / len(values) - mean * mean, 0.0))


@compiled
def _scores(cells: Floats, rows: Ints, columns: Ints, units: Floats, centres: Floats, gains: Floats) -> Singles:
    scores = np.empty((len(rows), len(columns)), np.float32)
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            score = (_bend(cells[row, column], units[j]) - centres[j]) * gains[j]
            scores[i, j] = LIMIT if score > LIMIT else -LIMIT if score < -LIMIT else score
    return scores
