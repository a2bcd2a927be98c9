"""Event time: a clock that follows the events' timestamps and that a few wrong ones cannot move."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, State
from driftchain.models.compiled import compiled

WITNESSES = 5
# After this many events in a row that lie far behind the clock, it is the clock that is wrong.
PATIENCE = 32


class EventClock:
    """A time within `tolerance` ahead moves the clock at once. A longer jump needs three of the last five events."""

    def __init__(self, tolerance: float, state: State | None = None) -> None:
        self._tolerance = tolerance
        self.now: float = state["now"] if state else np.nan
        self._recent: Floats = np.array(state["recent"]) if state else np.full(WITNESSES, np.nan)
        # Times seen, events in a row far behind, and times not believed at first sight.
        self._counts: Ints = np.array(state["counts"]) if state else np.zeros(3, np.int64)

    def state(self) -> State:
        return {"now": self.now, "recent": self._recent, "counts": self._counts}

    @property
    def ignored(self) -> int:
        return int(self._counts[2])

    def advance(self, times: Floats) -> Floats:
        """The clock after each record. A record that may not move it has the time NaN."""
        clocks = _advance(times, self.now, self._recent, self._counts, self._tolerance)
        self.now = float(clocks[-1]) if len(clocks) else self.now
        return clocks


@compiled
def _advance(times: Floats, now: float, recent: Floats, counts: Ints, tolerance: float) -> Floats:
    clocks = np.empty(len(times))
    for index, time in enumerate(times):
        if np.isfinite(time):
            recent[counts[0] % WITNESSES] = time
            counts[0] += 1
            if abs(time - now) <= tolerance:
                now, counts[1] = max(now, time), 0
            elif counts[0] >= 3:
                median = _low_median(recent[: counts[0]])
                counts[1] = counts[1] + 1 if time < now else 0
                if np.isnan(now) or median > now or counts[1] >= PATIENCE:
                    now, counts[1] = median, 0
                elif time > now:
                    counts[2] += 1
        clocks[index] = now
    return clocks


@compiled
def _low_median(times: Floats) -> float:
    median = np.inf
    for time in times:
        not_later = 0
        for other in times:
            not_later += other <= time
        if 2 * not_later >= len(times):
            median = min(median, time)
    return float(median)
