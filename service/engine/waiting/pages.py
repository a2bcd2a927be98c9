"""A page of the store as bytes: entries of the ledger, and the served rows of some of them.

    length of the head | the head, sealed like a snapshot | the rows, all of one size

Any one row can be read by itself. Its last word makes its words add up to a number that only its entry has.
"""

import functools
import struct
from typing import Any, NamedTuple, TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Mask
from driftchain.service.engine.fingerprints import mixed
from driftchain.service.engine.waiting.entry import ENTRY, STORED_FIELDS, Records
from driftchain.service.engine.waiting.served import ServedRows
from driftchain.streams.state.snapshots import seal, unseal

_LENGTH = struct.Struct(">I")
LENGTH_BYTES = _LENGTH.size


class Shape(NamedTuple):
    columns: int
    traits: int
    words: int
    classes: int
    outputs: int
    input_names: tuple[str, ...]
    version: int  # of the `Changes`


class Head(TypedDict):
    entries: dict[str, Any]  # a column for each of the ledger's STORED_FIELDS
    shape: Shape
    rows: int


def shape_of(served: ServedRows, input_names: list[str], version: int) -> Shape:
    widths = (
        each.shape[1] for each in (served.cells, served.traits, served.words, served.probabilities, served.inputs)
    )
    return Shape._make((*widths, tuple(input_names), version))


@functools.lru_cache(maxsize=64)
def row_type(shape: Shape) -> np.dtype[Any]:
    return np.dtype(
        [
            ("cells", "<f8", (shape.columns,)),
            ("probabilities", "<f8", (shape.classes,)),
            ("times", "<f8"),
            ("answered_at", "<f8"),
            ("serials", "<i8"),
            ("traits", "<f4", (shape.traits,)),
            ("words", "<f4", (shape.words,)),
            ("inputs", "<f4", (shape.outputs, len(shape.input_names))),
            ("shares", "<f4", (shape.classes,)),
            ("compared", "<f4"),
            ("ranks", "<f4"),
            ("lifts", "<f4"),
            ("streams", "<i4"),
            ("steps", "<i4"),
            ("baselines", "<i2", (2,)),
            ("known", "<i2"),
            ("flagged", "?"),
            ("check", "<i8"),
        ],
        align=True,
    )


def packed(entries: Records, shape: Shape, served: ServedRows, rows: Ints, numbers: Ints) -> bytes:
    """`numbers` are those of the rows' entries."""
    table = np.zeros(len(rows), row_type(shape))
    for name in _served_fields(table):
        table[name] = getattr(served, name).take(rows, 0)
    table["check"] = _shortfall(table, numbers)
    head = seal(Head(entries={name: entries[name] for name, _ in STORED_FIELDS}, shape=shape, rows=len(rows)))
    return b"".join((_LENGTH.pack(len(head)), head, table.view(np.uint8).data))


def rows_start(beginning: bytes) -> int:
    """From a page's first `LENGTH_BYTES`."""
    return LENGTH_BYTES + int.from_bytes(beginning[:LENGTH_BYTES], "big")


def read_head(beginning: bytes) -> tuple[Records, Shape, int]:
    """The entries, the rows' shape and their number. Raises Damaged."""
    head = unseal(beginning[LENGTH_BYTES : rows_start(beginning)], Head)
    entries = np.zeros(len(head["entries"]["number"]), ENTRY)
    for name, _ in STORED_FIELDS:
        entries[name] = head["entries"][name]
    return entries, head["shape"], head["rows"]


def are_sound(table: Records, numbers: Ints) -> Mask:
    sound: Mask = _shortfall(table, numbers) == 0
    return sound


def unpacked(table: Records, shape: Shape, input_names: list[str]) -> ServedRows:
    """An input that the rows lack is 0."""
    served = ServedRows(shape.outputs, len(input_names))
    for name in _served_fields(table):
        setattr(served, name, table[name].astype(getattr(served, name).dtype))
    served.is_remembered, served.stamps = np.ones(len(table), bool), np.zeros(len(table), np.int64)
    if list(shape.input_names) != input_names:
        served.inputs = np.zeros((len(table), shape.outputs, len(input_names)), np.float32)
        for column, name in enumerate(shape.input_names):
            if name in input_names:
                served.inputs[:, :, input_names.index(name)] = table["inputs"][:, :, column]
    return served


def _served_fields(table: Records) -> tuple[str, ...]:
    names: tuple[str, ...] = table.dtype.names[:-1]
    return names


def _shortfall(table: Records, numbers: Ints) -> Ints:
    missing: Ints = mixed(numbers + 1) - table.view("<i8").reshape(len(table), table.itemsize // 8).sum(axis=1)
    return missing
