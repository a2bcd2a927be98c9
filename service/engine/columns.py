"""Turns a batch's cells into a matrix with a fixed place for each column, with no declared schema."""

import math
from collections import Counter
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.compiled import compiled
from driftchain.models.memory.entities import STREAM
from driftchain.service.engine import column_admission
from driftchain.service.engine.fingerprints import SPREAD, checksum, mixed
from driftchain.service.engine.texts import list_of, words_of
from driftchain.streams.batch import Cells
from driftchain.streams.decode.field_map import matches
from driftchain.streams.decode.topics import COMPARED
from driftchain.streams.state import slots

# Squares and sums of cells this large still fit a float.
LARGEST_CELL = 1e100
_LARGEST_CHECKSUM = 0xFFFFFFFF
# For each of a batch's names: its checksum, the slots of its numbers and of its text, the rows they start at, its role.
_CHECKSUM, _SLOT, _FIRST_ROW, _ROLE = 0, 1, 3, 5
_MANY_TEXTS = 1024
# A list's first so many items get columns, and its others are only words.
ITEMS_WITH_COLUMNS = 64
_FEATURE, _ID, _COMPARED, _ITEM, _SPARE_ITEM = range(5)


class Encoded(NamedTuple):
    cells: Floats  # rows by columns, NaN where missing
    fingerprints: Ints  # of each row's cells, those with no column included
    unplaced: Ints  # each row's cells that might earn a column
    ignored: Ints  # those among them that are lost meanwhile: a list's item is still a word
    compared: Floats  # each row's probability from another model, or NaN
    words: Singles

    def only(self, rows: Ints) -> Encoded:
        return Encoded._make(each[rows] for each in self)


class Saved(TypedDict):
    slots: slots.Saved  # a key is the name behind "n" for numbers or "t" for text
    admission: column_admission.Saved | None


class Columns:
    """A column is a name and a kind, so a field that holds both numbers and text fills two.

    A text cell is the CRC-32 of its category. That needs no table, however many categories there are.
    """

    def __init__(self, limit: int, entities: tuple[str, ...] | None = None, saved: Saved | None = None) -> None:
        """A number in a field that `entities` names is an id, and is read as a category."""
        self._entities, self.has_memory = entities, entities != ()
        self._slots = slots.Slots(limit, saved["slots"] if saved else None)
        self._admission = column_admission.Admission(saved["admission"] if saved else None)
        self._unwatched = self._slots.seen.copy()  # where `read` notes the columns that it sees
        self.names: list[str | None] = []
        self.is_text: list[bool] = []
        self.ids: list[int] | None = None
        self._last_names: list[str] | None = None  # a topic's batches mostly have the same
        self._describe()

    def state(self) -> Saved:
        return {"slots": self._slots.state(), "admission": self._admission.state()}

    def __len__(self) -> int:
        return len(self._slots)

    def read(self, cells: Cells) -> Encoded:
        """By the columns that there are. This changes nothing."""
        return self._encode(cells, self._places(cells.names), self._unwatched, 0)

    def take(self, cells: Cells, first_event: int, now: int) -> Encoded:
        """The same, but new names may earn a column. `first_event` counts the events before these."""
        encoded = self._encode(cells, self._places(cells.names), self._slots.seen, now)
        if not np.count_nonzero(encoded.unplaced):
            return encoded
        places = self._places(cells.names).copy()
        rows, size = encoded.unplaced.nonzero()[0], 1
        # In growing parts, since the first row mostly settles all.
        while len(rows):
            before = len(self._slots)
            self._offer(cells, rows[:size], first_event, places)
            rows, size = rows[size:], 8 * size
            if len(self._slots) > before:
                self._describe()
                encoded = self._encode(cells, places, self._slots.seen, now)
                rows = rows[encoded.unplaced[rows] > 0]
        return encoded

    def adopt(self, columns: list[tuple[str, bool] | None], now: int) -> None:
        """Give each name and kind a column, while there is room."""
        for name, is_text in filter(None, columns):
            self._slots.seen[self._slots.take("nt"[is_text] + name)] = now
        self._describe()

    def touch(self, matrix: Floats, now: int) -> None:
        """Note the columns that these rows fill, as `take` does."""
        _touch(matrix, self._slots.seen, now)

    @property
    def changes(self) -> int:
        return self._slots.changes

    def retire(self, unseen_since: int) -> Ints:
        retired = self._slots.retire_under_pressure(unseen_since)
        if len(retired):
            self._describe()
        return retired

    def _offer(self, cells: Cells, rows: Ints, first_event: int, places: Ints) -> None:
        """Row by row and name by name, so that neither the batch's bounds nor the order of a record's fields matter."""
        own, owners = cells[rows].places(), rows.repeat((cells.ends - cells.starts)[rows])
        roles = places[cells.fields[own], _ROLE]
        is_text = cells.is_text[own] | (roles == _ID)
        is_new = (
            (places[cells.fields[own], _SLOT + is_text] < 0) & (roles != _COMPARED) & np.isfinite(cells.values[own])
        )
        fields, kinds = cells.fields[own[is_new]].tolist(), is_text[is_new].tolist()
        names = map(cells.names.__getitem__, fields)
        for row, name, field, is_text in sorted(zip(owners[is_new].tolist(), names, fields, kinds, strict=True)):
            key = "nt"[is_text] + name
            if key in self._slots or self._items[list_of(name)] >= ITEMS_WITH_COLUMNS:
                continue
            if self._admission.allows(key, first_event + row, self._slots.is_crowded):
                places[field, _SLOT + is_text], places[field, _FIRST_ROW + is_text] = self._slots.take(key), row
                if key in self._slots and (parent := list_of(name)):
                    self._items[parent] += 1

    def _encode(self, cells: Cells, places: Ints, seen: Ints, now: int) -> Encoded:
        count = len(cells.ends)
        if len(cells.texts) > _MANY_TEXTS and len(cells.texts) > (cells.ends - cells.starts).sum():
            cells = cells.with_own_texts()  # it is a slice of a far larger batch
        counts = np.empty(count, np.int64), np.empty(count, np.int64), np.empty(count, np.int64)
        out = np.empty((count, len(self.names))), *counts, np.empty(count)
        texts = np.array(list(map(checksum, cells.texts)), np.float64)
        _encode(cells.starts, cells.ends, cells.fields, cells.values, cells.is_text, texts, places, seen, now, *out)
        return Encoded(*out, words_of(cells, self._ids_among(cells.names)))

    def _places(self, names: list[str]) -> Ints:
        if names != self._last_names:
            find = self._slots.find
            places = [
                (checksum(name), find(f"n{name}", -1), find(f"t{name}", -1), 0, 0, self._role(name)) for name in names
            ]
            self._last_names, self._last_places = names, np.array(places, np.int64).reshape(-1, _ROLE + 1)
            self._last_ids: Mask = self._last_places[:, _ROLE] == _ID
        return self._last_places

    def _ids_among(self, names: list[str]) -> Mask:
        self._places(names)
        return self._last_ids

    def _role(self, name: str) -> int:
        if parent := list_of(name):
            return _SPARE_ITEM if self._items[parent] >= ITEMS_WITH_COLUMNS else _ITEM
        return _COMPARED if name == COMPARED else _ID if self._entities and matches(self._entities, name) else _FEATURE

    def _describe(self) -> None:
        keys = self._slots.names
        self.names[:] = [key and key[1:] for key in keys]
        self.is_text[:] = [key is not None and key[0] == "t" for key in keys]
        self._items = Counter[str | None](filter(None, (list_of(name) for name in self.names if name)))
        self._last_names = None
        self.ids = None
        if self._entities is not None:
            named = [slot for slot, key in enumerate(keys) if key and key[0] == "t" and self._role(key[1:]) == _ID]
            self.ids = named + [STREAM] * matches(self._entities, "stream")


