"""64 bits that stand for an id, a stream or an event's content.

Among the few hundred thousand that the join holds at once, two are the same about once in 10¹⁴ look-ups.
"""

import functools
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Ints, Real
from driftchain.models.compiled import compiled, jitable
from driftchain.streams.batch import Batch

SPREAD, _STIR = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9  # odd, and with no pattern in their bits
_LOW_HALF = 0xFFFFFFFF


@jitable
def mixed(bits: Real) -> Real:
    """One to one, and each bit of the result depends on all."""
    bits = (bits ^ (bits >> 32 & _LOW_HALF)) * _STIR
    return (bits ^ (bits >> 32 & _LOW_HALF)) * _STIR


@functools.lru_cache(maxsize=1 << 16)
def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def keys_of(names: Sequence[str | int]) -> Ints:
    """A number and its digits have the same key. No key is 0."""
    texts = list(map(str, names))
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    keys = np.fromiter(map(len, texts), np.int64, len(texts))
    _hash_texts(characters, keys)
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
def _hash_texts(characters: NDArray[np.uint32], lengths: Ints) -> None:
    """Overwrites each length with its text's key."""
    at = 0
    for text in range(len(lengths)):
        key = lengths[text] * SPREAD
        for _ in range(lengths[text]):
            key = mixed(key ^ characters[at])
            at += 1
        lengths[text] = key | (key == 0)
