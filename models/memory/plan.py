"""What is remembered: the id fields, each one's habits, and the column of each trait that they give."""

from itertools import chain, zip_longest
from typing import Any, Final, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown
from driftchain.models.features.scaling import fit_scaling
from driftchain.models.memory.entities import FIELD, HABIT, HOUR, MOST_TRAITS, NONE, OWN_TRAITS, STREAM
from driftchain.models.memory.habits import HABIT_TRAITS
from driftchain.models.memory.history import ACTIVITY_TRAITS, LABEL_TRAITS
from driftchain.models.memory.survey import Survey
from driftchain.models.memory.table import HABITS

# What a trait is about, where that is not a column.
ACTIVITY: Final = -4
LABELS: Final = -5

MOST_FIELDS = 8
_SERIALS = 1 << 15


class Saved(TypedDict):
    fields: dict[str, Any]  # an array for each part of FIELD
    habits: dict[str, Any]  # the same for HABIT, fields by slots
    places: Ints  # the columns of each field's traits
    subjects: Ints  # for each trait: whose past it tells of, and what about. NONE where it is unused
    serial: int


class Plan:
    def __init__(self, saved: Saved | None = None) -> None:
        self.fields = as_records(FIELD, saved["fields"]) if saved else np.zeros(0, FIELD)
        self.habits = as_records(HABIT, saved["habits"]) if saved else np.zeros((0, HABITS), HABIT)
        self.places = saved["places"] if saved else np.zeros((0, MOST_TRAITS), np.int64)
        self.subjects = saved["subjects"] if saved else np.zeros((0, 2), np.int64)
        self._serial = saved["serial"] if saved else 0

    def state(self) -> Saved:
        return {
            "fields": by_name(self.fields),
            "habits": by_name(self.habits),
            "places": self.places,
            "subjects": self.subjects,
            "serial": self._serial,
        }

    def add_field(self, column: int) -> None:
        if column in self.fields["column"] or len(self.fields) == MOST_FIELDS:
            return
        self._serial = (self._serial + 1) % _SERIALS
        field, places, habits = np.zeros(1, FIELD), np.full(MOST_TRAITS, NONE), np.zeros(HABITS, HABIT)
        field["column"], field["serial"], habits["column"] = column, self._serial, NONE
        places[:OWN_TRAITS] = self.add_traits(
            [(column, ACTIVITY)] * ACTIVITY_TRAITS + [(column, LABELS)] * LABEL_TRAITS
        )
        self.fields = np.append(self.fields, field)
        self.habits, self.places = np.vstack((self.habits, habits)), np.vstack((self.places, places))

    def fill_habits(self, found: Survey, cells: Floats) -> None:
        """Numbers and categories take turns. Where there are more than fit, each survey goes on down the list."""
        numbers, categories = found.numbers.tolist(), [*found.categories.tolist(), *[STREAM] * (found.streams > 1)]
        listed = [*chain.from_iterable(zip_longest(numbers, categories)), *[HOUR] * found.has_times]
        for field, habits, places in zip(self.fields, self.habits, self.places, strict=True):
            own, start = int(field["column"]), int(field["untried"])
            wanted = [each for each in listed if each not in (None, own)]
            waiting = [each for each in wanted[start:] + wanted[:start] if each not in habits["column"]]
            for slot, column in zip((habits["column"] == NONE).nonzero()[0].tolist(), waiting, strict=False):
                field["version"] += 1
                field["untried"] = (1 + wanted.index(column)) * (len(wanted) > HABITS)
                scale = np.ravel(fit_scaling(cells, np.array([column]))[1:4]) if column in numbers else (0, 0, 1)
                habits[slot] = column, column not in numbers, field["version"], *scale
                places[OWN_TRAITS + slot * HABIT_TRAITS :][:HABIT_TRAITS] = self.add_traits(
                    [(own, column)] * HABIT_TRAITS
                )

    def add_traits(self, subjects: list[tuple[int, int]]) -> Ints:
        free = (self.subjects[:, 0] == NONE).nonzero()[0]
        places: Ints = np.concatenate((free, len(self.subjects) + np.arange(len(subjects))))[: len(subjects)]
        self.subjects = grown(self.subjects, int(places.max()) + 1)
        self.subjects[places] = subjects
        return places

    def drop(self, fields: Mask, columns: Ints, useless: Ints) -> Ints:
        """Give up these fields, all that is about these columns, and habits whose traits are all `useless` while other
        columns wait for a slot. Returns the traits that are freed."""
        of_habits = self.places[:, OWN_TRAITS:].reshape(-1, HABITS, HABIT_TRAITS)
        makes_way = np.isin(of_habits, useless).all(axis=2) & (self.fields["untried"] > 0)[:, None]
        self.habits["column"][makes_way | np.isin(self.habits["column"], columns)] = NONE
        traits = [self.places[fields], of_habits[makes_way], np.isin(self.subjects[:, 1], columns).nonzero()[0]]
        freed = np.setdiff1d(np.concatenate(traits, axis=None), NONE)
        self.fields, self.habits, self.places = self.fields[~fields], self.habits[~fields], self.places[~fields]
        self.subjects[freed] = self.places[np.isin(self.places, freed)] = NONE
        return freed


def by_name(records: Any) -> dict[str, Any]:
    return {name: records[name].copy() for name in records.dtype.names}


def as_records(kind: np.dtype[Any], arrays: dict[str, Any]) -> Any:
    records = np.zeros(next(iter(arrays.values())).shape, kind)
    for name, values in arrays.items():
        records[name] = values
    return records
