"""Newton boosting of each output's logistic loss, with full binary trees grown from histograms.

Node k has the children 2k and 2k + 1, and the root is 1. One tree serves all outputs: it splits on a random mix of
their gradients, and its leaves hold a value for each.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Mask, Singles
from driftchain.models.compiled import compiled

COUNT = 24
DEPTH = 5
LEAVES = 1 << DEPTH
RATE = 0.35
LARGEST_VALUE = 2.0
SPLIT_ROWS = 2048  # a tree chooses its splits on a share of the rows no larger than this
BINS = 64
COLUMNS_PER_TREE = 16
RIDGE = 2.0
LEAST_GAIN = 2.0
_NO_CUT = 1000 * BINS  # beyond every value, so that all rows go left
_GRADIENT, _CURVATURE = range(2)

Bins = NDArray[np.uint8]


class Boosted(NamedTuple):
    columns: Ints  # trees by nodes
    thresholds: Singles  # a value at or above it goes right
    values: Singles  # trees by leaves by outputs, in log odds


def boost(rows: Singles, usable: Ints, is_positive: Mask) -> Boosted:
    """`usable` lists the columns to split on, and `is_positive` is rows by outputs."""
    (count, outputs), random = is_positive.shape, np.random.default_rng(0)
    tried = random.permuted(np.tile(np.arange(len(usable)), (COUNT, 1)), axis=1)[:, :COLUMNS_PER_TREE]
    mixes = random.choice(np.array([-1, 1], np.float32), (COUNT, outputs))
    used, tried = np.unique(tried, return_inverse=True)
    cells = np.ascontiguousarray(rows.take(usable[used], axis=1).T)
    lows = cells.min(axis=1)
    widths = (cells.max(axis=1) - lows + 1e-6) / (BINS - 0.01)
    bins = ((cells - lows[:, None]) / widths[:, None]).astype(np.uint8)

    targets = np.ascontiguousarray(is_positive.T, np.float32)
    positives = 1 + targets.sum(axis=1)
    start = positives / (count + 2 - positives)
    odds, values = np.repeat(start[:, None], count, 1), np.zeros((COUNT, LEAVES, outputs), np.float32)
    columns, cuts = np.zeros((COUNT, LEAVES), np.int64), np.full((COUNT, LEAVES), _NO_CUT)
    # Bins by columns, so that the search for a cut runs across the columns in SIMD.
    histograms = np.empty((LEAVES, BINS, 2, COLUMNS_PER_TREE), np.float32)
    stride, nodes = -(-count // SPLIT_ROWS), np.empty(count, np.uint8)
    for tree in range(COUNT):
        probabilities = odds / (1 + odds)
        errors, bends = targets - probabilities, probabilities * (1 - probabilities)
        sample = slice(tree % stride, None, stride)
        gradients, curvatures = mixes[tree] @ errors[:, sample], bends[:, sample].sum(axis=0)
        chosen = bins[tried[tree], sample]
        _choose_splits(np.ascontiguousarray(chosen), gradients, curvatures, histograms, columns[tree], cuts[tree])
        columns[tree] = tried[tree][columns[tree]]
        _fit_leaves(bins, columns[tree], cuts[tree], errors, bends, nodes, values[tree], odds)
    thresholds = (lows[columns] + (cuts + 1) * widths[columns]).astype(np.float32)
    return Boosted(usable[used][columns], thresholds, values + np.log(start) / COUNT)


@compiled
def _choose_splits(
    bins: Bins, gradients: Singles, curvatures: Singles, histograms: Singles, columns: Ints, cuts: Ints
) -> None:
    """Grow one tree. `bins` is columns by rows. A node's histogram holds running sums over its bins."""
    count, size = bins.shape[1], BINS * 2 * COLUMNS_PER_TREE
    flat, ridge = histograms.reshape(LEAVES, size), np.float32(RIDGE)
    # Each node's rows stand together in `order`.
    order, spare = np.empty(count, np.int64), np.empty(count, np.int64)
    starts, ends = np.empty(2 * LEAVES, np.int64), np.empty(2 * LEAVES, np.int64)
    gains, best_cuts = np.empty(COLUMNS_PER_TREE, np.float32), np.empty(COLUMNS_PER_TREE, np.float32)
    for i in range(count):
        order[i] = i
    for node in range(2 * LEAVES):
        starts[node] = ends[node] = 0
    ends[1] = count
    for node in range(1, LEAVES):
        if starts[node] == ends[node]:
            continue
        # Only the smaller of two children is counted. The other has the rest of their parent's.
        if node == 1 or node % 2 == 0:
            counted = node + (node > 1 and ends[node + 1] - starts[node + 1] < ends[node] - starts[node])
            for k in range(size):
                flat[counted, k] = 0
            for at in range(starts[counted], ends[counted]):
                row = np.uint64(order[at])
                for j in range(len(bins)):
                    histograms[counted, bins[j, row], _GRADIENT, j] += gradients[row]
                    histograms[counted, bins[j, row], _CURVATURE, j] += curvatures[row]
            for k in range(size - 2 * COLUMNS_PER_TREE):
                flat[counted, k + 2 * COLUMNS_PER_TREE] += flat[counted, k]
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
    bins: Bins, columns: Ints, cuts: Ints, errors: Singles, bends: Singles, nodes: Bins, values: Singles, odds: Singles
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
                max(RATE * sums[leaf] / weights[leaf], -LARGEST_VALUE), LARGEST_VALUE
            )
            sums[leaf] = math.exp(value)
        for i in range(len(nodes)):
            odds[c, i] *= sums[nodes[i]]
