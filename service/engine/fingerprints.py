"""64 bits that stand for an id, a stream or an event's content.

Among the few hundred thousand that the join holds at once, two are the same about once in 10¹⁴ look-ups.
"""

import functools
import zlib

import msgspec
import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Real
from driftchain.models.compiled import compiled, jitable
from driftchain.streams.batch import Batch

SPREAD, _STIR = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9  # odd, and with no pattern in their bits
_LOW_HALF = 0xFFFFFFFF
_COMMA, _QUOTE, _BACKSLASH = b',"\\'


@jitable
def mixed(bits: Real) -> Real:
    """One to one, and each bit of the result depends on all."""
    bits = (bits ^ (bits >> 32 & _LOW_HALF)) * _STIR
    return (bits ^ (bits >> 32 & _LOW_HALF)) * _STIR


@functools.lru_cache(maxsize=1 << 16)
def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def keys_of(names: list[str | int] | list[str]) -> Ints:
    """A number and its digits have the same key. No key is 0."""
    keys = np.empty(len(names), np.int64)
    # As a JSON array, which is by far the quickest way to get them all into one buffer.
    _hash_elements(np.frombuffer(msgspec.json.encode(names), np.uint8), keys)
    return keys


def contents_of(batch: Batch, events: Ints, of_cells: Ints) -> Ints:
    """Of the events at these positions, so that a producer's retry is told from an id that is used again.

    The order of the fields, the spelling of a number and fields with no value make no difference. A time counts only
    if the event states it: a retry is a new record, with a new timestamp.
    """
    times = np.where(batch.states_time & ~np.isnan(batch.times), batch.times, 0.0)[events]
    labels = batch.labels[events].lookup([checksum(str(label)) for label in batch.labels.values], 0)
    contents: Ints = of_cells + mixed(times.view(np.int64) ^ labels * SPREAD)
    return contents


@compiled
def _hash_elements(array: NDArray[np.uint8], keys: Ints) -> None:
    """The quotes around a text do not count."""
    at = 1
    for element in range(len(keys)):
        key, is_quoted, is_escaped = SPREAD, False, False
        while is_quoted or (array[at] != _COMMA and at + 1 < len(array)):
            if array[at] == _QUOTE and not is_escaped:
                is_quoted = not is_quoted
            else:
                key = mixed(key ^ array[at])
            is_escaped, at = array[at] == _BACKSLASH and not is_escaped, at + 1
        keys[element], at = key | (key == 0), at + 1
