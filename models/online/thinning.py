"""Where one class is nearly all, the members learn from only a share of its labels.

Their buffers then reach back far enough to hold the rare classes. The share is known, so the blend can put the odds
right again: it multiplies those of the common class by 1/share.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.online.turn import outputs_for

# The share halves while the other classes are fewer than this in a history of so many rows, and doubles above the next.
TOO_RARE, FULL_ROWS, COMMON_ENOUGH = 1 / 32, 8192, 1 / 4
MOST_HALVINGS = 8
# The classes but the commonest are rare once they are fewer than the first of these shares, and until the second.
RARE, NO_LONGER_RARE = 0.1, 0.2
# Labels to judge that by. The first few hundred may be one long run, so they are enough only in a hurry.
FEWEST_LABELS, FEWEST_IN_A_HURRY = 2000, 200
_STIR = 0x3F58476D1CE4E5B9


class Saved(TypedDict):
    common: int
    halvings: int
    labels: int
    is_rare: bool


class Thinning:
    def __init__(self, saved: Saved | None = None) -> None:
        self.common, self.halvings = (saved["common"], saved["halvings"]) if saved else (0, 0)
        self.is_rare = saved["is_rare"] if saved else False
        self._labels = saved["labels"] if saved else 0

    def state(self) -> Saved:
        return {"common": self.common, "halvings": self.halvings, "labels": self._labels, "is_rare": self.is_rare}

    @property
    def share(self) -> float:
        return 0.5**self.halvings

    def kept_items(self, labels: Ints) -> Mask | None:
        """The predictions, and the labels that the members get. None for all."""
        if not self.halvings:
            return None
        kept = np.empty(len(labels), bool)
        self._labels = _keep(labels, self.common, self.share, self._labels, kept)
        return kept

    def log_odds(self, classes: int) -> Singles:
        """What each output's must be raised by."""
        by_class: Singles = (np.arange(max(classes, 2)) == self.common) * np.float32(self.halvings * math.log(2))
        return by_class if outputs_for(classes) > 1 else np.diff(by_class)

    def weights(self, labels: Ints) -> Floats:
        """How many labels a sample of each of these classes stands for."""
        return np.where(labels == self.common, 1 / self.share, 1.0)

    def rare_share(self, counts: Ints, hurry: bool) -> float | None:
        """By the history's counts, that of all classes but the commonest. None unless they are rare."""
        labels = counts.tolist()
        if sum(labels) < (FEWEST_IN_A_HURRY if hurry or self.is_rare else FEWEST_LABELS) or len(labels) < 2:
            return None
        labels[self.common] /= self.share
        share = (sum(labels) - max(labels) + 1) / (sum(labels) + 2)
        return share if share < (NO_LONGER_RARE if self.is_rare else RARE) else None

    def review(self, counts: Ints) -> Mask | None:
        """`counts` are the history's, by class. Returns the classes that must lose half of their rows there, if any."""
        if (rows := counts.sum()) < FULL_ROWS or len(counts) < 2:
            return None
        self.common = self.common if self.halvings else int(counts.argmax())
        is_common: Mask = np.arange(len(counts)) == self.common
        others = 1 - counts[self.common] / rows
        if 0 < others < TOO_RARE and self.halvings < MOST_HALVINGS:
            self.halvings += 1
            return is_common
        if others > COMMON_ENOUGH and self.halvings:
            self.halvings -= 1
            return ~is_common
        return None

    def renumber_classes(self, numbers: Ints) -> None:
        self.common, self.halvings = (int(numbers[self.common]), self.halvings) if numbers[self.common] >= 0 else (0, 0)


@jitable
def draw(number: int) -> Real:
    """Uniform on [0, 1), with no period that a run of labels could share."""
    bits = (number + 1) * _STIR
    return ((bits ^ (bits >> 31 & 0x1FFFFFFFF)) * _STIR >> 24 & 0xFFFFFFFFFF) / 2.0**40


@compiled
def _keep(labels: Ints, common: int, share: float, seen: int, kept: Mask) -> int:
    for item in range(len(labels)):
        kept[item] = (labels[item] != common) | (draw(seen) < share)
        seen += labels[item] == common
    return seen
