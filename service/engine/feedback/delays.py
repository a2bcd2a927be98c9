"""How long each class's labels take: a life table, with event time as the age.

A class's *incidence* at an age is its labels of that age over the events that have reached it. Plain counts would
make slow labels look rare, since the newest events have yet to grow that old. Summed over the ages, the incidence is
the share of all events that get this class's label.
"""

import math
from typing import Final, TypedDict

import numpy as np
from scipy.special import entr

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import jitable, whole

SHORTEST, BINS_PER_DOUBLING, BINS = 1 / 16, 8, 264  # in seconds; the last bin begins after 15 years
_UPPER = np.append(0.0, SHORTEST * 2 ** (np.arange(1, BINS) / BINS_PER_DOUBLING))
_MIDDLE = _UPPER * 2 ** (-0.5 / BINS_PER_DOUBLING)
LABELS, CORRECTIONS = range(2)  # the two tables. The first has the corrections too
MOST_CLASSES: Final = 256
# The table fades by half in so many labels that are not of the commonest class, or in their delay if that is longer.
HALF_LIFE = 256
# An age that few events have reached says little, so it counts as if this share of them had.
LEAST_EXPOSURE = 0.1
_LEAST_KEPT = 0.01
_MOST_POINTS, _MOST = 512, np.array([0.9])
# Two spans of ages, as shares of the oldest, whose incidences are compared; and the standard errors allowed for.
_LAST_AGES, _ERRORS = np.array([0.2, 0.5, 0.8]), 2.5


class Saved(TypedDict):
    arrivals: Floats  # since the last review: tables by classes by bins
    counts: Floats  # before it, fading
    exposure: Floats  # the events that have reached each age, fading alike
    reached: Floats  # the same, ever
    times: Floats  # with the next, how many events had come by each moment
    events: Floats


