"""What an entity's row says of how often it came and of its labels, and how an event or a label changes that."""

import math
from typing import Any, Final

from driftchain.models.arrays import Singles
from driftchain.models.compiled import jitable
from driftchain.models.memory.quick_math import fading, quick_log

ACTIVITY_TRAITS: Final = 8
LABEL_TRAITS: Final = 6
RUN_TRAIT: Final = ACTIVITY_TRAITS + 2  # above 0 if the last label was positive

# In seconds: how long an event takes to fade from each count, to 1/e.
MINUTES, HOURS, DAYS = 900.0, 6 * 3600.0, 7 * 86_400.0
SHORTEST_GAP = 0.01
_PACE_RATE = _RECENT_RATE = 0.4
_KEEP_OF_LABELS = 1 - 1 / 8192
_MOST_EVENTS, _LONGEST_RUN = 0xFFFF, 0x7FFF
_STEPS_OF_SURPRISE, _LEAST_CHANCE = 1000, 1e-9
_LONG_AGO = 20.0  # the logarithm of fifteen years


@jitable
def read_activity(row: Any, time: float, out: Singles) -> None:
    gap = abs(time - row.time)
    out[0] = quick_log(1.0 + row.events)
    out[1] = minutes = math.sqrt(row.in_minutes * fading(gap, MINUTES))
    out[2] = hours = math.sqrt(row.in_hours * fading(gap, HOURS))
    out[3] = days = math.sqrt(row.in_days * fading(gap, DAYS))
    out[4] = (minutes + hours) / (1 + days)
    if row.events:
        out[5] = log_gap = quick_log(gap + SHORTEST_GAP)
        out[6] = row.pace + (_PACE_RATE if row.events > 1 else 1.0) * (log_gap - row.pace)
        out[7] = quick_log((max(row.age + time - row.time, 0.0) + SHORTEST_GAP) / row.events)


@jitable
def add_event(row: Any, time: float) -> None:
    """Events may come a little out of order, and one may have a wrong time. The size of a gap counts, not its sign."""
    shift = time - row.time
    gap = abs(shift)
    if row.events:
        row.pace += (_PACE_RATE if row.events > 1 else 1.0) * (quick_log(gap + SHORTEST_GAP) - row.pace)
        row.age += shift
    row.in_minutes = 1 + row.in_minutes * fading(gap, MINUTES)
    row.in_hours = 1 + row.in_hours * fading(gap, HOURS)
    row.in_days = 1 + row.in_days * fading(gap, DAYS)
    row.since_positive += shift
    row.since_run += shift
    if row.events == _MOST_EVENTS:
        row.age, row.events = row.age / 2, row.events // 2
    row.time, row.events = time, row.events + 1


@jitable
def read_labels(row: Any, time: float, usual_share: float, out: Singles, first: int) -> None:
    """Each trait is 0 for an entity with no labels."""
    shift = time - row.time
    out[first] = quick_log((row.positives + 0.5) / (row.labels * usual_share + 0.5))
    out[first + 1] = row.recent_share
    out[first + 2] = math.copysign(math.sqrt(abs(row.run)), row.run)
    out[first + 3] = _LONG_AGO - quick_log(1 + abs(row.since_positive + shift)) if row.positives else 0.0
    out[first + 4] = _LONG_AGO - quick_log(1 + abs(row.since_run + shift)) if row.run > 0 else 0.0
    out[first + 5] = row.surprise / _STEPS_OF_SURPRISE if row.run > 0 else 0.0


@jitable
def add_label(row: Any, time: float, is_positive: bool, chance: float) -> None:
    """`time` is that of the labelled event, and `chance` the probability of a positive that it was given, or NaN.

    A positive that the event's other fields did not explain is likelier to be this entity's doing.
    """
    if is_positive:
        row.surprise = 1 - _STEPS_OF_SURPRISE * quick_log(max(chance, _LEAST_CHANCE)) if chance == chance else 0.0
        row.since_positive = min(row.since_positive, row.time - time) if row.positives else row.time - time
        row.since_run = row.since_run if row.run > 0 else row.time - time
    row.run = min(max(row.run, 0) + 1, _LONGEST_RUN) if is_positive else max(min(row.run, 0) - 1, -_LONGEST_RUN)
    row.labels, row.positives = 1 + _KEEP_OF_LABELS * row.labels, is_positive + _KEEP_OF_LABELS * row.positives
    row.recent_share += _RECENT_RATE * (is_positive - row.recent_share)
