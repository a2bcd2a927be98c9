"""Numbers labels as they are spelled, so that the join can tell their classes without text.

A label becomes a class only when it joins an event. So a spelling may have none yet.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftchain.models.arrays import Ints, Real, grown, room_for
from driftchain.models.compiled import jitable
from driftchain.streams.event import Label
from driftchain.streams.labels import class_key

# A row of the table is for one spelling: the first that means the same, and for that one its class or -1.
# The last column is by class instead: the spelling that made it.
_FIRST, _CLASS, _MADE_BY = range(3)


class Spellings:
    def __init__(self, classes: Sequence[Label]) -> None:
        self.labels: list[Label] = []
        self.table = np.zeros((0, 3), np.int64)
        self._numbers: dict[tuple[type, Label], int] = {}
        self._firsts: dict[str, int] = {}
        for index, label in enumerate(classes):
            number = self.number(label)
            self.table[number, _CLASS] = index

    def number(self, label: Label) -> int:
        number = self._numbers.setdefault((type(label), label), len(self.labels))
        if number == len(self.labels):
            self.labels.append(label)
            self.table = grown(self.table, room_for(number + 1))
            self.table[number, :_MADE_BY] = self._firsts.setdefault(class_key(label), number), -1
        return number

    def of_class(self, index: int) -> Label:
        """For a class that `class_for` has made."""
        return self.labels[int(self.table[index, _MADE_BY])]


@jitable
def has_room_for(table: Ints, tally: Any, spelling: int, most_classes: int) -> Real:
    return tally.classes < most_classes or table[table[spelling, _FIRST], _CLASS] >= 0


@jitable
def class_for(table: Ints, tally: Any, spelling: int) -> Any:
    """A new one, if need be."""
    first = table[spelling, _FIRST]
    if table[first, _CLASS] < 0:
        table[first, _CLASS], table[tally.classes, _MADE_BY] = tally.classes, spelling
        tally.classes += 1
    return table[first, _CLASS]
