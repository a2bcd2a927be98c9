"""Says when a wait for a label starts, and when it may end.

Ending a wait cannot be undone, and under `unlabelled_as` it teaches a label. So one event's time is only a vote: a
few events with a wrong clock, even in a row, are outvoted by the rest, and a real gap is followed once enough agree.
"""

import math
from typing import Any, TypedDict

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
]


class Saved(TypedDict):
    usual: float  # the median of the newest events' times; NaN until there are a few
    times: Floats  # a ring
    seen: int
    until_renewal: int
    # Events that put the first deadline in the past, and by how many they outnumber those that do not.
    witnesses: int
    lead: int


class WaitClock:
    """The functions below take its one `record`."""

    def __init__(self, wait: float, saved: Saved | None = None) -> None:
        self.record, self.times = np.zeros(1, _FIELDS), np.zeros(LONGEST_WINDOW)
        self.record["wait"], self.record["usual"] = wait, math.nan
        if saved:
            self.record[0] = (
                wait,
                saved["usual"],
                saved["seen"],
                saved["until_renewal"],
                saved["witnesses"],
                saved["lead"],
            )
            self.times[: len(saved["times"])] = saved["times"]

    def state(self) -> Saved:
        _, usual, seen, until_renewal, witnesses, lead = self.record[0].item()
        counts = {"seen": seen, "until_renewal": until_renewal, "witnesses": witnesses, "lead": lead}
        return {"usual": usual, "times": self.times[:seen], **counts}  # type: ignore[typeddict-item]

    @property
    def arrays(self) -> tuple[Any, Floats, Floats]:
        """The record, the times, and room to sort them."""
        return self.record, self.times, np.empty(LONGEST_WINDOW)

    @property
    def usual(self) -> float:
        return float(self.record["usual"][0])


@jitable
def deadline(clock: Any, time: float) -> Real:
    """A time that is behind the usual one, late or wrong, must not cut a wait short."""
    since = clock.usual if time != time or time < clock.usual else time
    return since + clock.wait if since == since else math.inf


@jitable
def vote(clock: Any, times: Floats, spare: Floats, time: float, first_deadline: float, waiting: int) -> Real:
    """Take an event's time. Returns how many of the waits that are due by that time may end now."""
    times[clock.seen % LONGEST_WINDOW] = time
    clock.seen += 1
    clock.until_renewal -= 1
    if clock.until_renewal < 0 and clock.seen >= FEWEST_WITNESSES:
        # No longer than the wait's own traffic, or the median would lag by a whole wait.
        window = min(min(max(waiting, SHORTEST_WINDOW), LONGEST_WINDOW), clock.seen)
        clock.usual, clock.until_renewal = newest_median(times, clock.seen, window, spare), window // 2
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
