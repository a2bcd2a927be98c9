"""A weighted sample of the labelled events, which reaches far back for a rare class.

It keeps every label of a rare class. Of a common one it keeps a few for each of those, and the more of them the more
they were mistaken for the rarest. A case's weight is 1 over its chance to be kept.
"""

import math
from typing import Any, Final, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles, grown, only_kept
from driftchain.models.compiled import jitable
from driftchain.models.features.scaling import FIRST_TRAIT
from driftchain.models.online.members.change_point import fall_in
from driftchain.models.online.thinning import draw

MOST_CASES = 16_384
MOST_SOURCES = 256
STREAM: Final = -1  # as a source
# Of a common class are kept: so many for each label of the rarest class, so many for each that it was expected to
# have, and so many each time that its own count grows by a factor e.
PER_RARE, PER_MISTAKE, PER_GROWTH = 3.0, 2.0, 1024.0
SMALL_CLASS = 100.0
WATCHED_CASES = 4096  # for a change
# After a change the older cases of the rare classes weigh as much as so many new ones, or at most this share.
OUTDATED_CASES, MOST_KEPT = 30.0, 0.5
LONGEST_COUNT = 1 << 20  # class counts halve here, so that they follow a change


class Saved(TypedDict):
    sources: Ints  # columns, numbered as in `Scaling`, or STREAM
    is_category: Mask
    values: Singles  # a ring of cases by sources
    labels: Ints  # -1 for a case of a class that has retired
    weights: Singles
    scores: Singles  # the forest's input for each case's own class, as it was served; 0 for none
    counts: Floats  # of all labels, by class
    seen: int
    kept: int


class Casebook:
    def __init__(self, classes: int, saved: Saved | None = None) -> None:
        self.sources = saved["sources"] if saved else np.zeros(0, np.int64)
        self.is_category = saved["is_category"] if saved else np.zeros(0, bool)
        self._values = saved["values"] if saved else np.zeros((0, 0), np.float32)
        self._labels = saved["labels"] if saved else np.zeros(0, np.int64)
        self._weights = saved["weights"] if saved else np.zeros(0, np.float32)
        self._scores = saved["scores"] if saved else np.zeros(0, np.float32)
        self.counts = saved["counts"] if saved else np.zeros(max(classes, 2))
        self.seen, self.kept = (saved["seen"], saved["kept"]) if saved else (0, 0)

    def state(self) -> Saved:
        return {
            "sources": self.sources,
            "is_category": self.is_category,
            "values": self._values[: self.kept],
            "labels": self._labels[: self.kept],
            "weights": self._weights[: self.kept],
            "scores": self._scores[: self.kept],
            "counts": self.counts,
            "seen": self.seen,
            "kept": self.kept,
        }

    def add_sources(self, sources: Ints, is_category: Mask) -> None:
        """Older cases lack them."""
        new = (~np.isin(sources, self.sources)).nonzero()[0][: MOST_SOURCES - len(self.sources)]
        self.sources, self.is_category = (
            np.append(self.sources, sources[new]),
            np.append(self.is_category, is_category[new]),
        )
        self._values = grown(self._values, 0, len(self.sources), fill=np.nan)

    def keep_sources(self, kept: Mask) -> None:
        self.sources, self.is_category = self.sources[kept], self.is_category[kept]
        self._values = only_kept(self._values, kept, 1)

    def start_from(self, cells: Floats, traits: Singles, streams: Ints, labels: Ints, weights: Floats) -> None:
        rows = np.arange(len(labels))[-MOST_CASES:]
        columns = np.column_stack((cells[rows], traits[rows], np.where(streams < 0, np.nan, streams)[rows]))
        with np.errstate(over="ignore"):
            places = np.where(self.sources < FIRST_TRAIT, self.sources, self.sources - FIRST_TRAIT + cells.shape[1])
            self._values = columns.take(places, 1).astype(np.float32)
        self._labels, self._weights = labels[rows], weights[rows].astype(np.float32)
        self._scores = np.zeros(len(rows), np.float32)
        self.counts, self.kept = np.bincount(labels, weights, len(self.counts)).astype(np.float64), len(rows)

    def make_room(self, cases: int) -> None:
        if len(self._labels) < min(self.kept + cases, MOST_CASES):
            size = min(2 * (self.kept + cases), MOST_CASES)
            self._values, self._labels = grown(self._values, size), grown(self._labels, size)
            self._weights, self._scores = grown(self._weights, size), grown(self._scores, size)

    @property
    def arrays(self) -> tuple[Any, ...]:
        """For the loop that adds cases."""
        return self.sources, self.counts, self.seen, self.kept, self._values, self._labels, self._weights, self._scores

    def cases(self) -> tuple[Singles, Ints, Singles]:
        """Their values, labels and weights, oldest first."""
        rows = np.arange(max(self.kept - MOST_CASES, 0), self.kept) % MOST_CASES
        rows = rows[self._labels[rows] >= 0]
        return self._values.take(rows, 0), self._labels[rows], self._weights[rows]

    def fade_if_outdated(self) -> int | None:
        """Where the rare classes have come to score far lower, the cases before that lose most of their weight.

        Returns how many labels have come since.
        """
        rows = np.arange(max(self.kept - WATCHED_CASES, 0), self.kept) % MOST_CASES
        is_watched = (self._labels[rows] != self.counts.argmax()) & (self._scores[rows] != 0)
        if (split := fall_in(self._scores[rows[is_watched]])) is None:
            return None
        is_old, newer = np.ones(len(self._weights), bool), rows[is_watched.nonzero()[0][split] :]
        is_old[newer] = False
        old_rare = self._weights[is_old & (self._labels != self.counts.argmax())].sum()
        self._weights[is_old] *= min(OUTDATED_CASES / old_rare, MOST_KEPT)
        self._scores[is_old] = 0
        return int(self._weights[newer].sum())

    def renumber_classes(self, numbers: Ints, classes: int) -> None:
        self._labels, self.counts = numbers[self._labels], grown(only_kept(self.counts, numbers[:-1] >= 0), classes)

    def retire_streams(self, slots: Ints) -> None:
        for source in (self.sources == STREAM).nonzero()[0].tolist():
            self._values[np.isin(self._values[:, source], slots), source] = np.nan


@jitable
def value_of(source: int, cells: Floats, traits: Singles, row: int, stream: int) -> Real:
    """Single precision leaves a category 24 bits of its hash."""
    if source >= FIRST_TRAIT:
        return traits[row, source - FIRST_TRAIT]
    return np.float32(cells[row, source] if source >= 0 else stream if stream >= 0 else math.nan)


@jitable
def count_label(counts: Floats, seen: int, label: int) -> Real:
    """It is the `seen`-th. Returns the rarest class, passing over those too small to be more than mistyped labels."""
    counts[label] += 1
    first = second = 0.0
    for c in range(len(counts)):
        counts[c] *= 1.0 if seen % LONGEST_COUNT else 0.5
        first, second = max(first, counts[c]), max(second, min(first, counts[c]))
    rarest, least = 0, math.inf
    for c in range(len(counts)):
        if min(SMALL_CLASS, second) <= counts[c] < least:
            rarest, least = c, counts[c]
    return rarest


@jitable
def weight_of(counts: Floats, seen: int, label: int, rarest: int, mistake: float) -> Real:
    """0 if the label is not kept. `mistake` is the probability that was served for the rarest class."""
    chance = min(max(PER_RARE * counts[rarest], PER_GROWTH) / counts[label] + PER_MISTAKE * mistake, 1.0)
    return (draw(seen) < chance) / chance
