"""Puts numeric columns on one scale, whatever their units, skew or outliers."""

import math
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled, jitable

# Standard scores are cut off here, so one wild value weighs no more than any extreme one.
LIMIT = 8.0
QUANTILES = 128
FEWEST_TO_BEND = 16
# A bend must raise the log likelihood of a value by this much.
STRAIGHT_BONUS = 0.02
# In the fit, values are cut off at so many typical distances from the median.
OUTLIER_DISTANCES = 50
_HUGE = 1e150  # its square is still finite
_MANTISSA_BITS = 52
_BITS_OF_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))
# The score of a value that tells something just by being there.
PRESENCE = 2.0
# A column of this number or above is one of the event's traits. No cell has so high a number.
FIRST_TRAIT = 1 << 13
NO_TRAITS = np.zeros((0, 0), np.float32)


class Scaling(NamedTuple):
    """score = (g(x) − centre) × gain, where g(x) = asinh(x/unit) for a skewed column and x where the unit is 0."""

    columns: Ints
    units: Floats
    centres: Floats
    gains: Floats
    magnitudes: Floats  # of a typical value that is not 0

    @property
    def traits(self) -> Ints:
        return self.columns[self.columns >= FIRST_TRAIT] - FIRST_TRAIT

    def scores(self, cells: Floats, rows: Ints, out: Singles | None = None, traits: Singles = NO_TRAITS) -> Singles:
        """NaN where missing."""
        out = np.empty((len(rows), len(self.columns)), np.float32) if out is None else out
        _scores(
            cells, traits, rows, self.columns, self.units, self.centres, self.gains, out, np.empty(len(self.columns))
        )
        return out


def fit_scaling(cells: Floats, columns: Ints) -> Scaling:
    """Each of `columns` must hold at least one value."""
    ordered = np.ascontiguousarray(cells[:, columns].T)
    ordered.sort(axis=1)
    counts, each = np.count_nonzero(ordered == ordered, axis=1), np.arange(len(columns))
    medians = ordered[each, (counts - 1) // 2]
    magnitudes, typical = (_typical_distances(ordered, counts, origins) for origins in (0 * medians, medians))
    reach = OUTLIER_DISTANCES * typical
    np.clip(ordered, (medians - reach)[:, None], (medians + reach)[:, None], out=ordered)
    distinct = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)

    units, bendable = np.zeros(len(columns)), (counts >= FEWEST_TO_BEND) & (distinct > 2)
    if bendable.any():
        quantiles = ordered[
            each[bendable, None], (np.arange(QUANTILES) * 2 + 1) * counts[bendable, None] // (2 * QUANTILES)
        ]
        units[bendable] = _likeliest_units(quantiles, magnitudes[bendable])
        ordered[units > 0] = np.arcsinh(np.clip(ordered[units > 0] / units[units > 0, None], -_HUGE, _HUGE))
    # Distances from the median, since the values themselves may be too large for their squares to differ.
    origins = ordered[each, counts // 2]
    ordered -= origins[:, None]
    ordered[np.isnan(ordered)] = 0
    means = ordered.sum(axis=1) / counts
    spreads = np.sqrt(np.maximum(np.einsum("ij,ij->i", ordered, ordered) / counts - means**2, 0))

    sizes = np.where(magnitudes > 0, magnitudes, 1.0)
    centres = np.where(distinct > 1, origins + means, medians - PRESENCE * sizes)
    return Scaling(
        columns, units, centres, 1 / np.maximum(np.where(distinct > 1, spreads, sizes), 1 / _HUGE), magnitudes
    )


def _likeliest_units(quantiles: Floats, magnitudes: Floats) -> Floats:
    """Bend a column where that makes it more likely to be normal, as Box and Cox do."""
    units = np.array([0 * magnitudes, magnitudes, magnitudes / 10])
    with np.errstate(all="ignore"):
        ratios = np.clip(quantiles / units[1:, :, None], -_HUGE, _HUGE)
        slopes = np.log(units[1:]) + np.log1p(ratios**2).mean(axis=2) / 2
        fits = np.vstack(
            (STRAIGHT_BONUS - np.log(quantiles.std(axis=1)), -np.log(np.arcsinh(ratios).std(axis=2)) - slopes)
        )
    best = np.where(np.isfinite(fits).all(axis=0), fits.argmax(axis=0), 0)
    chosen: Floats = units[best, np.arange(len(best))]
    return chosen


def _typical_distances(ordered: Floats, counts: Ints, origins: Floats) -> Floats:
    """For each row, the lower median of the distances from its origin that are not 0."""
    distances = np.abs(ordered - origins[:, None])
    distances.sort(axis=1)
    zeros = np.count_nonzero(distances == 0, axis=1)
    medians: Floats = distances[np.arange(len(counts)), (zeros + counts - 1) // 2]
    return medians


@jitable
def squash(score: Real) -> Real:
    """Linear near 0 and a square root far from it, much like asinh, but it vectorizes."""
    return score / np.sqrt(np.sqrt(np.float32(1) + score * score))


@jitable
def asinh(size: float) -> Real:
    """Of a number that is not negative, to nine places. Unlike the C library's logarithm, this vectorizes."""
    bits = np.float64(size + math.sqrt(size * size + 1)).view(np.int64)
    twos = (bits - _BITS_OF_ROOT_HALF) >> _MANTISSA_BITS
    rest = np.int64(bits - (twos << _MANTISSA_BITS)).view(np.float64)  # between √½ and √2
    ratio = (rest - 1) / (rest + 1)
    square = ratio * ratio
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9))))
    return twos * math.log(2) + 2 * ratio * series


@compiled
def _scores(
    cells: Floats,
    traits: Singles,
    rows: Ints,
    columns: Ints,
    units: Floats,
    centres: Floats,
    gains: Floats,
    scores: Singles,
    values: Floats,
) -> None:
    own = 0
    for j in range(len(columns)):
        own += columns[j] < FIRST_TRAIT
    for i in range(len(rows)):
        for j in range(own):
            values[j] = cells[rows[i], np.uint64(columns[j])]
        for j in range(own, len(columns)):
            values[j] = traits[rows[i], np.uint64(columns[j] - FIRST_TRAIT)]
        for j in range(len(columns)):
            value, size = values[j], abs(values[j]) / units[j]
            bent = math.copysign(asinh(size if size < _HUGE else _HUGE), value)
            score = ((bent if (units[j] > 0) & (value == value) else value) - centres[j]) * gains[j]
            scores[i, j] = LIMIT if score > LIMIT else -LIMIT if score < -LIMIT else score
