"""Says when a wait for a label starts, and when it may end.

Ending a wait cannot be undone, and under `unlabelled_as` it teaches a label. So one event's time is only a vote: a
few events with a wrong clock, even in a row, are outvoted by the rest, and a real gap is followed once enough agree.
"""

import math
from typing import Any, TypedDict, cast

import numpy as np

from driftchain.models.arrays import Floats, Real
from driftchain.models.compiled import jitable
from driftchain.service.engine.event_time import newest_median

FEWEST_WITNESSES, MOST_WITNESSES = 3, 1024
# Even a longer run of wrong times then ends only a few of the oldest waits for each of its events.
WAITS_PER_WITNESS = 4
SHORTEST_WINDOW, LONGEST_WINDOW = 31, 2 * MOST_WITNESSES - 1

_FIELDS = [
    ("wait", "f8"),
    ("usual", "f8"),
    ("seen", "i8"),
    ("until_renewal", "i8"),
    ("witnesses", "i8"),
    ("lead", "i8"),
    ("renewed_at", "i8"),
    ("outvoted_to", "i8"),
    ("floor", "f8"),
]


class Saved(TypedDict):
    usual: float  # the median of the newest events' times; NaN until there are a few
    times: Floats  # a ring
    seen: int
    until_renewal: int
    # Events that put the first deadline in the past, and by how many they outnumber those that do not.
    witnesses: int
    lead: int
    # Counts of entries. Those below the second are older than all the times behind `usual`, which can so judge theirs.
    renewed_at: int
    outvoted_to: int
    floor: float  # the time of the last that was judged


class WaitClock:
    """The functions below take its one `record`."""

    def __init__(self, wait: float, saved: Saved | None = None) -> None:
        self.record, self.times = np.zeros(1, _FIELDS), np.zeros(LONGEST_WINDOW)
        self.record["wait"], self.record["usual"], self.record["floor"] = wait, math.nan, -math.inf
        if saved:
            for name, _ in _FIELDS[1:]:
                self.record[name] = saved[name]  # type: ignore[literal-required]
            self.times[: len(saved["times"])] = saved["times"]

    def state(self) -> Saved:
        fields = {name: self.record[name].item() for name, _ in _FIELDS[1:]}
        return cast(Saved, fields | {"times": self.times[: fields["seen"]]})

    @property
    def arrays(self) -> tuple[Any, Floats, Floats]:
        """The record, the times, and room to sort them."""
        return self.record, self.times, np.empty(LONGEST_WINDOW)

    @property
    def usual(self) -> float:
        return float(self.record["usual"][0])


@jitable
def start_of_wait(clock: Any, time: float) -> Real:
    """A time that is behind the usual one, late or wrong, must not cut a wait short."""
    return clock.usual if time != time or time < clock.usual else time


@jitable
def take_time(clock: Any, times: Floats, spare: Floats, time: float, waiting: int, entries: int) -> Real:
    """Take an event's time. Returns the count of entries whose times may now be judged."""
    times[clock.seen % LONGEST_WINDOW] = time
    clock.seen += 1
    clock.until_renewal -= 1
    if clock.until_renewal >= 0 or clock.seen < FEWEST_WITNESSES:
        return 0
    # No longer than the wait's own traffic, or the median would lag by a whole wait.
    window = min(min(max(waiting, SHORTEST_WINDOW), LONGEST_WINDOW), clock.seen)
    clock.usual, clock.until_renewal = newest_median(times, clock.seen, window, spare), window // 2
    judged, clock.outvoted_to, clock.renewed_at = clock.outvoted_to, clock.renewed_at, entries
    return judged


@jitable
def judged(clock: Any, since: float) -> Real:
    """Waits end in the order of arrival, so one that began far ahead of its neighbours would hold back all the rest."""
    likely = max(clock.usual, clock.floor)
    clock.floor = since if since <= likely + clock.wait / 10 else likely
    return clock.floor


@jitable
def vote(clock: Any, time: float, first_deadline: float, waiting: int) -> Real:
    """Returns how many of the waits that are due by this event's time may end now."""
    if time <= first_deadline:
        clock.lead = max(clock.lead - 1, 0)
        clock.witnesses *= clock.lead > 0
        return 0
    clock.lead = min(clock.lead + 1, MOST_WITNESSES)
    clock.witnesses += 1
    # About so many waits are due by this time, and their events are who it must be weighed against.
    due = waiting * min((time - first_deadline) / clock.wait, 1.0)
    return WAITS_PER_WITNESS * (
        clock.witnesses >= FEWEST_WITNESSES and clock.witnesses >= min(due / 2, 1.0 * MOST_WITNESSES)
    )
