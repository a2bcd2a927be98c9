"""Finds a stream that has fallen silent while the others go on, and labels that have stopped while events go on.

A gap is counted in events. Were gaps random with the mean m, one would pass k m with the chance exp(−k). In place of m
stands E[gap²] / 2 E[gap], which equals it then, and which is far longer for a stream that comes in runs.
"""

import math
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, grown, room_for
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.engine.observations import Answered, Names
from driftchain.service.monitoring.alarms import Moment
from driftchain.service.monitoring.inputs.faults import Fault
from driftchain.service.monitoring.inputs.routines import HOUR

Handle = tuple[int]  # a row: a stream's slot plus one, or LABELS
LABELS = 0
_GAPS, _TIMES_LONGEST = 17.0, 3.0  # a silence is so many usual gaps, or so many times the longest
_GAPS_IN_TIME = 9.0  # it must be long in time too, or another stream's burst would look like one
_MOST_GAPS, _LONGEST_POOLED = 60.0, 10.0
_SHORTEST = 200  # events
_NEARLY = 0.7  # of the way, for a stream to have fallen silent together with another
_FEWEST_GAPS, _MEMORY, _SHORT_MEMORY, _LONG_MEMORY = 50, 1000, 12, 20_000
_SHORT_WEIGHT = 0.6
_YOUNG_GAPS = 12  # the first few may all be from a busy hour
_ESTABLISHED = 1_000_000  # events, or half of all: one that has lived less may be of a kind that comes and goes
_OUTAGES_KEPT = 0.5 ** (1 / 250_000)  # at each event. Where streams often drop out, a silence must be longer
_CHECK_EVERY, _REMIND_EVERY = 8, 256
_PAUSES, _PAUSE_GAPS = 32, 50  # so many of the whole feed's pauses are kept, each at least so many gaps long

_FIELDS = (
    *("gaps", "first", "last", "last_time", "is_silent"),
    *("gap", "squares", "lately", "longest", "seconds"),  # fading
    "patience",
)
_PULSE: np.dtype[Any] = np.dtype((np.record, [(name, "f8") for name in _FIELDS]))
_FEED: np.dtype[Any] = np.dtype(
    (
        np.record,
        [(name, "f8") for name in ("rows", "check_at", "look_at", "time", "seconds", "paused", "outages")]
        + [(name, "f8") for name in ("gaps", "gap", "squares")]  # of all streams, each in its own mean gaps
        + [("pauses", "f8", (_PAUSES, 2))],
    )
)


class Saved(TypedDict):
    table: Floats  # the fields of a pulse, row after row
    feed: Floats
    label_delay: float


class SilenceWatch:
    name = "silence"

    def __init__(self, names: Names, saved: Saved | None = None) -> None:
        self._names, self.label_delay = names, saved["label_delay"] if saved else 0.0
        self._table: Any = np.array(saved["table"]).view(_PULSE) if saved else np.zeros(1, _PULSE)
        self._feed = np.array(saved["feed"]).view(_FEED) if saved else np.zeros(1, _FEED)

    def state(self) -> Saved:
        table, feed = self._table.view(np.float64), self._feed.view(np.float64)
        return {"table": table, "feed": feed, "label_delay": self.label_delay}

    def see(self, answered: Answered) -> Iterator[int]:
        """Stops at each event after which `faults` must be read."""
        if len(self._table) <= len(self._names.streams):
            self._table = grown(self._table, room_for(len(self._names.streams) + 1))
        arrays = answered.first, answered.times, answered.streams, answered.labels_before, self._table, self._feed
        at = -1
        while (at := _advance(at + 1, *arrays, self.label_delay)) < len(answered.items):
            yield at

    def retire_streams(self, slots: Ints) -> None:
        self._table[slots[slots + 1 < len(self._table)] + 1] = 0

    def faults(self) -> dict[Handle, Fault]:
        faults = {}
        for row in np.flatnonzero(self._table["is_silent"]).tolist():
            pulse = self._table[row]
            since, vagueness = Moment(float(pulse.last_time), int(pulse.last)), _GAPS_IN_TIME * float(pulse.seconds)
            if row == LABELS:
                faults[row,] = Fault("no_labels", None, None, since, vagueness=vagueness)
            else:
                share = 1 / (1 + float(pulse.gap))
                faults[row,] = Fault("silent", self._names.streams[row - 1], None, since, share, None, vagueness)
        return faults

    def ended(self, handle: Handle) -> None:
        pass

    def accept(self, handle: Handle) -> None:
        self._table[handle] = 0

    def toughen(self, handle: Handle) -> None:
        self._table["patience"][handle] = 2 * self._table["patience"][handle] + 1
        self._feed["outages"] += handle != (LABELS,)


