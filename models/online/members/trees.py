"""A few boosted trees, for sharp thresholds and their interactions, which smooth features follow badly.

A rebuild grows them. Until the next, only their leaves learn.
"""

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members.tile_weights import Places, run_places, table_after
from driftchain.models.online.turn import TREES, Turn, sign_for

MOST_ROWS = 8192
SPLIT_ROWS = 2048  # a tree chooses its splits on a share of the rows no larger than this
COUNT = 24
DEPTH = 5
LEAVES = 1 << DEPTH
RATE = 0.35
LEAST_ROWS = 64
BINS = 64
COLUMNS_PER_TREE = 16
RIDGE = 2.0
LEAST_GAIN = 2.0
NOISE = 1e-4

Bins = NDArray[np.uint8]


class Trees:
    def __init__(self, columns: Ints, thresholds: Singles, table: Singles) -> None:
        """Trees by nodes, where node k has the children 2k and 2k + 1 and the root is 1."""
        self.columns, self.thresholds, self.table = columns, thresholds, table

    @classmethod
    def fresh(cls, outputs: int) -> "Trees":
        return cls(
            np.zeros((0, LEAVES), np.int64), np.zeros((0, LEAVES), np.float32), np.zeros((0, outputs, 2), np.float32)
        )

    @classmethod
    def grow(cls, wide: Singles, usable: Ints, labels: Ints, outputs: int) -> "Trees":
        """`usable` lists the wide features to split on."""
        if len(labels) < LEAST_ROWS or not len(usable):
            return cls.fresh(outputs)
        wide, labels = wide[-MOST_ROWS:], labels[-MOST_ROWS:]
        random = np.random.default_rng(0)
        tried = random.permuted(np.tile(np.arange(len(usable)), (COUNT, 1)), axis=1)[:, :COLUMNS_PER_TREE].copy()
        # One tree serves all classes: it splits on a random mix of their gradients.
        mixes = random.choice(np.array([-1, 1], np.float32), (COUNT, outputs))
        bins, lows, widths = _bin_columns(wide, usable)
        columns, cuts, table = _boost(bins, labels, tried, mixes)
        return cls(usable[columns], (lows[columns] + (cuts + 1) * widths[columns]).astype(np.float32), table)

    def change_classes(self, change: ClassChange, log_odds: float) -> None:
        self.table = table_after(change, self.table, log_odds, len(self.columns))

    def run(self, turn: Turn, wide: Singles) -> None:
        places, priors = _leaves(wide, self.columns, self.thresholds), np.full(len(self.columns), 1 / COUNT, np.float32)
        run_places(turn.rows, turn.labels, places, priors, NOISE, self.table, turn.inputs[:, :, TREES])


@compiled
def _leaves(wide: Singles, columns: Ints, thresholds: Singles) -> Places:
    places = np.ones((len(wide), len(columns)), np.uint32)
    for item in range(len(wide)):
        for _ in range(DEPTH):  # level by level, so that the trees' loads overlap
            for tree in range(len(columns)):
                node = places[item, tree]
                places[item, tree] = 2 * node + (wide[item, np.uint64(columns[tree, node])] >= thresholds[tree, node])
        for tree in range(len(columns)):
            places[item, tree] += (tree - 1) * LEAVES
    return places


@compiled
def _bin_columns(wide: Singles, usable: Ints) -> tuple[Bins, Floats, Floats]:
    lows, highs = np.full(len(usable), np.inf), np.full(len(usable), -np.inf)
    for i in range(len(wide)):
        for j, column in enumerate(usable):
            lows[j], highs[j] = min(lows[j], wide[i, column]), max(highs[j], wide[i, column])
    widths, bins = (highs - lows + 1e-6) / (BINS - 0.01), np.empty((len(wide), len(usable)), np.uint8)
    for i in range(len(wide)):
        for j, column in enumerate(usable):
            bins[i, j] = (wide[i, column] - lows[j]) / widths[j]
    return bins, lows, widths


