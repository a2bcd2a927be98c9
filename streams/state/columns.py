"""Turns events' features into a matrix of cells, with no declared schema."""

import zlib
from array import array
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.event import Cell
from driftchain.streams.state.column_admission import Admission
from driftchain.streams.state.fingerprints import fingerprint_rows
from driftchain.streams.state.slots import Slots

# Squares and sums of cells this large still fit a float.
LARGEST_CELL = 1e100


class Encoded(NamedTuple):
    cells: NDArray[np.float64]  # NaN where missing
    fingerprints: NDArray[np.uint64]  # of each event's features, those with no column included
    ignored: int  # cells that have no column


class Columns:
    """A column is a name and a kind, so a field that holds both numbers and text fills two.

    A text cell is the CRC-32 of its category. That needs no table, however many categories there are.
    """

    def __init__(self, limit: int, state: dict[str, Any] | None = None) -> None:
        # A key is the name behind "n" for numbers or "t" for text.
        self._slots = Slots(limit, state and state["slots"])
        self._admission = Admission(state and state["admission"])
        self.names: list[str | None] = []
        self.is_text: list[bool] = []
        self._describe()

    def state(self) -> dict[str, Any]:
        return {"slots": self._slots.state(), "admission": self._admission.state()}

    def __len__(self) -> int:
        return len(self._slots)

    def encode(self, features: Sequence[dict[str, Cell]], first_event: int, now: int) -> Encoded:
        """`first_event` counts the events before these."""
        names, name_indices = _index_names(features)
        values, is_text = _read_values(list(chain.from_iterable(map(dict.values, features))))
        lengths = np.fromiter(map(len, features), np.int64, len(features))
        rows = np.repeat(np.arange(len(features)), lengths)
        present = ~np.isnan(values)
        keys = 2 * name_indices + is_text
        used = np.flatnonzero(np.bincount(keys[present])).tolist()
        spelled = {key: "nt"[key % 2] + names[key // 2] for key in used}

        too_early: list[int] = []
        if new := [key for key in used if spelled[key] not in self._slots]:
            # In order of arrival, so that it does not matter where the batch was cut.
            places = np.flatnonzero(present & np.isin(keys, new))
            for place, key, row in zip(places.tolist(), keys[places].tolist(), rows[places].tolist(), strict=True):
                if spelled[key] not in self._slots and not self._admit(spelled[key], first_event + row):
                    too_early.append(place)
            self._describe()

        width = len(self.names)
        slot_of_key = np.full(2 * len(names), width)
        slot_of_key[used] = [self._slots.find(spelled[key], width) for key in used]
        self._slots.touch(slot_of_key[slot_of_key < width], now)
        slots = slot_of_key[keys]
        slots[too_early] = width
        cells = np.full((len(features), width + 1), np.nan)  # the last column takes what has no place
        cells.ravel()[rows * (width + 1) + slots] = values
        fingerprints = fingerprint_rows(names, name_indices, values, lengths)
        return Encoded(cells[:, :width], fingerprints, int(np.count_nonzero(present & (slots == width))))

    def retire(self, unseen_since: int) -> NDArray[np.int64]:
        retired = self._slots.retire_under_pressure(unseen_since)
        if len(retired):
            self._describe()
        return retired

    def _admit(self, key: str, event: int) -> bool:
        return self._admission.allows(key, event, self._slots.is_crowded) and self._slots.take(key) >= 0

    def _describe(self) -> None:
        keys = self._slots.names
        self.names[:] = [key and key[1:] for key in keys]
        self.is_text[:] = [key is not None and key[0] == "t" for key in keys]


def _index_names(features: Sequence[dict[str, Cell]]) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct names, and which of them each cell has."""
    first = list(features[0]) if features else []
    if all(map(first.__eq__, map(list, features))):
        return first, np.tile(np.arange(len(first)), len(features))
    names = list(chain.from_iterable(features))
    index = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return list(index), np.fromiter(map(index.__getitem__, names), np.int64, len(names))


def _read_values(values: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    try:
        numbers, is_text = np.frombuffer(array("d", values)), np.zeros(len(values), bool)
    except TypeError:
        is_text = np.frombuffer(bytes(map(isinstance, values, repeat(str))), bool)
        mixed = np.fromiter(values, object, len(values))
        texts = mixed[is_text].tolist()
        hashes = {text: zlib.crc32(text.encode(errors="replace")) for text in set(texts)}
        mixed[is_text] = None
        numbers = mixed.astype(np.float64)
        numbers[is_text] = np.fromiter(map(hashes.__getitem__, texts), np.float64, len(texts))
    numbers[np.isinf(numbers)] = np.nan
    return np.clip(numbers, -LARGEST_CELL, LARGEST_CELL, out=numbers), is_text
