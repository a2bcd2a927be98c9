"""The fixed map from cells to features, between two rebuilds.

A row of *wide* features is 1, the squashed scores u, flags for missing values, one-hot categories, the whitened
scores h, contrasts of columns that move together, ramps along each u, and a kernel's values at landmarks. The chain
sees their projection on a `basis`, which caps its cost. The fast learners see h alone, the *compact* features.
"""

from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.scaling import Scaling, squash

FLAG_WEIGHT = 0.15
CATEGORY_DISTANCE = 0.5


class Layout(NamedTuple):
    score_weight: float
    flagged: Ints  # scaled columns that are often missing
    text_columns: Ints
    categories: Floats  # sorted keys, by `category_key`
    whitening: Singles  # compact features by scores
    pairs: Ints  # rows of two scaled columns
    contrasts: Singles  # for each pair (slope, centre, gain): squash((first − slope × second − centre) × gain)
    ramp_starts: Singles
    ramp_slope: float
    ramp_weight: float
    landmarks: Singles  # (h, contrasts, categories) by landmarks
    gamma: float

    @property
    def plain_features(self) -> Ints:
        """The wide features that each tell of one column or one pair: u, flags, categories and contrasts."""
        singles = 1 + self.whitening.shape[1] + len(self.flagged) + len(self.categories)
        return np.concatenate((np.arange(1, singles), singles + len(self.whitening) + np.arange(len(self.pairs))))


class Described(NamedTuple):
    scores: Singles
    compact: Singles
    wide: Singles


@compiled
def category_key(column: Real, cell: Real) -> Real:
    return column * 2.0**32 + cell


@compiled
def find_category(categories: Floats, column: int, cell: float) -> int:
    """Its place among the one-hot features, or -1."""
    key, place = category_key(column, cell), 0
    for known in categories:  # so few that counting beats a binary search
        place += known < key
    return place if place < len(categories) and categories[place] == key else -1


def describe(scaling: Scaling, layout: Layout, cells: Floats, rows: Ints) -> Described:
    scores = scaling.scores(cells, rows)
    return Described(scores, *_expand(cells, rows, scores, *layout))


@compiled
def _expand(
    cells: Floats,
    rows: Ints,
    scores: Singles,
    score_weight: float,
    flagged: Ints,
    text_columns: Ints,
    categories: Floats,
    whitening: Singles,
    pairs: Ints,
    contrasts: Singles,
    ramp_starts: Singles,
    ramp_slope: float,
    ramp_weight: float,
    landmarks: Singles,
    gamma: float,
) -> tuple[Singles, Singles]:
    one, zero = np.float32(1), np.float32(0)
    columns, size, count = scores.shape[1], len(whitening), landmarks.shape[1]
    at_flags = 1 + columns
    at_categories = at_flags + len(flagged)
    at_dense = at_categories + len(categories)
    dense_size = size + len(pairs)
    at_ramps = at_dense + (dense_size if count else 0)
    at_kernel = at_ramps + columns * len(ramp_starts)
    compact = np.empty((len(rows), size), np.float32)
    wide = np.zeros((len(rows), at_kernel + count), np.float32)
    u, dense, distances = np.empty(columns, np.float32), np.empty(dense_size, np.float32), np.empty(count, np.float32)
    compact_weight, contrast_weight = np.float32(1 / np.sqrt(size)), np.float32(1 / np.sqrt(len(pairs)))
    lengths = np.zeros(count, np.float32)
    for j in range(len(landmarks)):
        for k in range(count):
            lengths[k] += landmarks[j, k] ** 2

    for i, row in enumerate(rows):
        out = wide[i]
        out[0] = one
        for j in range(columns):
            u[j] = squash(scores[i, j]) if scores[i, j] == scores[i, j] else zero
        part = out[1:]
        for j in range(columns):
            part[j] = u[j] * np.float32(score_weight)
        for j in range(len(flagged)):
            out[at_flags + j] = FLAG_WEIGHT * np.isnan(scores[i, flagged[j]])
        for j in range(size):
            total = zero
            for k in range(columns):
                total += whitening[j, k] * u[k]
            dense[j] = total
        for j in range(len(pairs)):
            gap = scores[i, pairs[j, 0]] - contrasts[j, 0] * scores[i, pairs[j, 1]] - contrasts[j, 1]
            dense[size + j] = min(max(gap * contrasts[j, 2], -25), 25) if gap == gap else zero
        for j in range(dense_size):
            dense[j] = squash(dense[j])
        for j in range(size):
            compact[i, j] = dense[j]

        length = zero
        for k in range(count):
            distances[k] = lengths[k]
        for column in text_columns:
            j = find_category(categories, column, cells[row, column])
            if j >= 0:
                out[at_categories + j] = FLAG_WEIGHT
                length += np.float32(CATEGORY_DISTANCE**2)
                for k in range(count):
                    distances[k] -= np.float32(2 * CATEGORY_DISTANCE) * landmarks[dense_size + j, k]
        if not count:
            continue

        for j in range(dense_size):
            out[at_dense + j] = dense[j] * (compact_weight if j < size else contrast_weight)
            length += dense[j] * dense[j]
            twice = dense[j] + dense[j]
            for k in range(count):
                distances[k] -= twice * landmarks[j, k]
        for r, start in enumerate(ramp_starts):
            part = out[at_ramps + r * columns :]
            for j in range(columns):
                part[j] = min(max((u[j] - start) * np.float32(ramp_slope), -one), one) * np.float32(ramp_weight)
        part = out[at_kernel:]
        for k in range(count):
            part[k] = kernel_value(distances[k] + length, np.float32(gamma))
    return compact, wide


@compiled
def kernel_value(squared_distance: Real, gamma: Real) -> Real:
    """The rational quadratic kernel (1 + γd²/4)⁻⁴: a mixture of RBF kernels that needs no exponential."""
    root = np.float32(1) / (np.float32(1) + np.float32(0.25) * gamma * squared_distance)
    return (root * root) * (root * root)