@compiled
def _boost(bins: Bins, labels: Ints, tried: Ints, mixes: Singles) -> tuple[Ints, Ints, Singles]:
    """Newton boosting of each output's logistic loss."""
    rows, outputs, one = len(labels), mixes.shape[1], np.float32(1)
    columns, cuts = np.zeros((COUNT, LEAVES), np.int64), np.full((COUNT, LEAVES), 1000 * BINS)
    table = np.zeros((COUNT * LEAVES, outputs, 2), np.float32)
    targets, odds = np.empty((rows, outputs), np.float32), np.empty((rows, outputs), np.float32)
    for c in range(outputs):
        positives = 1.0
        for i in range(rows):
            targets[i, c] = sign_for(labels[i], c, outputs) > 0
            positives += targets[i, c]
        odds[:, c] = positives / (rows + 2 - positives)
        table[:, c, 0] = np.log(odds[0, c]) / COUNT

    stride, nodes = -(-rows // SPLIT_ROWS), np.empty(rows, np.uint32)
    for tree in range(COUNT):
        sample = np.arange(tree % stride, rows, stride)
        terms = np.zeros((len(sample), 2), np.float32)
        for k, row in enumerate(sample):
            for c in range(outputs):
                probability = odds[row, c] / (one + odds[row, c])
                terms[k, 0] += mixes[tree, c] * (targets[row, c] - probability)
                terms[k, 1] += probability * (one - probability)
        _choose_splits(bins, sample, terms, tried[tree], columns[tree], cuts[tree])

        nodes[:] = 1
        for _ in range(DEPTH):
            for i in range(rows):
                nodes[i] = 2 * nodes[i] + (bins[i, np.uint64(columns[tree, nodes[i]])] > cuts[tree, nodes[i]])
        errors, bends = np.zeros((2 * LEAVES, outputs), np.float32), np.zeros((2 * LEAVES, outputs), np.float32)
        for i in range(rows):
            for c in range(outputs):
                probability = odds[i, c] / (one + odds[i, c])
                errors[nodes[i], c] += targets[i, c] - probability
                bends[nodes[i], c] += probability * (one - probability)
        for leaf in range(LEAVES):
            for c in range(outputs):
                change = min(max(RATE * errors[LEAVES + leaf, c] / (bends[LEAVES + leaf, c] + RIDGE), -2), 2)
                table[tree * LEAVES + leaf, c, 0] += change
                errors[LEAVES + leaf, c] = np.exp(change)
        for i in range(rows):
            for c in range(outputs):
                odds[i, c] *= errors[nodes[i], c]
    return columns, cuts, table


@compiled
def _choose_splits(bins: Bins, sample: Ints, terms: Singles, tried: Ints, columns: Ints, cuts: Ints) -> None:
    """Grow one tree level by level, from histograms of the rows' (gradient, curvature)."""
    nodes, chosen = np.ones(len(sample), np.uint32), np.empty((len(sample), len(tried)), np.uint8)
    for k, i in enumerate(sample):
        for j, column in enumerate(tried):
            chosen[k, j] = bins[i, column]
    # Bins by columns, so that the search for a cut runs across the columns in SIMD.
    histograms = np.zeros((LEAVES, BINS, 2, COLUMNS_PER_TREE), np.float32)
    gains, ridge = np.empty((BINS, COLUMNS_PER_TREE), np.float32), np.float32(RIDGE)
    for level in range(DEPTH):
        for k in range(len(sample)):
            node, gradient, curvature = nodes[k], terms[k, 0], terms[k, 1]
            for j in range(len(tried)):
                histograms[node, chosen[k, j], 0, j] += gradient
                histograms[node, chosen[k, j], 1, j] += curvature
        for node in range(1 << level, 2 << level):
            left = histograms[node]
            for cut in range(1, BINS):
                for j in range(COLUMNS_PER_TREE):
                    left[cut, 0, j] += left[cut - 1, 0, j]
                    left[cut, 1, j] += left[cut - 1, 1, j]
            gradient, curvature = left[BINS - 1, 0, 0], left[BINS - 1, 1, 0]
            for cut in range(BINS):
                for j in range(COLUMNS_PER_TREE):
                    on_left, on_right = left[cut, 0, j], gradient - left[cut, 0, j]
                    gains[cut, j] = on_left * on_left / (left[cut, 1, j] + ridge)
                    gains[cut, j] += on_right * on_right / (curvature - left[cut, 1, j] + ridge)
            best = gradient * gradient / (curvature + ridge) + LEAST_GAIN
            for cut in range(BINS - 1):
                for j in range(len(tried)):
                    if gains[cut, j] > best:
                        best, columns[node], cuts[node] = gains[cut, j], tried[j], cut
        for k, i in enumerate(sample):
            nodes[k] = 2 * nodes[k] + (bins[i, columns[nodes[k]]] > cuts[nodes[k]])
