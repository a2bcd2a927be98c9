"""Says when a wait for a label starts, and when it may end.

Ending a wait cannot be undone, and under `unlabelled_as` it teaches a label. So one event's time is only a vote: a
few events with a wrong clock, even in a row, are outvoted by the rest, and a real gap is followed once enough agree.
"""

import math
import statistics

from driftchain.models.arrays import State

FEWEST_WITNESSES, MOST_WITNESSES = 3, 1024
# Even a longer run of wrong times then ends only a few of the oldest waits for each of its events.
WAITS_PER_WITNESS = 4
SHORTEST_WINDOW, LONGEST_WINDOW = 31, 2 * MOST_WITNESSES - 1


class WaitClock:
    def __init__(self, wait: float, state: State | None = None) -> None:
        self._wait = wait
        state = state or {"usual": math.nan, "times": [], "until_renewal": 0, "witnesses": 0, "lead": 0}
        self.usual: float = state["usual"]  # the median of the newest events' times; NaN until there are a few
        self._times: list[float] = list(state["times"])
        self._until_renewal: int = state["until_renewal"]
        # Events that put the first deadline in the past, and by how many they outnumber those that do not.
        self._witnesses: int = state["witnesses"]
        self._lead: int = state["lead"]

    def state(self) -> State:
        return {
            "usual": self.usual,
            "times": self._times,
            "until_renewal": self._until_renewal,
            "witnesses": self._witnesses,
            "lead": self._lead,
        }

    def deadline(self, time: float | None) -> float:
        """A time that is behind the usual one, late or wrong, must not cut a wait short."""
        since = self.usual if time is None or time < self.usual else time
        return since + self._wait if since == since else math.inf

    def vote(self, time: float, first_deadline: float, waiting: int) -> int:
        """Take an event's time. Returns how many of the waits that are due by that time may end now."""
        self._times.append(time)
        self._until_renewal -= 1
        if self._until_renewal < 0 and len(self._times) >= FEWEST_WITNESSES:
            self._renew_usual(waiting)
        if time <= first_deadline:
            if self._lead:
                self._lead -= 1
                self._witnesses *= self._lead > 0
            return 0
        self._lead = min(self._lead + 1, MOST_WITNESSES)
        self._witnesses += 1
        # About so many waits are due by this time, and their events are who it must be weighed against.
        due = waiting * min((time - first_deadline) / self._wait, 1)
        return WAITS_PER_WITNESS * (self._witnesses >= min(max(due / 2, FEWEST_WITNESSES), MOST_WITNESSES))

    def caught_up(self) -> None:
        """No wait is due any more, so the next ones need witnesses of their own."""
        self._witnesses = self._lead = 0

    def _renew_usual(self, waiting: int) -> None:
        del self._times[:-LONGEST_WINDOW]
        # No longer than the wait's own traffic, or the median would lag by a whole wait.
        window = self._times[-max(waiting, SHORTEST_WINDOW) :]
        self.usual = statistics.median_low(window)
        self._until_renewal = len(window) // 2