@compiled
def _touch(matrix: Floats, seen: Ints, now: int) -> None:
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            if matrix[row, column] == matrix[row, column]:
                seen[column] = now


@compiled
def _encode(
    starts: Ints,
    ends: Ints,
    fields: NDArray[np.int32],
    values: Floats,
    is_text: Mask,
    texts: Floats,
    places: Ints,
    seen: Ints,
    now: int,
    matrix: Floats,
    fingerprints: Ints,
    unplaced: Ints,
    ignored: Ints,
    compared: Floats,
) -> None:
    for row in range(len(starts)):
        for column in range(matrix.shape[1]):
            matrix[row, column] = math.nan
        fingerprint = unplaced[row] = ignored[row] = 0
        compared[row] = math.nan
        for cell in range(np.uint64(starts[row]), np.uint64(ends[row])):
            if not abs(values[cell]) < math.inf:
                continue
            field, kind = np.uint32(fields[cell]), np.uint32(is_text[cell])
            value = texts[np.uint64(values[cell])] if kind else min(max(values[cell], -LARGEST_CELL), LARGEST_CELL)
            fingerprint += mixed(places[field, _CHECKSUM] * SPREAD ^ np.float64(value).view(np.int64))
            if places[field, _ROLE] == _COMPARED:
                compared[row] = value if 0 <= value <= 1 and not kind else math.nan
                continue
            if places[field, _ROLE] == _ID and not kind:
                value, kind = (
                    np.float64(mixed(np.float64(value).view(np.int64)) >> 16 & _LARGEST_CHECKSUM),
                    np.uint32(1),
                )
            slot = places[field, _SLOT + kind]
            if slot < 0 or row < places[field, _FIRST_ROW + kind]:
                unplaced[row] += places[field, _ROLE] != _SPARE_ITEM
                ignored[row] += places[field, _ROLE] < _ITEM
            else:
                matrix[row, slot], seen[slot] = value, now
        fingerprints[row] = fingerprint
