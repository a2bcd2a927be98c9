"""Turns events' features into a matrix of cells, with no declared schema."""

import zlib
from array import array
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.event import Cell
from driftchain.streams.slots import Slots

# Squares and sums of cells this large still fit a float.
LARGEST_CELL = 1e100


class Columns:
    """A column is a name and a kind, so a field that holds both numbers and text fills two.

    A text cell is the CRC-32 of its category. That needs no table, however many categories there are.
    """

    def __init__(self, limit: int, state: dict[str, Any] | None = None) -> None:
        # A key is the name behind "n" for numbers or "t" for text.
        self._slots = Slots(limit, state)
        self.names: list[str | None] = []
        self.is_text: list[bool] = []
        self.known: set[str] = set()
        self._describe()

    def state(self) -> dict[str, Any]:
        return self._slots.state()

    def __len__(self) -> int:
        return len(self._slots)

    def encode(self, features: Sequence[dict[str, Cell]], now: int) -> tuple[NDArray[np.float64], int]:
        """The cells, NaN where missing, and how many were left out because the columns are at their limit."""
        names, name_indices = _index_names(features)
        values, is_text = _read_values(list(chain.from_iterable(map(dict.values, features))))
        present = ~np.isnan(values)
        keys = 2 * name_indices + is_text
        used = np.flatnonzero(np.bincount(keys[present])).tolist()
        spelled = {key: "nt"[key % 2] + names[key // 2] for key in used}
        if not all(map(self._slots.__contains__, spelled.values())):
            # New columns are numbered in order of arrival, wherever the batch was cut.
            for key in dict.fromkeys(keys[present].tolist()):
                self._slots.take(spelled[key])
            self._describe()

        width = len(self.names)
        slot_of_key = np.full(2 * len(names), width)
        slot_of_key[used] = [self._slots.find(spelled[key], width) for key in used]
        self._slots.touch(slot_of_key[slot_of_key < width], now)
        slots = slot_of_key[keys]
        starts = np.repeat(np.arange(len(features)) * (width + 1), list(map(len, features)))
        cells = np.full((len(features), width + 1), np.nan)  # the last column takes what has no place
        cells.ravel()[starts + slots] = values
        return cells[:, :width], int(np.count_nonzero(present & (slots == width)))

    def retire(self, unseen_since: int) -> NDArray[np.int64]:
        retired = self._slots.retire_under_pressure(unseen_since)
        if len(retired):
            self._describe()
        return retired

    def _describe(self) -> None:
        keys = self._slots.names
        self.names[:] = [key and key[1:] for key in keys]
        self.is_text[:] = [key is not None and key[0] == "t" for key in keys]
        self.known = {name for name in self.names if name is not None}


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
