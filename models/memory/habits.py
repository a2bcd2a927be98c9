"""One entity's habit in one column: what is usual for it there, and how an event differs from that.

Each takes 16 bytes of a row and gives three traits. A trait is written before the event is added to the habit.
"""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Real, Singles
from driftchain.models.compiled import jitable, whole
from driftchain.models.features.scaling import asinh
from driftchain.models.memory.quick_math import quick_log

HABIT_TRAITS: Final = 3
# A habit of numbers is four floats.
LAST, USUAL, VARIANCE, WEIGHT = range(4)
MOST_WEIGHT = 48.0  # so that a habit follows about the newest so many values
# A value moves its habit as if it lay at most so many standard deviations away: a thief must not become the usual.
FARTHEST = 2.5
PRIOR_WEIGHT, PRIOR_VARIANCE = 2.0, 0.25  # of the column's variance over all entities
LARGEST = 1e12

# A habit of categories is its last eight distinct values, newest first: each 12 bits of a hash above a count.
PLACES: Final = 8
_COUNT_BITS, _FULL, _MARKS = 4, 15, 4095
Marks = NDArray[np.uint16]


@jitable
def level_of(cell: float, scale: Any) -> Real:
    """As `Scaling` scores it, but a habit may wander far from where the column once was."""
    bent = math.copysign(asinh(min(abs(cell) / scale.unit, LARGEST)), cell) if scale.unit > 0 else cell
    return min(max((bent - scale.centre) * scale.gain, -LARGEST), LARGEST)


@jitable
def _deviation(numbers: Singles) -> Real:
    weight = numbers[WEIGHT] - 1
    return math.sqrt((weight * numbers[VARIANCE] + PRIOR_WEIGHT * PRIOR_VARIANCE) / (weight + PRIOR_WEIGHT))


@jitable
def read_number(numbers: Singles, level: float, scale: Any, cell: float, out: Singles, first: int) -> None:
    if numbers[WEIGHT]:
        gap = level - numbers[USUAL]
        out[first] = gap
        if scale.unit > 0:  # an amount, of which the ratio says more than the difference
            growth = math.exp(numbers[USUAL] / scale.gain + scale.centre)
            usual = scale.unit * (growth - 1 / growth) / 2
            out[first] = (cell - usual) / (abs(cell) + abs(usual) + 1e-300)
        out[first + 1] = gap / _deviation(numbers)
        out[first + 2] = level - numbers[LAST]


@jitable
def add_number(numbers: Singles, level: float) -> None:
    gap, weight = level - numbers[USUAL], numbers[WEIGHT]
    if weight:
        reach = FARTHEST * _deviation(numbers) * (1 + 2 / weight)
        gap = min(max(gap, -reach), reach)
        numbers[VARIANCE] += (gap * gap * weight / (weight + 1) - numbers[VARIANCE]) / weight
    numbers[USUAL] += gap / (weight + 1)
    numbers[LAST], numbers[WEIGHT] = level, min(weight + 1, MOST_WEIGHT)


@jitable
def mark_of(hashed: int) -> Real:
    return (hashed >> 20) % _MARKS + 1


@jitable
def place_of(marks: Marks, mark: int) -> Real:
    """PLACES if it has none."""
    found = whole(PLACES)
    for place in range(PLACES):
        found -= (PLACES - place) * (marks[place] >> _COUNT_BITS == mark)
    return found


@jitable
def read_category(marks: Marks, place: int, out: Singles, first: int) -> None:
    total = distinct = once = 0
    for each in range(PLACES):
        count = marks[each] & _FULL
        total, distinct, once = total + count, distinct + (count > 0), once + (count == 1)
    if total:
        # After Good and Turing, a new value is as likely as those that came once.
        times = marks[place] & _FULL if place < PLACES else (once + 0.5) / PLACES
        out[first], out[first + 1], out[first + 2] = quick_log((total + 1) / times), place, distinct


@jitable
def add_category(marks: Marks, place: int, mark: int) -> None:
    count = whole(marks[place] & _FULL) if place < PLACES else 0
    for later in range(PLACES - 1, 0, -1):
        moved = marks[later - (later <= place)]
        marks[later] = moved - ((count == _FULL) & (moved & _FULL > 1))  # at a full count the others fade instead
    marks[0] = mark << _COUNT_BITS | min(count + 1, _FULL)
