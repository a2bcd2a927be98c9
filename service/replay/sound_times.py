"""Which of a file's times to believe: those that the engine's clock, run on ahead, comes to agree with.

A few rows dated next year would otherwise release every delayed label early, and make all after them look unsorted.
"""

import math

import numpy as np

from driftchain.models.arrays import Floats
from driftchain.models.compiled import compiled
from driftchain.service.engine.event_time import MAJORITY, PATIENCE, WITNESSES, EventClock
from driftchain.streams.batch import Batch
from driftchain.streams.event import LABEL

# How many events on the clock is read. By the far one it has come back from a run of a thousand wrong times.
_NEAR, _FAR = WITNESSES - 1, 1024 + PATIENCE
_LAST, _LATEST, _LONGEST_GAP = range(3)


def event_times(batch: Batch) -> Floats:
    """NaN for a label message too."""
    return np.where(batch.kinds == LABEL, np.nan, batch.times)


class SoundTimes:
    def __init__(self, tolerance: float) -> None:
        self._tolerance, self._clock = float(tolerance), EventClock(tolerance)
        self._times, self._clocks = np.zeros(0), np.zeros(0)  # of the undecided events
        self._believed = np.array([math.nan, -math.inf, tolerance])

    def add(self, times: Floats, is_last: bool = False) -> Floats:
        """For the next events that can be decided: each one's time, or the last sound one. None may be NaN."""
        times, clocks = np.append(self._times, times), np.append(self._clocks, self._clock.advance(times))
        count = _believe(times, clocks, is_last, self._tolerance, self._believed)
        self._times, self._clocks = times[count:], clocks[count:]
        return times[:count]


@compiled
def _believe(times: Floats, clocks: Floats, is_last: bool, tolerance: float, believed: Floats) -> int:
    """Overwrites the times that are not believed, and returns how many are decided."""
    end = len(times) - 1
    for at in range(len(times)):
        time, last = times[at], believed[_LAST]
        if not time <= last + tolerance:
            # Only a gap that is longer than any before is worth waiting for the far reading.
            gap = time - believed[_LATEST] if last == last else 0.0
            farthest = at + (_FAR if gap > believed[_LONGEST_GAP] else _NEAR)
            if farthest > end and not is_last:
                return at
            near = clocks[min(at + _NEAR, end)]
            if at + MAJORITY <= len(times) and time > min(near, clocks[min(farthest, end)]) + tolerance:
                time = last if last == last else near
            else:
                believed[_LONGEST_GAP] = max(believed[_LONGEST_GAP], gap)
        times[at] = believed[_LAST] = time
        believed[_LATEST] = max(believed[_LATEST], time)
    return len(times)
