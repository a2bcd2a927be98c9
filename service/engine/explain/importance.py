"""Each cause's overall importance: the mean size of its effect on some labelled events, as many of each class."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.service.engine.explain.probes import MOST_PROBES, Effects

EVENTS = 24  # at a time
# The first look comes after so many labels. Later ones come as those multiply, until they are the rest apart.
FEWEST_LABELS, YOUNG_GROWTH, LABELS_PER_PROBE = 128, 2, 48
KEEP, KEEP_AT_REBUILD = 0.9, 0.6
LISTED = 10
_UNUSUAL, _PROBES, _EFFECTS, _SQUARES = range(4)


class Saved(TypedDict):
    names: list[str]
    sums: Floats  # fading, by cause: the events in which it was unusual, its probes, their effects and their squares
    due_at: int  # a count of labels


class Importance:
    def __init__(self, saved: Saved | None = None) -> None:
        self._names, self._due_at = (list(saved["names"]), saved["due_at"]) if saved else ([], FEWEST_LABELS)
        self._sums = np.array(saved["sums"]) if saved else np.zeros((0, 4))
        self._rank()

    def state(self) -> Saved:
        return {"names": self._names, "sums": self._sums, "due_at": self._due_at}

    def rename(self, names: list[str]) -> None:
        known = dict(zip(self._names, KEEP_AT_REBUILD * self._sums, strict=True))
        self._sums = np.array([known.get(name, np.zeros(4)) for name in names]).reshape(-1, 4)
        self._names = names
        self._rank()

    def events_to_probe(self, labels_so_far: int, labels: Ints) -> Ints:
        """Of a step's samples; none unless a look is due."""
        if labels_so_far < self._due_at or not (self._names and len(labels)):
            return labels[:0]
        pause = LABELS_PER_PROBE * EVENTS * min(len(self._names), MOST_PROBES)
        self._due_at = labels_so_far + min(pause, YOUNG_GROWTH * labels_so_far)
        # The lower a class's count, the further ahead its samples are in the draw.
        draws = np.random.default_rng(labels_so_far).standard_exponential(len(labels)) * np.bincount(labels)[labels]
        return draws.argsort()[:EVENTS]

    @property
    def neglected(self) -> Floats:
        """Higher for the causes that have had fewer probes."""
        return -self._sums[:, _PROBES]

    def add(self, unusual: Mask, effects: Effects, classes: Ints) -> None:
        """`classes` has each event's most probable."""
        sizes = np.abs(effects.log_odds[np.arange(len(effects.events)), classes[effects.events]])
        probes = [np.bincount(effects.causes, each, len(self._names)) for each in (None, sizes, sizes**2)]
        self._sums = KEEP * self._sums + np.column_stack((unusual.sum(axis=0), *probes))
        self._rank()

    def _rank(self) -> None:
        unusual, probes, effects, squares = self._sums.T
        # What a cause does when it is unusual, however seldom that is. One that has never been probed comes first.
        self.priorities = np.divide(squares, probes, out=np.full(len(probes), np.inf), where=probes > 0)
        totals = unusual * effects / np.maximum(probes, 1e-300)
        shares = (totals / max(totals.sum(), 1e-300)).round(4)
        # By squares, the small effects that any idle feature has by chance all but vanish.
        variation = unusual * squares / np.maximum(probes, 1e-300)
        self.variation: list[float] = (variation / max(variation.sum(), 1e-300)).round(4).tolist()
        self.ranking: list[dict[str, Any]] = [
            {"feature": self._names[cause], "importance": shares.item(cause)}
            for cause in np.argsort(-shares, kind="stable")[:LISTED].tolist()
            if shares[cause]
        ]
