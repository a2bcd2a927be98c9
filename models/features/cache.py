"""Keeps the features of the newest events, so that an event's label and its step find them ready.

They depend on the event's cells and the feature map alone. So a miss changes no answer, and nothing here is saved.
"""

import numpy as np

from driftchain.models.arrays import Ints, grown, room_for
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import Expansion, Features, blank_features

LEAST_ROWS = 2048


class FeatureCache:
    """A ring. An event's *stamp* counts the events that were put in before it; 0 is an event that never was."""

    def __init__(self, expansion: Expansion) -> None:
        self._next = 1
        self._learned = np.zeros(0, np.int64)  # the stamps of the open step's labelled events
        self._labels = 0
        self.start_over(expansion)

    def start_over(self, expansion: Expansion, rows: int = LEAST_ROWS) -> None:
        self._expansion, self._rows, self._oldest = expansion, rows, self._next
        self.features, self._missing = blank_features(expansion, rows), np.empty(rows, np.int64)

    def find(self, rows: Ints, labels: Ints, stamps: Ints) -> tuple[Ints, int, Ints, Features | None]:
        """Each item's place in `features`, and the count of labels. Then the missing rows, and where to write theirs.

        `stamps` is by row, and is kept up to date here.
        """
        count = len(rows)
        if 2 * count > self._rows:
            self.start_over(self._expansion, room_for(2 * count))
        if self._labels + count > len(self._learned):
            self._learned = grown(self._learned, 2 * (self._labels + count))
        if (start := self._next % self._rows) + count > self._rows:  # new rows never wrap round
            self._next, start = self._next + self._rows - start, 0
        places, missing = np.empty(count, np.int64), self._missing
        oldest = max(self._oldest, self._next + count - self._rows)
        new, total = _find(
            rows, labels, stamps, oldest, self._next, self._rows, places, missing, self._learned, self._labels
        )
        learned, self._labels = total - self._labels, total
        if not new:
            return places, learned, missing, None
        self._next += new
        scores, compact, wide = self.features
        end = start + new
        return places, learned, missing[:new], Features(scores[start:end], compact[start:end], wide[start:end])

    def close_step(self, labels: int) -> Ints:
        """The stamps of the step's samples. Those from before a restore have none."""
        stamps = np.zeros(labels, np.int64)
        stamps[labels - self._labels :], self._labels = self._learned[: self._labels], 0
        return stamps


@compiled
def _find(
    rows: Ints,
    labels: Ints,
    stamps: Ints,
    oldest: int,
    first_new: int,
    size: int,
    places: Ints,
    missing: Ints,
    learned: Ints,
    learned_count: int,
) -> tuple[int, int]:
    new = 0
    for item in range(len(rows)):
        row = rows[item]
        if stamps[row] < oldest:
            stamps[row], missing[new] = first_new + new, row
            new += 1
        places[item] = stamps[row] % size
        if labels[item] >= 0:
            learned[learned_count] = stamps[row]
            learned_count += 1
    return new, learned_count
