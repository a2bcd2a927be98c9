"""Numbers the classes in order of arrival, says which of them the ensemble models, and lets idle ones go.

A mistyped label looks like a new class. So on a model past its first labels a class is only listed, with its share as
its probability, until it has come a few times. Only then does the ensemble get an output for it.
"""

from typing import Final, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, grown, renumbering
from driftchain.models.compiled import compiled, jitable
from driftchain.service.engine.waiting.agenda import REMEMBER, TEACH
from driftchain.streams.event import Label

UNMODELLED: Final = -2
_LEARNING = TEACH | REMEMBER
YOUNG_LABELS = 512
LABELS_TO_MODEL = 3
# A class retires when it has been idle for this many labels, for each that it ever had.
IDLE_PER_LABEL = 4096


class Lessons(NamedTuple):
    """A run of predictions and labels as the ensemble sees it."""

    labels: Ints  # by the ensemble's numbers; -1 for a prediction, and UNMODELLED for a label that it does not get
    shares: Floats | None  # items by classes: what each unmodelled class is given. None if there is no such class
    for_memory: Ints | None  # the labels that the entities' memory gets. None if those are all, and the same

    def during(self, items: slice) -> Lessons:
        shares = None if self.shares is None else self.shares[items]
        return Lessons(self.labels[items], shares, None if self.for_memory is None else self.for_memory[items])


class Saved(TypedDict):
    spellings: list[Label]
    modelled: list[int]  # the class behind each of the ensemble's numbers
    counts: Ints
    seen_at: Ints  # the count of all labels at each class's last


class Classes:
    def __init__(self, saved: Saved | None = None) -> None:
        self.spellings = list(saved["spellings"] if saved else ())  # whoever meets a new class appends it
        self.modelled = list(saved["modelled"] if saved else ())
        self._counts = np.array(saved["counts"] if saved else [], np.int64)
        self._seen_at = np.array(saved["seen_at"] if saved else [], np.int64)
        self._total = int(self._seen_at.max(initial=0))
        self._renumber()

    def state(self) -> Saved:
        return {
            "spellings": self.spellings,
            "modelled": self.modelled,
            "counts": self._counts,
            "seen_at": self._seen_at,
        }

    def unmodelled_shares(self) -> Floats:
        shares: Floats = (self._numbers == UNMODELLED) * self._counts / np.maximum(self._seen_at, 1)
        return shares

    def teach(self, labels: Ints, uses: Ints | None = None) -> Lessons:
        """`uses` are those of an agenda. A label that is not taught becomes UNMODELLED, or its `remembered` code."""
        if uses is None or not ((uses & _LEARNING != _LEARNING) & (labels >= 0)).any():
            numbers, shares = self._number(labels)
            return Lessons(numbers, shares, None if shares is None else numbers)
        numbers, shares = self._number(np.where((labels < 0) | (uses & _LEARNING > 0), labels, UNMODELLED))
        taught = np.where((numbers < 0) | (uses & TEACH > 0), numbers, remembered(numbers))
        return Lessons(taught, shares, np.where((numbers < 0) | (uses & REMEMBER > 0), numbers, UNMODELLED))

    def start_over(self) -> None:
        """No class is modelled, but all keep their numbers."""
        self.modelled, self._total, self._counts[:], self._seen_at[:] = [], 0, 0, 0
        self._renumber()

    def idle(self) -> Mask:
        """The classes that may retire. The two commonest never do, however rare the second is."""
        idle = self._total - self._seen_at > IDLE_PER_LABEL * self._counts
        idle[sorted(self.modelled, key=lambda label: (self._counts[label], self._seen_at[label]))[-2:]] = False
        return idle

    def keep_classes(self, kept: Mask) -> None:
        """Retire the others, and number these again from 0."""
        numbers = renumbering(kept)
        self.spellings[:] = [spelling for spelling, stays in zip(self.spellings, kept, strict=True) if stays]
        self.modelled = [int(numbers[label]) for label in self.modelled if kept[label]]
        self._counts, self._seen_at = self._counts[kept], self._seen_at[kept]
        self._renumber()

    def _number(self, labels: Ints) -> tuple[Ints, Floats | None]:
        """Count these labels, and model each class from the label that earns it. A negative one stays as it is."""
        if len(self.spellings) > len(self._numbers):
            self._renumber()
        taught, total = np.empty(len(labels), np.int64), self._total
        shares = (
            None if len(self.modelled) == len(self.spellings) else np.tile(self.unmodelled_shares(), (len(labels), 1))
        )
        counts = self._counts if shares is None else self._counts.copy()
        self._total = _count(labels, self._numbers, self._counts, self._seen_at, total, taught)
        if shares is None:
            return taught, None
        totals = total + np.cumsum(labels >= 0)
        for item in np.flatnonzero((taught == UNMODELLED) & (labels >= 0)).tolist():
            if (label := int(labels[item])) not in self.modelled:
                counts[label] += 1
                shares[item:, label] = counts[label] / totals[item]
                for earned in self._earned(label, int(counts[label]), int(totals[item])):
                    self.modelled.append(earned)
                    shares[item:, earned] = 0
            if label in self.modelled:
                taught[item] = self.modelled.index(label)
        self._renumber()
        return taught, shares

    def _earned(self, label: int, count: int, total: int) -> list[int]:
        if total <= YOUNG_LABELS:
            # With those that came before it, whose labels are still held back by their waits.
            return [earlier for earlier in range(label + 1) if earlier not in self.modelled]
        return [label] if count >= LABELS_TO_MODEL or len(self.modelled) < 2 else []

    def _renumber(self) -> None:
        count = len(self.spellings)
        self._counts, self._seen_at = grown(self._counts, count), grown(self._seen_at, count)
        self._numbers = np.full(count, UNMODELLED)
        self._numbers[self.modelled] = np.arange(len(self.modelled))
        self.are_in_order = self.modelled == list(range(count))  # so that the ensemble's numbers are the classes'


@jitable
def remembered(label: Real) -> Real:
    """The code of a label that only the entities' memory gets, which is below UNMODELLED; and the label of a code."""
    return UNMODELLED - 1 - label


@compiled
def _count(labels: Ints, numbers: Ints, counts: Ints, seen_at: Ints, total: int, taught: Ints) -> int:
    for item in range(len(labels)):
        label = taught[item] = labels[item]
        if label >= 0:
            total += 1
            counts[label] += 1
            seen_at[label], taught[item] = total, numbers[label]
    return total