class Delays:
    def __init__(self, classes: int, saved: Saved | None = None) -> None:
        """It has room for so many classes."""
        self.arrivals, self._counts = np.zeros((2, 2, classes, BINS))
        self._exposure, self._reached = (
            np.array([saved["exposure"], saved["reached"]]) if saved else np.zeros((2, BINS))
        )
        self._times, self._events = (saved["times"], saved["events"]) if saved else np.zeros((2, 0))
        if saved:
            self.arrivals[:, : saved["arrivals"].shape[1]] = saved["arrivals"]
            self._counts[:, : saved["counts"].shape[1]] = saved["counts"]
        self._look_at(saved["counts"].shape[1] if saved else 0)

    def state(self, classes: int) -> Saved:
        return {
            "arrivals": self.arrivals[:, :classes],
            "counts": self._counts[:, : len(self.shares)],
            "exposure": self._exposure,
            "reached": self._reached,
            "times": self._times,
            "events": self._events,
        }

    @property
    def now(self) -> float:
        """At the last review."""
        return float(self._times[-1]) if len(self._times) else 0.0

    @property
    def events(self) -> float:
        """By then."""
        return float(self._events[-1]) if len(self._events) else 0.0

    def take_arrivals(
        self, now: float, first_time: float, events: int, classes: int, common: int, most_kept: float
    ) -> tuple[Floats, Floats, float]:
        """Returns each class's new labels, how many were to be expected, and what was kept of the older ones."""
        elapsed = now - self.now
        self._note_events(now, first_time, events)
        reached = np.interp(now - _MIDDLE, self._times, self._events, left=0)
        self._look_at(classes)
        new, expected = self.arrivals[LABELS, :classes].sum(axis=1), self._incidence @ (reached - self._reached)
        kept, is_rarer = 1.0, np.arange(classes) != common
        if rarer := new @ is_rarer:
            delay = self.quantiles(is_rarer, _MOST)[0]
            kept = 0.5 ** min(rarer / HALF_LIFE, max(elapsed, 0) / delay if 0 < delay < math.inf else math.inf, 1)
        kept = max(min(kept, most_kept), _LEAST_KEPT)
        self._counts[:, :classes] = kept * self._counts[:, :classes] + self.arrivals[:, :classes]
        self._exposure, self._reached = np.maximum(kept * self._exposure + reached - self._reached, 0), reached
        self.arrivals[:, :classes] = 0
        self._look_at(classes)
        return new, expected, kept

    def start_over(self, labels: Ints, ages: Floats) -> None:
        """As if these were all the labels so far."""
        self.arrivals[:] = self._counts[:] = 0
        np.add.at(self._counts[LABELS], (labels, _UPPER.searchsorted(ages).clip(max=BINS - 1)), 1)
        self._exposure = self._reached.copy()
        self._look_at(len(self.shares))

    def renumber_classes(self, sources: Ints) -> None:
        """`sources` holds each class's earlier number, or -1."""
        for table in self.arrivals, self._counts:
            moved = table[:, sources] * (sources >= 0)[:, None]
            table[:], table[:, : len(sources)] = 0, moved
        self._look_at(len(sources))

    def quantiles(self, classes: Mask, shares: Floats, table: int = LABELS) -> Floats:
        """The ages by which these shares of those classes' labels have come; infinite if they have none."""
        totals = (classes @ self._counts[table, : len(classes)] / self._at_risk).cumsum()
        return _UPPER[totals.searchsorted(shares * totals[-1])] if totals[-1] else np.full(len(shares), math.inf)

    def lateness(self) -> tuple[Floats, Floats, Floats]:
        """For each class against all the others: the chance that its label is the later; the evidence that it is,
        as the best log likelihood ratio for some age beyond which it is commoner; and the ratio of mean delays."""
        own = self._counts[LABELS, : len(self.shares)]
        others, sizes = own.sum(axis=0) - own, np.maximum(self.labels, 1e-9)
        other_sizes = np.maximum(sizes.sum() - sizes, 1e-9)
        chances = (own * (others.cumsum(axis=1) - others / 2)).sum(axis=1) / (sizes * other_sizes)
        used = own.any(axis=0)
        early, others_early = own[:, used].cumsum(axis=1), others[:, used].cumsum(axis=1)
        late, others_late = early[:, -1:] - early, others_early[:, -1:] - others_early
        gains = _fit(early, others_early) + _fit(late, others_late) - _fit(early[:, -1:], others_early[:, -1:])
        evidence = (gains * (late * others_early > early * others_late)).max(axis=1)
        return chances, evidence, (own @ _UPPER / sizes + SHORTEST) / (others @ _UPPER / other_sizes + SHORTEST)

    def has_the_oldest(self, label: int) -> bool:
        """Whether most labels are of this class, at the ages of the later half of its own."""
        totals = self._counts[LABELS, label].cumsum()
        later = self._counts[LABELS, : len(self.shares), totals.searchsorted(totals[-1] / 2) :].sum(axis=1)
        return bool(2 * later[label] > later.sum())

    def labels_on_their_way(self, classes: Mask) -> float:
        """Roughly, how many these classes get for the events that are younger than most of their delays."""
        young = self._events[-1] - np.interp(self.now - self.quantiles(classes, _MOST)[0], self._times, self._events)
        return float(young * (self.labels @ classes) / max(self._exposure[0], 1))

    def share_to_come(self, label: int) -> float:
        """At ages that no event has reached yet: at most this much, if the incidence goes on falling as it does."""
        cuts = (self._times[-1] - self._times[0]) * _LAST_AGES
        before, last = np.diff(np.interp(cuts, _UPPER, self._incidence[label].cumsum()))
        labels = np.diff(np.interp(cuts, _UPPER, self._counts[LABELS, label].cumsum()))[1]
        beyond = self._incidence[label, cuts[-1] < _UPPER].sum()
        if not before or beyond > last:
            return math.inf if last or beyond else 0.0
        ratio = last / before * (1 + _ERRORS / math.sqrt(1 + labels))
        return max(float(last * ratio / (1 - ratio) - beyond), 0.0) if ratio < 1 else math.inf

    def _look_at(self, classes: int) -> None:
        counts = self._counts[LABELS, :classes]
        self._at_risk = np.maximum(np.maximum(self._exposure, LEAST_EXPOSURE * self._exposure[0] + 1e-9), counts.sum(0))
        self._incidence = counts / self._at_risk
        self.shares: Floats = self._incidence.sum(axis=1)
        self.labels, self.corrections = self._counts[:, :classes].sum(axis=2)

    def _note_events(self, now: float, first_time: float, events: int) -> None:
        times, counts = self._times, self._events
        if not len(times) or times[0] < first_time:
            times, counts = np.array([first_time]), np.zeros(1)
        # A clock that was set back takes the later points with it.
        kept = np.arange(times.searchsorted(now, "right"))
        if len(kept) > _MOST_POINTS:
            kept = np.union1d(times.searchsorted(now - _UPPER).clip(max=len(kept) - 1), [0])
        self._times, self._events = np.append(times[kept], now), np.append(counts[kept], events)


def _fit(one: Floats, other: Floats) -> Floats:
    """The log likelihood of these two counts under their own proportions."""
    fit: Floats = entr(one + other) - entr(one) - entr(other)
    return fit


@jitable
def bin_of(age: float) -> Real:
    return min(max(whole(math.ceil(BINS_PER_DOUBLING * math.log2(age / SHORTEST))), 1), BINS - 1) if age > 0 else 0