@compiled
def _advance(
    start: int, first: int, times: Floats, streams: Ints, labels: Ints, table: Any, feeds: Any, label_delay: float
) -> int:
    feed = feeds[0]
    for at in range(start, len(streams)):
        serial, time, row = first + at, times[at], streams[at] + 1
        _note_time(feed, time, serial)
        has_changed = labels[at, 0] > 0 and _beat(table[LABELS], serial, time)
        if row != LABELS:
            _note_gap(feed, table[row], serial)
            has_changed |= _beat(table[row], serial, time)
        feed.outages *= _OUTAGES_KEPT
        feed.rows = max(feed.rows, row + 1)
        if serial >= feed.check_at:
            feed.check_at, silent, nearly = serial + max(_CHECK_EVERY, feed.rows // 2), False, 1.0
            for _ in range(2):
                for each in range(whole(feed.rows)):
                    pulse = table[each]
                    is_open = not pulse.is_silent and serial - pulse.last > nearly * _SHORTEST
                    needed = 1.0 if each == LABELS else nearly * max(feed.outages, 1.0)
                    if is_open and _progress(pulse, serial, time, _unevenness(feed) * (each != LABELS)) > needed:
                        pulse.is_silent = each != LABELS or not _was_paused(feed, pulse.last_time, time, label_delay)
                        has_changed |= pulse.is_silent > 0
                        nearly = _NEARLY if each != LABELS else nearly
                    silent |= pulse.is_silent > 0
                if nearly == 1:
                    break
            has_changed |= silent and serial >= feed.look_at
        if has_changed:
            feed.look_at = serial + _REMIND_EVERY
            return at
    return len(streams)


@jitable
def _note_gap(feed: Any, pulse: Any, serial: int) -> None:
    """All streams together show a daily cycle sooner than any one does."""
    if pulse.gaps >= _FEWEST_GAPS / 2 and not pulse.is_silent:
        gap = min((serial - pulse.last) / (pulse.gap + 1), _LONGEST_POOLED)
        feed.gaps = min(feed.gaps + 1, _LONG_MEMORY)
        feed.gap += (gap - feed.gap) / feed.gaps
        feed.squares += (gap * gap - feed.squares) / feed.gaps


@jitable
def _unevenness(feed: Any) -> Real:
    excess = feed.squares / (2 * feed.gap * feed.gap + 1e-9) - 1
    return max(excess - 1 / _FEWEST_GAPS - 2 / math.sqrt(feed.gaps + 1), 0.0)


@jitable
def _gaps_needed(doubt: float) -> Real:
    """`doubt` is the relative variance of their mean."""
    return (math.exp(_GAPS * min(doubt, 1.0)) - 1) / min(doubt, 1.0)


@jitable
def _beat(pulse: Any, serial: int, time: float) -> Real:
    """Returns whether that ends a silence, whose gap is then not learned."""
    was_silent = pulse.is_silent > 0
    if pulse.first == 0:
        pulse.first = serial + 1
    elif not was_silent:
        pulse.gaps += 1
        gap, weight = serial - pulse.last - 1, 1 / min(pulse.gaps, _MEMORY)
        pulse.gap += weight * (gap - pulse.gap)
        pulse.squares += weight * (gap * gap - pulse.squares)
        pulse.lately += (gap - pulse.lately) / _SHORT_MEMORY
        pulse.longest = max(pulse.longest * (1 - 1 / _LONG_MEMORY), gap)
        pulse.seconds += weight * (time - pulse.last_time - pulse.seconds) if time >= pulse.last_time else 0.0
        pulse.patience *= 1 - 1 / _MEMORY
    pulse.last, pulse.last_time, pulse.is_silent = serial, time, 0
    return was_silent


@jitable
def _progress(pulse: Any, serial: int, time: float, unevenness: float) -> Real:
    """Over 1 for a silence."""
    if pulse.gaps < _FEWEST_GAPS or pulse.last - pulse.first < min(pulse.last / 2, _ESTABLISHED):
        return 0.0
    if time - pulse.last_time < _GAPS_IN_TIME * pulse.seconds:
        return 0.0
    known, usual = min(pulse.gaps, 2 * _MEMORY), pulse.squares / (2 * pulse.gap + 1e-9)
    doubt, scale = 1 / known + (_YOUNG_GAPS / known) ** 2, max(usual, _SHORT_WEIGHT * pulse.lately)
    limit = _gaps_needed(doubt) * scale
    if pulse.longest > _SHORTEST:
        limit = min(limit, max(_TIMES_LONGEST * pulse.longest, 2 * _GAPS * pulse.gap))
    # Gaps that are more uneven than chance makes them have a mean that moves, as with the time of day.
    doubt += max(usual / (pulse.gap + 1) - 1 - 2 / math.sqrt(known), unevenness)
    limit = max(limit, min(_gaps_needed(doubt) * scale, max(_TIMES_LONGEST * pulse.longest, _MOST_GAPS * pulse.gap)))
    return (serial - pulse.last) / (max(limit, _SHORTEST) * (1 + pulse.patience))


@jitable
def _note_time(feed: Any, time: float, serial: int) -> None:
    gap = time - feed.time if feed.time and time >= feed.time else 0.0
    if gap > max(HOUR, _PAUSE_GAPS * feed.seconds):
        place = whole(feed.paused) % _PAUSES
        feed.pauses[place, 0], feed.pauses[place, 1], feed.paused = feed.time, time, feed.paused + 1
    feed.seconds += (min(gap, HOUR + _PAUSE_GAPS * feed.seconds) - feed.seconds) / min(serial + 1, _MEMORY)
    feed.time = time


@jitable
def _was_paused(feed: Any, since: float, now: float, label_delay: float) -> Real:
    """Whether the labels that are missing would be those of a time with no events. The delay is up to a tenth long."""
    for place in range(_PAUSES):
        began, ended = feed.pauses[place, 0], feed.pauses[place, 1]
        if label_delay and since - 0.9 * label_delay + HOUR >= began and now - label_delay - HOUR <= ended:
            return True
    return False
