"""A vote of the nearest among the newest samples, for classes too finely shaped for the chain's landmarks."""

import numpy as np

from driftchain.models.arrays import Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.turn import NEIGHBOURS, Turn

MEMORY = 2048
DOUBT = 0.1  # votes spread over all classes, beside the nearest sample's 1
# Whitening lifts directions of mere noise, which mislead a distance. This power undoes most of it.
UNWHITENING = 0.7


class Neighbours:
    def __init__(self, scales: Singles, points: Singles, labels: Singles, count: int) -> None:
        """A ring. `points` is features by samples, so that the distances to all of them vectorize."""
        self.scales, self.points, self.labels, self.count = scales, points, labels, count

    @classmethod
    def of(cls, compact: Singles, labels: Ints, whitening: Singles) -> "Neighbours":
        compact, labels = compact[-MEMORY:], labels[-MEMORY:]
        lengths = np.linalg.norm(whitening, axis=1)
        # Rows that are empty or alike span fewer directions than there are, and leave the rest with no length.
        is_spanned = lengths > 1e-3 * lengths.max(initial=0)
        scales = np.power(lengths, np.float32(-UNWHITENING), out=np.zeros_like(lengths), where=is_spanned)
        scales /= scales.max(initial=1e-9)
        points, ring = np.zeros((-(-len(scales) // 4) * 4, MEMORY), np.float32), np.zeros(MEMORY, np.float32)
        points[: len(scales), : len(labels)], ring[: len(labels)] = (compact * scales).T, labels
        return cls(scales, points, ring, len(labels))

    def change_classes(self, change: ClassChange) -> None:
        """A retired class's samples stay in the ring, and vote for none."""
        self.labels = change.numbers[self.labels.astype(np.int64)].astype(np.float32)

    def run(self, turn: Turn, compact: Singles, classes: int) -> None:
        ring = self.points, self.labels, self.count
        self.count = _run(turn.rows, turn.labels, compact * self.scales, turn.inputs, classes, *ring)


@compiled
def _run(
    rows: Ints,
    labels: Ints,
    queries: Singles,
    inputs: Singles,
    classes: int,
    points: Singles,
    ring: Singles,
    count: int,
) -> int:
    query, weights, votes = np.zeros(len(points), np.float32), np.empty(MEMORY, np.float32), np.empty(classes)
    # Positive floats sort as their bits do, and a minimum of integers vectorizes.
    bits, nearest = weights.view(np.int32), np.empty(1, np.int32)
    for item, label in enumerate(labels):
        for k in range(queries.shape[1]):
            query[k] = queries[item, k]
        if label >= 0:
            for k in range(len(query)):
                points[k, count % MEMORY] = query[k]
            ring[count % MEMORY], count = label, count + 1
            continue

        filled = min(count, MEMORY)
        for j in range(filled):
            weights[j] = 0.01
        for k in range(0, len(query), 4):
            a, b, c, d = query[k], query[k + 1], query[k + 2], query[k + 3]
            first, second, third, fourth = points[k], points[k + 1], points[k + 2], points[k + 3]
            for j in range(filled):
                weights[j] += (first[j] - a) ** 2 + (second[j] - b) ** 2 + (third[j] - c) ** 2 + (fourth[j] - d) ** 2
        least = np.int32(2**31 - 1)
        for j in range(filled):
            least = np.int32(min(least, bits[j]))
        nearest[0] = least
        distance = nearest.view(np.float32)[0]
        for j in range(filled):
            weights[j] = (((distance / weights[j] + np.float32(1e-3)) ** 2) ** 2) ** 2
        for voted in range(classes):
            total = np.float32(0)
            for j in range(filled):
                total += weights[j] * np.float32(ring[j] == np.float32(voted))
            votes[voted] = np.log(total + DOUBT / classes) / 2
        if classes == 2:
            inputs[rows[item], 0, NEIGHBOURS] = votes[1] - votes[0]
        elif classes > 2:
            for voted in range(classes):
                inputs[rows[item], voted, NEIGHBOURS] = votes[voted]
    return count
