"""The fixed map from cells to features, between two rebuilds.

A row of *wide* features is 1, the squashed scores u, flags for missing values, one-hot categories, the whitened
scores h, contrasts of columns that move together, ramps along each u, and a kernel's values at landmarks. The chain
sees their projection on a `basis`, which caps its cost. The fast learners see h alone, the *compact* features.
"""

import math
from typing import NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.features.scaling import NO_TRAITS, Scaling, squash

FLAG_WEIGHT = 0.15
CATEGORY_DISTANCE = 0.5
LARGEST_CONTRAST = 25.0


class Expansion(NamedTuple):
    """How scores and categories become the compact and the wide features."""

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
    def width(self) -> int:
        """Of the wide features."""
        (size, columns), landmarks = self.whitening.shape, self.landmarks.shape[1]
        dense = size + len(self.pairs) if landmarks else 0
        marks = len(self.flagged) + len(self.categories)
        return int(1 + columns * (1 + len(self.ramp_starts)) + marks + dense + landmarks)

    @property
    def plain_features(self) -> Ints:
        """The wide features that each tell of one column or one pair: u, flags, categories and contrasts."""
        singles = 1 + self.whitening.shape[1] + len(self.flagged) + len(self.categories)
        return np.concatenate((np.arange(1, singles), singles + len(self.whitening) + np.arange(len(self.pairs))))


class FeatureMap(NamedTuple):
    scaling: Scaling
    expansion: Expansion
    basis: Singles  # wide features by the chain's


class Features(NamedTuple):
    """Each has a row for each event."""

    scores: Singles
    compact: Singles
    wide: Singles


def blank_features(expansion: Expansion, rows: int) -> Features:
    widths = *expansion.whitening.shape[::-1], expansion.width
    return Features(*(np.empty((rows, width), np.float32) for width in widths))


def describe(
    scaling: Scaling,
    expansion: Expansion,
    cells: Floats,
    rows: Ints,
    out: Features | None = None,
    traits: Singles = NO_TRAITS,
) -> Features:
    scores, compact, wide = out = out or blank_features(expansion, len(rows))
    scaling.scores(cells, rows, scores, traits)
    _expand(cells, rows, scores, compact, wide, np.empty((4, wide.shape[1]), np.float32), *expansion)
    return out


@jitable
def category_key(column: Real, cell: Real) -> Real:
    return column * 2.0**32 + cell


@jitable
def find_category(categories: Floats, column: int, cell: float) -> int:
    """Its place among the one-hot features, or -1."""
    key, place = category_key(column, cell), 0
    for known in range(len(categories)):  # so few that counting beats a binary search
        place += categories[known] < key
    return place if place < len(categories) and categories[place] == key else -1


@jitable
def kernel_value(squared_distance: Real, gamma: Real) -> Real:
    """The rational quadratic kernel (1 + γd²/4)⁻⁴: a mixture of RBF kernels that needs no exponential."""
    root = np.float32(1) / (np.float32(1) + np.float32(0.25) * gamma * squared_distance)
    return (root * root) * (root * root)


@compiled
def _expand(
    cells: Floats,
    rows: Ints,
    scores: Singles,
    compact: Singles,
    wide: Singles,
    scratch: Singles,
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
) -> None:
    one, zero = np.float32(1), np.float32(0)
    columns, size, count = scores.shape[1], len(whitening), landmarks.shape[1]
    dense_size = size + len(pairs)
    at_flags = 1 + columns
    at_categories = at_flags + len(flagged)
    at_dense = at_categories + len(categories)
    at_ramps = at_dense + dense_size
    # Offsets without a sign need no test for a negative index, which would keep the loops from vectorizing.
    at_kernel = np.uint64(wide.shape[1] - count)
    u, dense, distances, lengths = scratch[0], scratch[1], scratch[2], scratch[3]
    compact_weight, contrast_weight = np.float32(1 / math.sqrt(size)), np.float32(1 / math.sqrt(len(pairs)))
    for k in range(count):
        lengths[k] = zero
    for j in range(len(landmarks)):
        for k in range(count):
            lengths[k] += landmarks[j, k] * landmarks[j, k]

    for i in range(len(rows)):
        wide[i, 0] = one
        for j in range(columns):
            u[j] = squash(scores[i, j]) if scores[i, j] == scores[i, j] else zero
            wide[i, np.uint64(1 + j)] = u[j] * np.float32(score_weight)
        for j in range(len(flagged)):
            wide[i, at_flags + j] = FLAG_WEIGHT * math.isnan(scores[i, flagged[j]])
        for j in range(size):
            total = zero
            for k in range(columns):
                total += whitening[j, k] * u[k]
            dense[j] = total
        for j in range(len(pairs)):
            gap = scores[i, pairs[j, 0]] - contrasts[j, 0] * scores[i, pairs[j, 1]] - contrasts[j, 1]
            dense[size + j] = (
                min(max(gap * contrasts[j, 2], -LARGEST_CONTRAST), LARGEST_CONTRAST) if gap == gap else 0.0
            )
        for j in range(dense_size):
            dense[j] = squash(dense[j])
        for j in range(size):
            compact[i, j] = dense[j]

        length = zero
        for k in range(count):
            distances[k] = lengths[k]
        for j in range(len(categories)):
            wide[i, np.uint64(at_categories + j)] = zero
        for text in range(len(text_columns)):
            j = find_category(categories, text_columns[text], cells[rows[i], text_columns[text]])
            if j >= 0:
                wide[i, at_categories + j] = FLAG_WEIGHT
                length += np.float32(CATEGORY_DISTANCE * CATEGORY_DISTANCE)
                for k in range(count):
                    distances[k] -= np.float32(2 * CATEGORY_DISTANCE) * landmarks[dense_size + j, k]
        if not count:
            continue

        for j in range(dense_size):
            wide[i, at_dense + j] = dense[j] * (compact_weight if j < size else contrast_weight)
            length += dense[j] * dense[j]
            twice = dense[j] + dense[j]
            for k in range(count):
                distances[k] -= twice * landmarks[j, k]
        for ramp in range(len(ramp_starts)):
            at, start = np.uint64(at_ramps + ramp * columns), ramp_starts[ramp]
            for j in range(columns):
                rise = (u[j] - start) * np.float32(ramp_slope)
                wide[i, at + np.uint64(j)] = (one if rise > one else -one if rise < -one else rise) * np.float32(
                    ramp_weight
                )
        for k in range(count):
            wide[i, at_kernel + np.uint64(k)] = kernel_value(distances[k] + length, np.float32(gamma))
