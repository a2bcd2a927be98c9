"""Takes each item to the rows of its entities: a prediction reads them, a new event or a label changes them."""

import math
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import compiled, jitable
from driftchain.models.memory import habits, history, table
from driftchain.models.memory.habits import HABIT_TRAITS
from driftchain.models.memory.history import ACTIVITY_TRAITS, LABEL_TRAITS
from driftchain.models.memory.table import HABIT_BYTES, HABITS, HASH_BITS, HEAD_BYTES, Index, Records

# In place of a column's number.
NONE: Final = -1
STREAM: Final = -2
HOUR: Final = -3
DAY, PARTS_OF_A_DAY = 86_400.0, 8

OWN_TRAITS: Final = ACTIVITY_TRAITS + LABEL_TRAITS
MOST_TRAITS: Final = OWN_TRAITS + HABITS * HABIT_TRAITS
FIELD = np.dtype(
    [(name, "i8") for name in ("column", "serial", "version", "rows", "events", "returns", "untried")]
)  # `returns` counts the events whose entity had come before, and `untried` is the next column to try as a habit
HABIT = np.dtype(
    [("column", "i8"), ("is_category", "i8"), ("version", "i8"), ("unit", "f8"), ("centre", "f8"), ("gain", "f8")]
)
# Labels of any class but the `common` one are positive.
LABELS = np.dtype([("common", "i8"), ("count", "f8"), ("positives", "f8")])
_KEEP_OF_SHARE = 1 - 1 / 200_000


@jitable
def _value(column: int, cells: Floats, row: int, stream_key: float, time: float) -> Real:
    if column == HOUR:
        return np.floor((time / DAY - np.floor(time / DAY)) * PARTS_OF_A_DAY)
    return cells[row, column] if column >= 0 else stream_key if column == STREAM else math.nan


@compiled
def run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    is_new: Mask,
    of_common: Floats,
    events: int,
    cells: Floats,
    times: Floats,
    traits: Singles,
    stream_keys: Floats,
    fields: Records,
    all_habits: Records,
    places: Ints,
    totals: Records,
    out: Singles,
    entities: Records,
    numbers: Singles,
    marks: NDArray[np.uint16],
    words: Ints,
    heads: Index,
    following: Index,
    kept_at: Index,
    kept: Ints,
    tallies: Records,
) -> None:
    """`is_new` is by item, as is the served probability `of_common` class. `events` counts those before."""
    tally: Any = tallies[0]
    total: Any = totals[0]
    for item in range(len(rows)):
        row, label = rows[item], labels[item]
        time = times[row] if times[row] == times[row] else float(events)  # with no times, each takes a second
        events += is_new[item]
        stream_key = stream_keys[streams[item]] if streams[item] >= 0 else math.nan
        if label >= 0:
            total.common = label if total.common < 0 else total.common
            total.count = 1 + _KEEP_OF_SHARE * total.count
            total.positives = (label != total.common) + _KEEP_OF_SHARE * total.positives
        for number in range(len(fields)):
            field = fields[number]
            value = _value(field.column, cells, row, stream_key, time)
            if value != value:
                continue
            key = field.serial << HASH_BITS | table.hash_of(value)
            at, changes = table.find(words, heads, following, key), is_new[item] | (label >= 0)
            if changes:
                is_unknown = at < 0
                at = table.vacancy(entities, tally, fields, time) if is_unknown else at
                table.keep_unsaved(words, kept_at, kept, tally, at)
                if is_unknown:
                    table.occupy(words, heads, following, tally, at, key)
                    entities[at].time = time
                    field.rows += 1
            # The row after the last is blank, and stands for an entity that has none.
            at = at if at >= 0 else tally.rows
            entity = entities[at]

            if label < 0:
                for trait in range(MOST_TRAITS):
                    out[trait] = math.nan
                history.read_activity(entity, time, out)
                history.read_labels(entity, time, (total.positives + 1) / (total.count + 2), out, ACTIVITY_TRAITS)
            for slot in range(HABITS * ((label < 0) | is_new[item])):
                habit, start = all_habits[number, slot], HEAD_BYTES + slot * HABIT_BYTES
                is_stale = entity.version < habit.version  # the slot was another column's when the entity last came
                if is_stale & is_new[item]:
                    words[at, start // 8] = words[at, start // 8 + 1] = 0
                value = _value(habit.column, cells, row, stream_key, time)
                if value != value:
                    continue
                reads, first = (label < 0) > is_stale, OWN_TRAITS + slot * HABIT_TRAITS
                if habit.is_category:
                    own_marks, mark = marks[at, start // 2 :], habits.mark_of(table.hash_of(value))
                    place = habits.place_of(own_marks, mark)
                    if reads:
                        habits.read_category(own_marks, place, out, first)
                    if is_new[item]:
                        habits.add_category(own_marks, place, mark)
                else:
                    own_numbers, level = numbers[at, start // 4 :], habits.level_of(value, habit)
                    if reads:
                        habits.read_number(own_numbers, level, habit, value, out, first)
                    if is_new[item]:
                        habits.add_number(own_numbers, level)
            for trait in range(MOST_TRAITS if label < 0 else 0):
                if places[number, trait] >= 0:
                    traits[row, places[number, trait]] = out[trait]

            if is_new[item]:
                field.events += 1
                field.returns += entity.events > 0
                history.add_event(entity, time)
                entity.version = field.version
            if label >= 0:
                history.add_label(entity, time, label != total.common, 1 - of_common[item])
