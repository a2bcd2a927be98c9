"""A vote of the nearest among the newest samples, for classes too finely shaped for the chain's landmarks."""

import math
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.turn import Turn

MEMORY = 2048
DOUBT = 0.1  # votes spread over all classes, beside the nearest sample's 1
# Whitening lifts directions of mere noise, which mislead a distance. This power undoes most of it.
UNWHITENING = 0.7
LEAST_DISTANCE = 0.01  # squared; added to each, so that a sample's twin does not take the whole vote
LEAST_RATIO = 1e-3  # added to nearest/own distance, whose eighth power would otherwise be too small to be fast


class Saved(TypedDict):
    scales: Singles
    points: Singles  # a ring of features by samples, so that the distances to all of them vectorize
    labels: Singles
    count: int


class Neighbours(Member):
    name = "neighbours"
    inputs = (Input("neighbours", 0.15, is_vote=True),)
    is_nonlinear = needs_history = needs_common_classes = True
    least_use = 0.004

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._start(feature_map)
        self._weights = np.empty(MEMORY, np.float32)
        self._bits = self._weights.view(np.int32)

    def state(self) -> Saved:
        return {"scales": self._scales, "points": self._points, "labels": self._labels, "count": self._count}

    def restore(self, saved: Saved) -> None:
        self._scales, self._points = saved["scales"], saved["points"]
        self._labels, self._count = saved["labels"], saved["count"]

    def run(self, turn: Turn, column: int) -> None:
        self._count = _run(
            turn.rows, turn.places, turn.labels, turn.features.compact, turn.inputs, column, turn.classes,
            self._scales, self._points, self._labels, self._count, self._weights, self._bits, self._query,
        )  # fmt: skip

    def change_classes(self, change: ClassChange) -> None:
        """A retired class's samples stay in the ring, and vote for none."""
        self._labels = change.numbers[self._labels.astype(np.int64)].astype(np.float32)

    def rebuild(self, refit: Refit) -> None:
        self._start(refit.feature_map)
        compact, labels = refit.features.compact[-MEMORY:], refit.labels[-MEMORY:]
        self._points[: len(self._scales), : len(labels)] = (compact * self._scales).T
        self._labels[: len(labels)], self._count = labels, len(labels)

    def _start(self, feature_map: FeatureMap) -> None:
        lengths = np.linalg.norm(feature_map.expansion.whitening, axis=1)
        # Rows that are empty or alike span fewer directions than there are, and leave the rest with no length.
        is_spanned = lengths > 1e-3 * lengths.max(initial=0)
        scales = np.power(lengths, np.float32(-UNWHITENING), out=np.zeros_like(lengths), where=is_spanned)
        self._scales = scales / scales.max(initial=1e-9)
        self._points = np.zeros((-(-len(scales) // 4) * 4, MEMORY), np.float32)
        self._query = np.empty(len(self._points), np.float32)
        self._labels, self._count = np.zeros(MEMORY, np.float32), 0


@compiled
def _run(
    rows: Ints,
    places: Ints,
    labels: Ints,
    compact: Singles,
    inputs: Singles,
    column: int,
    classes: int,
    scales: Singles,
    points: Singles,
    ring: Singles,
    count: int,
    weights: Singles,
    bits: NDArray[np.int32],
    query: Singles,
) -> int:
    """`bits` is a view of `weights`. Positive floats sort as their bits do, and a minimum of integers vectorizes."""
    for item in range(len(rows)):
        for k in range(len(query)):
            query[k] = compact[places[item], k] * scales[k] if k < len(scales) else np.float32(0)
        if labels[item] >= 0:
            for k in range(len(query)):
                points[k, count % MEMORY] = query[k]
            ring[count % MEMORY] = labels[item]
            count += 1
            continue

        filled = min(count, MEMORY)
        for j in range(filled):
            weights[j] = LEAST_DISTANCE
        for k in range(0, len(query), 4):
            q0, q1, q2, q3 = query[k], query[k + 1], query[k + 2], query[k + 3]
            for j in range(filled):
                d0, d1, d2, d3 = points[k, j] - q0, points[k + 1, j] - q1, points[k + 2, j] - q2, points[k + 3, j] - q3
                weights[j] += d0 * d0 + d1 * d1 + d2 * d2 + d3 * d3
        least = first = bits[0]
        for j in range(filled):
            least = bits[j] if bits[j] < least else least
        bits[0] = least
        nearest, bits[0] = weights[0], first
        for j in range(filled):
            ratio = nearest / weights[j] + np.float32(LEAST_RATIO)
            squared = ratio * ratio
            weights[j] = (squared * squared) * (squared * squared)
        last = 0.0
        for voted in range(classes):
            total = np.float32(0)
            for j in range(filled):
                total += weights[j] * np.float32(ring[j] == np.float32(voted))
            vote = math.log(total + DOUBT / classes) / 2
            if classes > 2:
                inputs[rows[item], voted, column] = vote
            elif voted:
                inputs[rows[item], 0, column] = vote - last
            last = vote
    return count
