"""Fits the feature map to recent samples."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.features.feature_map import (
    CATEGORY_DISTANCE,
    Expansion,
    FeatureMap,
    category_key,
    describe,
    kernel_value,
)
from driftchain.models.features.scaling import PRESENCE, Scaling, fit_scaling, squash
from driftchain.models.features.subspace import leading_subspace
from driftchain.models.solvers.landmarks import nystrom_basis

COMPACT_SIZE = 32
NARROW = 40  # columns, up to which each gets ramps and a whitened direction of its own
EIGENVALUE_FLOOR = 0.01
CATEGORIES = 64
PAIRS = 12
PAIR_CORRELATION = 0.8
RAMPS = 3
RAMP_SLOPE = 2.0
RAMP_WEIGHT = 0.5
LANDMARKS = 48
WIDE_GAIN = 2.0
# Projecting has a cost for each row, which only pays where it drops a good part of the features.
WORTH_PROJECTING = 1.25
# The chain's features: for two classes, for more, and at most for two classes and many columns.
CHAIN_SIZE, CHAIN_SIZE_OF_MANY, LARGEST_CHAIN = 128, 64, 256


def varying_columns(cells: Floats | Singles) -> Mask:
    """Those with two values, or with one and gaps."""
    highest = np.fmax.reduce(cells, initial=-np.inf)
    varies: Mask = (highest > -np.inf) & (highest != cells.min(axis=0, initial=np.inf))
    return varies


def fit_feature_map(cells: Floats, is_text: Mask, kernel: bool, outputs: int) -> FeatureMap:
    """Without `kernel` the features are linear in the scores and categories."""
    varies, rows = varying_columns(cells), np.arange(len(cells))
    scaling = fit_scaling(cells, np.flatnonzero(varies & ~is_text))
    missing = np.isnan(cells)[:, scaling.columns]
    columns, share_missing = len(scaling.columns), missing.sum(axis=0) / max(len(cells), 1)
    flagged = np.flatnonzero((share_missing > 0.02) & (share_missing < 0.98))[:NARROW]
    # A missing value scores 0. Where most are missing, as with a text's words, being there must score something.
    sparse = (share_missing > 0.5) & (np.count_nonzero(share_missing > 0.5) > NARROW)
    scaling.centres[sparse] -= PRESENCE / scaling.gains[sparse]
    scores = scaling.scores(cells, rows)
    text_columns = np.flatnonzero(varies & is_text)
    narrow, root = columns <= NARROW, max(columns, 1) ** 0.5
    known_scores = np.where(missing, np.float32(0), scores)
    expansion = Expansion(
        (1.0 if narrow else WIDE_GAIN) / root,
        flagged,
        text_columns,
        _common_categories(cells, text_columns),
        _whitening(squash(known_scores)),
        np.zeros((0, 2), np.int64),
        np.zeros((0, 3), np.float32),
        np.zeros(0, np.float32),
        RAMP_SLOPE,
        RAMP_WEIGHT / root,
        np.zeros((0, 0), np.float32),
        0.0,
    )
    nystrom = np.zeros((0, 0))
    if kernel and len(cells) >= 16 and varies.any():
        pairs, contrasts = _contrasts(scores, known_scores)
        starts = np.linspace(-1.1, 1.1, RAMPS if narrow else 0, dtype=np.float32)
        expansion, nystrom = _with_landmarks(scaling, expansion._replace(pairs=pairs, contrasts=contrasts), cells)
        expansion = expansion._replace(ramp_starts=starts)

    kernel_part, size = slice(expansion.width - len(nystrom), None), _chain_size(columns, outputs)
    if expansion.width <= WORTH_PROJECTING * size:
        basis = np.eye(expansion.width)
    else:
        wide = describe(scaling, expansion, cells, rows).wide
        wide[:, kernel_part] = wide[:, kernel_part] @ nystrom.astype(np.float32)
        basis = leading_subspace(wide, size)
    basis[kernel_part] = nystrom @ basis[kernel_part]
    return FeatureMap(scaling, expansion, np.ascontiguousarray(basis, np.float32))


def _chain_size(columns: int, outputs: int) -> int:
    """A link costs this cubed for each output."""
    if outputs > 1:
        return CHAIN_SIZE_OF_MANY
    return CHAIN_SIZE if columns <= NARROW else min(CHAIN_SIZE + columns // 4, LARGEST_CHAIN)


def _common_categories(cells: Floats, columns: Ints) -> Floats:
    keys = category_key(columns, np.ascontiguousarray(cells[:, columns]))
    found, counts = np.unique(keys[~np.isnan(keys)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: min(CATEGORIES, np.count_nonzero(counts > 1))]
    return np.sort(found[commonest])


def _whitening(squashed: Singles) -> Singles:
    count, columns = squashed.shape
    subspace = leading_subspace(squashed, NARROW)
    projected = squashed @ subspace.astype(np.float32)
    variances, directions = np.linalg.eigh((projected.T @ projected).astype(np.float64) / max(count, 1))
    typical = max(1.0, variances.sum() / NARROW) if columns > NARROW else 1.0
    floor = (EIGENVALUE_FLOOR + 1 / max(count, 1)) * typical
    whitening = (subspace @ directions / np.sqrt(variances.clip(0) + floor)).T[::-1]
    return np.ascontiguousarray(whitening[:COMPACT_SIZE], np.float32)


def _contrasts(scores: Singles, known_scores: Singles) -> tuple[Ints, Singles]:
    """Where two columns move together, such as a count and last week's, the signal is often in their difference."""
    scores, known_scores = scores[:, : 4 * NARROW], known_scores[:, : 4 * NARROW]
    squares = (known_scores**2).T @ (~np.isnan(scores)).astype(np.float32)
    correlations = np.triu(known_scores.T @ known_scores / np.sqrt(squares * squares.T + 1e-3), 1).ravel()
    strong = np.flatnonzero(np.abs(correlations) > PAIR_CORRELATION)
    strong = strong[np.argsort(-np.abs(correlations[strong]), kind="stable")[:PAIRS]]
    pairs = np.column_stack(np.divmod(strong, max(scores.shape[1], 1)))
    contrasts = np.empty((len(pairs), 3), np.float32)
    for index, (first, second) in enumerate(pairs.tolist()):
        slope = np.sign(correlations[strong[index]]) * np.sqrt(squares[first, second] / squares[second, first])
        gaps = scores[:, first] - slope * scores[:, second]
        gaps = np.sort(gaps[~np.isnan(gaps)])
        centre = gaps[len(gaps) // 2]
        contrasts[index] = slope, centre, 1 / (np.abs(gaps - centre).mean() + 1e-3)
    return pairs, contrasts


def _with_landmarks(scaling: Scaling, expansion: Expansion, cells: Floats) -> tuple[Expansion, Floats]:
    """Take landmarks evenly from the rows, with the kernel's width set by their spread."""
    size, pairs, categories = len(expansion.whitening), len(expansion.pairs), len(expansion.categories)
    rows = np.random.default_rng(0).choice(len(cells), min(LANDMARKS, len(cells) // 2), replace=False)
    probe = expansion._replace(landmarks=np.zeros((size + pairs + categories, 1), np.float32))
    _, compact, wide = describe(scaling, probe, cells, rows)
    end = wide.shape[1] - 1
    one_hot = wide[:, end - pairs - size - categories : end - pairs - size] > 0
    points = np.column_stack((compact, wide[:, end - pairs : end] * pairs**0.5, one_hot * CATEGORY_DISTANCE))
    gamma = 1 / (2 * points.var(axis=0).sum() + 1e-3)
    lengths = np.einsum("ij,ij->i", points, points)
    distances = lengths + lengths[:, None] - 2 * points @ points.T
    nystrom = nystrom_basis(kernel_value(distances, gamma), 1e-4)
    return expansion._replace(landmarks=np.ascontiguousarray(points.T, np.float32), gamma=float(gamma)), nystrom
