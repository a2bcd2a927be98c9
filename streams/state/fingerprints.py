"""64 bits that stand for an event's content, so that a producer's retry is told from an id that is used again.

The order of the fields, the spelling of a number and fields with no value make no difference.
"""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.event import Event

Bits = NDArray[np.uint64]
_SPREAD, _STIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def fingerprint_rows(
    names: Sequence[str], name_indices: NDArray[np.int64], values: NDArray[np.float64], lengths: NDArray[np.int64]
) -> Bits:
    """For cells that are listed row after row, with `lengths` of them in each."""
    terms = _mix((_checksums(names) * _SPREAD)[name_indices] ^ values.view(np.uint64))
    terms[np.isnan(values)] = 0
    totals, ends = np.zeros(len(terms) + 1, np.uint64), np.cumsum(lengths)
    np.cumsum(terms, out=totals[1:])
    sums: Bits = totals[ends] - totals[ends - lengths]
    return sums


def fingerprint_events(events: Sequence[Event], of_features: Bits) -> list[int]:
    """A time counts only if the event states it: a retry is a new record, with a new timestamp."""
    times = np.array([event.states_time and (event.time or 0.0) for event in events], np.float64)
    labels = _checksums(["" if event.label is None else str(event.label) for event in events])
    fingerprints: list[int] = (of_features + _mix(times.view(np.uint64) ^ labels * _SPREAD)).tolist()
    return fingerprints


def _checksums(texts: Sequence[str]) -> Bits:
    checksum_of = {text: zlib.crc32(text.encode(errors="replace")) for text in set(texts)}
    return np.fromiter(map(checksum_of.__getitem__, texts), np.uint64, len(texts))


def _mix(bits: Bits) -> Bits:
    for _ in range(2):
        bits ^= bits >> np.uint64(32)
        bits *= _STIR
    return bits
