"""Newton boosting of each output's logistic loss, with full binary trees grown from histograms.

Node k has the children 2k and 2k + 1, and the root is 1. One tree serves all outputs: it splits on a random mix of
their gradients, and its leaves hold a value for each.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.compiled import compiled

DEPTH = 5
LEAVES = 1 << DEPTH
LARGEST_VALUE = 2.0
# A tree chooses its splits on a share of the rows no larger than this. Weighted rows say less each.
SPLIT_ROWS, WEIGHTED_SPLIT_ROWS = 2048, 4096
BINS = 64
COLUMNS_PER_TREE, PROVEN_COLUMNS = 16, 6
RIDGE = 2.0
LEAST_GAIN = 2.0
_NO_CUT = 1000 * BINS  # beyond every value, so that all rows go left
_GRADIENT, _CURVATURE = range(2)
_LOW_HALF = 0xFFFFFFFF

Bins = NDArray[np.uint8]


class Boosted(NamedTuple):
    columns: Ints  # trees by nodes
    cuts: Ints  # a bin above it goes right
    values: Singles  # trees by leaves by outputs, in log odds
    curvatures: Singles  # the same: what each value's Newton step was divided by


def boost(
    bins: Bins,
    is_positive: Mask,
    trees: int,
    rate: float,
    weights: Singles | None = None,
    gains: Floats | None = None,
    seed: int = 0,
) -> Boosted:
    """`bins` is columns by rows, and `is_positive` rows by outputs.

    Each tree tries a few columns at random. Given each one's `gains` so far, it favours the proven and adds its own.
    """
    (count, outputs), random = is_positive.shape, np.random.default_rng(seed)
    shuffled = random.permuted(np.tile(np.arange(len(bins)), (trees, 1)), axis=1)[:, :COLUMNS_PER_TREE]
    mixes = random.choice(np.array([-1, 1], np.float32), (trees, outputs))
    targets = np.ascontiguousarray(is_positive.T, np.float32)
    positives = 1 + (targets.sum(axis=1) if weights is None else targets @ weights)
    start = positives / ((count if weights is None else weights.sum()) + 2 - positives)
    if weights is not None:  # or a rare class would have no say beside two common ones
        spreads = np.sqrt(start / (1 + start) ** 2)
        mixes *= (spreads.min() / spreads).astype(np.float32)
    odds, (values, divisors) = np.repeat(start[:, None], count, 1), np.zeros((2, trees, LEAVES, outputs), np.float32)
    columns, cuts = np.zeros((trees, LEAVES), np.int64), np.full((trees, LEAVES), _NO_CUT)
    # Bins by columns, so that the search for a cut runs across the columns in SIMD.
    histograms = np.empty((LEAVES, BINS, 2, COLUMNS_PER_TREE), np.float32)
    stride, nodes = -(-count // (SPLIT_ROWS if weights is None else WEIGHTED_SPLIT_ROWS)), np.empty(count, np.uint8)
    errors, bends = np.empty((2, outputs, count), np.float32)
    row_weights = np.ones(count, np.float32) if weights is None else weights
    # The rows that each tree chooses its splits on.
    samples = [np.ascontiguousarray(bins[:, first::stride]) for first in range(stride)]
    for tree in range(trees):
        _find_errors(odds, targets, row_weights, errors, bends)
        sample = slice(tree % stride, None, stride)
        tried = shuffled[tree] if gains is None else _with_proven(shuffled[tree], gains, random)
        gradients, curvatures, won = (
            mixes[tree] @ errors[:, sample],
            mixes[tree] ** 2 @ bends[:, sample],
            np.zeros(len(tried)),
        )
        chosen = samples[tree % stride].take(tried, 0)
        _choose_splits(chosen, gradients, curvatures, histograms, columns[tree], cuts[tree], won)
        columns[tree] = tried[columns[tree]]
        _fit_leaves(bins, columns[tree], cuts[tree], errors, bends, rate, nodes, values[tree], divisors[tree], odds)
        if gains is not None:
            gains[tried] += won
    return Boosted(columns, cuts, values + (np.log(start) / trees).astype(np.float32), divisors)


def _with_proven(tried: Ints, gains: Floats, random: np.random.Generator) -> Ints:
    proven = (random.standard_exponential(len(gains)) / np.sqrt(gains + 1e-9)).argsort()[:PROVEN_COLUMNS]
    return np.array(list(dict.fromkeys([*proven.tolist(), *tried.tolist()]))[:COLUMNS_PER_TREE])


@compiled
def _find_errors(odds: Singles, targets: Singles, weights: Singles, errors: Singles, bends: Singles) -> None:
    for c in range(len(odds)):
        for i in range(len(weights)):
            probability = odds[c, i] / (np.float32(1) + odds[c, i])
            errors[c, i] = (targets[c, i] - probability) * weights[i]
            bends[c, i] = probability * (np.float32(1) - probability) * weights[i]


@compiled
def _choose_splits(
    bins: Bins,
    gradients: Singles,
    curvatures: Singles,
    histograms: Singles,
    columns: Ints,
    cuts: Ints,
    won: Floats,
) -> None:
    """Grow one tree. `bins` is columns by rows. A node's histogram holds running sums over its bins."""
    count, size = bins.shape[1], BINS * 2 * COLUMNS_PER_TREE
    flat, ridge = histograms.reshape(LEAVES, size), np.float32(RIDGE)
    # Each node's rows stand together in `order`.
    order, spare = np.empty(count, np.int64), np.empty(count, np.int64)
    starts, ends = np.empty(2 * LEAVES, np.int64), np.empty(2 * LEAVES, np.int64)
    gains, best_cuts = np.empty(COLUMNS_PER_TREE, np.float32), np.empty(COLUMNS_PER_TREE, np.float32)
    # A gradient and its curvature are counted as the two halves of one integer, which takes half the additions.
    pairs, sums, total = np.empty(count, np.int64), np.empty(BINS * COLUMNS_PER_TREE, np.int64), np.float32(1)
    for i in range(count):
        total += abs(gradients[i]) + curvatures[i]
    unit = total / np.float32(1 << 30)
    for i in range(count):
        order[i], pairs[i] = i, (np.int64(gradients[i] / unit) << 32) + np.int64(curvatures[i] / unit)
    for node in range(2 * LEAVES):
        starts[node] = ends[node] = 0
    ends[1] = count
    for node in range(1, LEAVES):
        if starts[node] == ends[node]:
            continue
        # Only the smaller of two children is counted. The other has the rest of their parent's.
        if node == 1 or node % 2 == 0:
            counted = node + (node > 1 and ends[node + 1] - starts[node + 1] < ends[node] - starts[node])
            for k in range(len(sums)):
                sums[k] = 0
            for at in range(starts[counted], ends[counted]):
                row = np.uint64(order[at])
                pair = pairs[row]
                for j in range(len(bins)):
                    sums[np.uint64(bins[j, row] * COLUMNS_PER_TREE + j)] += pair
            for k in range(len(sums) - COLUMNS_PER_TREE):
                sums[np.uint64(k + COLUMNS_PER_TREE)] += sums[k]
            for cut in range(BINS):
                for j in range(COLUMNS_PER_TREE):
                    pair = sums[np.uint64(cut * COLUMNS_PER_TREE + j)]
                    histograms[counted, cut, _GRADIENT, j] = np.float32(np.int32(pair >> 32)) * unit
                    histograms[counted, cut, _CURVATURE, j] = np.float32(np.int32(pair & _LOW_HALF)) * unit
            for k in range(size if node > 1 else 0):
                flat[counted ^ 1, k] = flat[node // 2, k] - flat[counted, k]

        gradient, curvature = histograms[node, BINS - 1, _GRADIENT, 0], histograms[node, BINS - 1, _CURVATURE, 0]
        for j in range(COLUMNS_PER_TREE):
            gains[j] = 0
        for cut in range(BINS - 1):
            for j in range(COLUMNS_PER_TREE):
                left, bend = histograms[node, cut, _GRADIENT, j], histograms[node, cut, _CURVATURE, j]
                gain = left * left / (bend + ridge) + (gradient - left) * (gradient - left) / (curvature - bend + ridge)
                # Rounding must not move a cut along a run of empty bins.
                is_better = gain > gains[j] * np.float32(1.0001)
                gains[j] = gain if is_better else gains[j]
                best_cuts[j] = np.float32(cut) if is_better else best_cuts[j]
        best = gradient * gradient / (curvature + ridge) + LEAST_GAIN
        for j in range(len(bins)):
            if gains[j] > best:
                best, columns[node], cuts[node] = gains[j], j, best_cuts[j]
        won[columns[node]] += best - gradient * gradient / (curvature + ridge) - LEAST_GAIN
        if cuts[node] == _NO_CUT or 2 * node >= LEAVES:
            continue

        middle, right = starts[node], 0
        for at in range(starts[node], ends[node]):
            order[middle] = spare[right] = i = order[at]
            goes_right = bins[columns[node], i] > cuts[node]
            middle, right = middle + 1 - goes_right, right + goes_right
        for k in range(right):
            order[middle + k] = spare[k]
        starts[2 * node], ends[2 * node] = starts[node], middle
        starts[2 * node + 1], ends[2 * node + 1] = middle, ends[node]


@compiled
def _fit_leaves(
    bins: Bins,
    columns: Ints,
    cuts: Ints,
    errors: Singles,
    bends: Singles,
    rate: float,
    nodes: Bins,
    values: Singles,
    curvatures: Singles,
    odds: Singles,
) -> None:
    """`errors`, `bends` and `odds` are outputs by rows."""
    for i in range(len(nodes)):
        nodes[i] = 1
    # A pass over all rows for each node vectorizes, and so beats following each row down the tree.
    for node in range(1, LEAVES):
        own, cut, child = np.uint8(node), np.uint8(min(cuts[node], BINS)), np.uint8(2 * node)
        column = bins[columns[node]]
        for i in range(len(nodes)):
            below = np.uint8(child + (column[i] > cut))
            nodes[i] = below if nodes[i] == own else nodes[i]
    sums, weights = np.empty(2 * LEAVES, np.float32), np.empty(2 * LEAVES, np.float32)
    for c in range(len(errors)):
        for leaf in range(LEAVES, 2 * LEAVES):
            sums[leaf], weights[leaf] = 0, RIDGE
        for i in range(len(nodes)):
            sums[nodes[i]] += errors[c, i]
            weights[nodes[i]] += bends[c, i]
        for leaf in range(LEAVES, 2 * LEAVES):
            value = values[leaf - LEAVES, c] = min(
                max(rate * sums[leaf] / weights[leaf], -LARGEST_VALUE), LARGEST_VALUE
            )
            sums[leaf], curvatures[leaf - LEAVES, c] = math.exp(value), weights[leaf]
        for i in range(len(nodes)):
            odds[c, i] *= sums[nodes[i]]
