"""Event time: a clock that follows the events' timestamps and that a few wrong ones cannot move.

It closes the engine's steps, and it is how `backtest`, `send` and `check` tell which of a file's times to believe.
"""

import math
from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real
from driftchain.models.compiled import compiled, jitable, whole

WITNESSES = 5
MAJORITY = 3
# After this many events in a row that lie far behind the clock, it is the clock that is wrong.
PATIENCE = 32
_SEEN, _BEHIND, _IGNORED = range(3)


class Saved(TypedDict):
    now: float
    recent: Floats
    seen: int
    behind: int  # events in a row that were far behind
    ignored: int  # times that were not believed at first sight


class EventClock:
    """A time within `tolerance` ahead moves the clock at once. A longer jump needs three of the last five events."""

    def __init__(self, tolerance: float, saved: Saved | None = None) -> None:
        self._tolerance = float(tolerance)
        self.now = saved["now"] if saved else math.nan
        self._recent = np.array(saved["recent"]) if saved else np.full(WITNESSES, np.nan)
        self._counts = np.array([saved["seen"], saved["behind"], saved["ignored"]] if saved else [0, 0, 0])

    def state(self) -> Saved:
        seen, behind, ignored = self._counts.tolist()
        return {"now": self.now, "recent": self._recent, "seen": seen, "behind": behind, "ignored": ignored}

    @property
    def ignored(self) -> int:
        return int(self._counts[_IGNORED])

    def advance(self, times: Floats) -> Floats:
        """The clock after each record. A record that may not move it has the time NaN."""
        clocks = np.empty(len(times))
        self.now = _advance(times, self.now, self._recent, self._counts, self._tolerance, clocks, np.empty(WITNESSES))
        return clocks


@compiled
def _advance(
    times: Floats, now: float, recent: Floats, counts: Ints, tolerance: float, clocks: Floats, spare: Floats
) -> float:
    for index in range(len(times)):
        time = times[index]
        if abs(time) < math.inf:
            recent[counts[_SEEN] % WITNESSES] = time
            counts[_SEEN] += 1
            if abs(time - now) <= tolerance:
                now, counts[_BEHIND] = max(now, time), 0
            elif counts[_SEEN] >= MAJORITY:
                median = newest_median(recent, counts[_SEEN], whole(WITNESSES), spare)
                counts[_BEHIND] = counts[_BEHIND] + 1 if time < now else 0
                if now != now or median > now or counts[_BEHIND] >= PATIENCE:
                    now, counts[_BEHIND] = median, 0
                elif time > now:
                    counts[_IGNORED] += 1
        clocks[index] = now
    return now


@jitable
def newest_median(ring: Floats, seen: int, window: int, spare: Floats) -> Real:
    """The lower median of the newest of the `seen` times that have gone into the ring, by Hoare's selection."""
    count = min(seen, window)
    for age in range(count):
        spare[count - 1 - age] = ring[(seen - 1 - age) % len(ring)]
    low, middle, high = 0, (count - 1) // 2, count - 1
    while low < high:
        pivot, left, right = spare[middle], low, high
        while left <= right:
            while spare[left] < pivot:
                left += 1
            while spare[right] > pivot:
                right -= 1
            if left <= right:
                spare[left], spare[right] = spare[right], spare[left]
                left, right = left + 1, right - 1
        low, high = left if right < middle else low, right if middle < left else high
    return spare[middle]
