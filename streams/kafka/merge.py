"""Merges partitions by record time, so that in a backlog no stream runs ahead of the others."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from driftchain.streams.records import Partition, Record

CLOCK_SKEW_MS = 60_000
# Given the records that are held, says how many of each partition's go ahead whatever their times; usually none.
Precedence = Callable[[Mapping[Partition, list[Record]]], Mapping[Partition, int]]


class Merge:
    def __init__(self, precedence: Precedence | None = None) -> None:
        self._precedence = precedence
        self._records: dict[Partition, list[Record]] = {}
        self._times: dict[Partition, NDArray[np.int64]] = {}

    @property
    def holding(self) -> Collection[Partition]:
        return self._records.keys()

    def add(self, partition: Partition, records: list[Record], now_ms: float) -> None:
        times = np.array([record.timestamp for record in records], np.int64)
        # A record from the future goes with the one before it, or it would hold back all that follow.
        times[times > now_ms + CLOCK_SKEW_MS] = -1
        # A partition keeps its own order, whatever its times say.
        self._times[partition] = np.maximum.accumulate(np.concatenate([self._times.get(partition, times[:0]), times]))
        self._records[partition] = self._records.get(partition, []) + records

    def release(self, behind: Collection[Partition]) -> list[Record]:
        """The records that nothing unread can precede. `behind` are the partitions with more to read."""
        if not self._records or any(partition not in self._records for partition in behind):
            return []
        counts = self._precedence(self._records) if self._precedence else {}
        if not counts:
            horizon = min((self._times[partition][-1] for partition in behind), default=np.iinfo(np.int64).max)
            counts = {p: int(np.searchsorted(times, horizon, side="right")) for p, times in self._times.items()}
        released: list[Record] = []
        released_times = []
        for partition, count in sorted(counts.items()):
            records, times = self._records.pop(partition), self._times.pop(partition)
            released += records[:count]
            released_times.append(times[:count])
            if count < len(records):
                self._records[partition], self._times[partition] = records[count:], times[count:]
        return [released[index] for index in np.argsort(np.concatenate(released_times), kind="stable").tolist()]
