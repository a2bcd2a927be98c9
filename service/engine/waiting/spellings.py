"""Numbers labels as they are spelled, so that the join can tell their classes without text.

A label becomes a class only when it joins an event. So a spelling may have none yet. Stored entries refer to these
numbers, so a spelling keeps its own for as long as any entry has it.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from driftchain.models.arrays import Ints, Mask, Real, grown, room_for
from driftchain.models.compiled import jitable
from driftchain.streams.event import Label
from driftchain.streams.labels import class_key

# A row of the table is for one spelling: the first that means the same, and for that one its class or -1.
# The last column is by class instead: the spelling that made it.
_FIRST, _CLASS, _MADE_BY = range(3)


class Spellings:
    def __init__(self, classes: Sequence[Label], labels: Sequence[Label | None] = ()) -> None:
        """`labels` are those that already have numbers, with None for a number that is free."""
        self.labels = list(labels)
        self.table = np.zeros((room_for(len(labels)), 3), np.int64)
        self._numbers: dict[tuple[type, Label], int] = {}
        self._firsts: dict[str, int] = {}
        self._free = [number for number, label in enumerate(labels) if label is None]
        for number, label in enumerate(labels):
            if label is not None:
                self._enter(label, number)
        for index, label in enumerate(classes):
            number = self.number(label)
            self.table[self.table[number, _FIRST], _CLASS] = index

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, label: Label) -> int:
        if (number := self._numbers.get((type(label), label))) is None:
            if not self._free:
                self._free.append(len(self.labels))
                self.labels.append(None)
                self.table = grown(self.table, room_for(len(self.labels)))
            self._enter(label, number := self._free.pop())
        return number

    def only(self, used: Mask, classes: Sequence[Label]) -> Spellings:
        return Spellings(classes, [label if used[number] else None for number, label in enumerate(self.labels)])

    def classes_of(self, spellings: Ints) -> Ints:
        """-1 for none."""
        return np.where(spellings < 0, -1, self.table[self.table[spellings, _FIRST], _CLASS])

    def _enter(self, label: Label, number: int) -> None:
        self.labels[number], self._numbers[type(label), label] = label, number
        self.table[number, :_MADE_BY] = self._firsts.setdefault(class_key(label), number), -1

    def of_class(self, index: int) -> Label:
        """For a class that `class_for` has made."""
        return cast(Label, self.labels[int(self.table[index, _MADE_BY])])


@jitable
def class_of(table: Ints, spelling: int) -> Any:
    """-1 if it has none, or is -1 itself."""
    return table[table[spelling, _FIRST], _CLASS] if spelling >= 0 else -1


@jitable
def has_room_for(table: Ints, tally: Any, spelling: int) -> Real:
    return tally.classes < tally.most_classes or table[table[spelling, _FIRST], _CLASS] >= 0


@jitable
def class_for(table: Ints, tally: Any, spelling: int) -> Any:
    """A new one, if need be."""
    first = table[spelling, _FIRST]
    if table[first, _CLASS] < 0:
        table[first, _CLASS], table[tally.classes, _MADE_BY] = tally.classes, spelling
        tally.classes += 1
    return table[first, _CLASS]
