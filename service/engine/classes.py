"""Numbers the classes in order of arrival, says which of them the learners model, and lets idle ones go.

A mistyped label looks like a new class. So on a model past its first labels a class is only listed, with its share as
its probability, until it has come a few times. Only then do the learners get an output for it.
"""

from typing import Final, NamedTuple

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, State, grown, renumbering
from driftchain.streams.event import Label, Refusal
from driftchain.streams.labels import class_key

UNMODELLED: Final = -2
YOUNG_LABELS = 512
LABELS_TO_MODEL = 3
# A class retires when it has been idle for this many labels, for each that it ever had.
IDLE_PER_LABEL = 4096


class Lessons(NamedTuple):
    """A run of predictions and labels as the learners see it."""

    labels: Ints  # by the learners' numbers; -1 for a prediction, and UNMODELLED for a label that they do not get
    shares: Floats | None  # items by classes: what each unmodelled class is given. None if there is no such class

    def during(self, items: slice) -> "Lessons":
        return Lessons(self.labels[items], None if self.shares is None else self.shares[items])


class Classes:
    def __init__(self, limit: int, state: State | None = None) -> None:
        self._limit = limit
        state = state or {"spellings": [], "modelled": [], "counts": [], "seen_at": [], "total": 0}
        self.spellings: list[Label] = list(state["spellings"])
        self.modelled: list[int] = list(state["modelled"])  # the class behind each of the learners' numbers
        self._counts = np.array(state["counts"], np.int64)
        self._seen_at = np.array(state["seen_at"], np.int64)  # the total at each class's last label
        self._total: int = state["total"]
        self._index_keys()

    def state(self) -> State:
        return {
            "spellings": self.spellings,
            "modelled": self.modelled,
            "counts": self._counts,
            "seen_at": self._seen_at,
            "total": self._total,
        }

    def has_room_for(self, label: Label) -> bool:
        return len(self.spellings) < self._limit or class_key(label) in self._index_of_key

    def index(self, label: Label, always: bool = False) -> int:
        """The label's class, new if need be; -1 if it would be one too many and is not `always` to be taken."""
        index = self._index_of_spelling.get(label)
        if index is None:
            if not (always or self.has_room_for(label)):
                return -1
            index = self._index_of_key.setdefault(class_key(label), len(self.spellings))
            if index == len(self.spellings):
                self.spellings.append(label)
                self._counts, self._seen_at = grown(self._counts, index + 1), grown(self._seen_at, index + 1)
            if len(self._index_of_spelling) < 4 * self._limit:
                self._index_of_spelling[label] = index
        return index

    def refusal(self, label: Label) -> Refusal:
        return Refusal(
            "too_many_classes",
            f"the label {str(label)[:40]!r} would be a new class, and the model already has the most that it may "
            f"({self._limit}); check that this field holds a class, or raise max_classes",
        )

    def teach(self, labels: Ints) -> Lessons:
        """Count these labels, and model each class from the label that earns it. A prediction's label is -1."""
        is_label = labels >= 0
        totals = self._total + np.cumsum(is_label)
        numbers = np.full(len(self.spellings) + 1, UNMODELLED)
        numbers[self.modelled], numbers[-1] = np.arange(len(self.modelled)), -1
        taught, shares = numbers[labels], None
        if len(self.modelled) < len(self.spellings):
            counts = self._counts.copy()
            unmodelled = (numbers[:-1] == UNMODELLED) * counts / np.maximum(self._seen_at, 1)
            shares = np.tile(unmodelled, (len(labels), 1))
            for item in np.flatnonzero(taught == UNMODELLED).tolist():
                if (label := int(labels[item])) not in self.modelled:
                    counts[label] += 1
                    shares[item:, label] = counts[label] / totals[item]
                    for earned in self._earned(label, int(counts[label]), int(totals[item])):
                        self.modelled.append(earned)
                        shares[item:, earned] = 0
                if label in self.modelled:
                    taught[item] = self.modelled.index(label)
        self._counts += np.bincount(labels[is_label], minlength=len(self._counts))
        np.maximum.at(self._seen_at, labels[is_label], totals[is_label])
        self._total += int(np.count_nonzero(is_label))
        return Lessons(taught, shares)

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
        self._index_keys()

    def _earned(self, label: int, count: int, total: int) -> list[int]:
        if total <= YOUNG_LABELS:
            # With those that came before it, whose labels are still held back by their waits.
            return [earlier for earlier in range(label + 1) if earlier not in self.modelled]
        return [label] if count >= LABELS_TO_MODEL or len(self.modelled) < 2 else []

    def _index_keys(self) -> None:
        self._index_of_key = {class_key(label): index for index, label in enumerate(self.spellings)}
        self._index_of_spelling: dict[Label, int] = {}
