"""Sequential tests on the positive class alone, whose few errors would be lost among the other labels.

*Ranking.* If the probabilities are right, a positive is as many times likelier to be found at an event as that event's
lift. The alternative is that a share s of the positives falls on any event alike, whose likelihood ratio is
1 − s + s / lift. Where 1 / lift has been above 1 on average, as it is for a model that is too sure, it is scaled down.

*Rate.* Positives come r times as often as predicted. Each adds log r, and each event takes (r − 1) p off again.
"""

import math
from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.monitoring.climbs import CALM, note_peak, stretched
from driftchain.service.monitoring.ranking import RARE_SHARE

SIZES = (0.5, 0.99, 3.0, 0.25)  # s for the first tests, and r for the others
FIRST_RATE = 2
THRESHOLD, _USUAL_RATE = (10.7, 10.7, 12.0, 12.0), 0.01
# Answers are tested once the model has learned so many positives and lessons, and so many more have shown its habits.
_YOUNG_POSITIVES, _YOUNG_LESSONS, _FEWEST_POSITIVES = 16, 2000, 8
WINDOW_POSITIVES, RECENT_POSITIVES = 24, 256
_MEMORY = 500  # positives
# A model of a rare class keeps near its prior, so its lifts understate how well it ranks.
_SHARPENED, _LARGEST_SURPRISE = 1.15, 40.0
_IMAGINED_AS_PREDICTED, _LEEWAY = 10.0, 1.5

# Sums over lessons. From the ranks on, they are those of the positives.
LESSONS, POSITIVES, EXPECTED, RANKS, SERIALS, TIMES, _SURPRISES, _SQUARES, SUMS = range(9)
WATCH: np.dtype[Any] = np.dtype(
    (
        np.record,
        [(name, "f8") for name in ("alarmed", "heeds_from", "episode_labels", "positives", "lessons")]
        + [(name, "f8", len(SIZES)) for name in ("cusum", "peak", "peaks", "peak_height", "onset_time", "onset_serial")]
        + [(name, "f8", SUMS) for name in ("usual", "calm")]  # fading; and as they stood before any climb
        + [("run", "f8", (len(SIZES), SUMS)), ("window", "f8", SUMS)]
        + [("recent", "f8", (2 + FIRST_RATE, RECENT_POSITIVES))],  # serials, times, and each ranking test's log ratios
    )
)


@compiled
def advance(
    start: int,
    is_positive: Mask,
    expected: Floats,
    ranks: Singles,
    lifts: Singles,
    serials: Ints,
    times: Floats,
    events: Ints,
    is_even: bool,
    all: Any,
) -> int:
    """Take lessons from `start`, up to one that calls for an alarm or fills a window. Returns its position."""
    watch = all[0]
    for at in range(start, len(ranks)):
        watch.episode_labels += watch.alarmed
        watch.lessons += 1
        watch.positives += is_positive[at]
        if watch.heeds_from == math.inf and watch.positives >= _YOUNG_POSITIVES and watch.lessons >= _YOUNG_LESSONS:
            watch.heeds_from = events[at]
        if ranks[at] != ranks[at] or serials[at] < watch.heeds_from:
            continue
        surprise = min(np.float64(lifts[at]) ** -_SHARPENED, _LARGEST_SURPRISE) if is_positive[at] else 0.0
        lesson = is_positive[at], expected[at], np.float64(ranks[at]), surprise, serials[at], times[at]
        if watch.alarmed:
            _add(watch.window, *lesson)
            if max(watch.window[POSITIVES], watch.window[EXPECTED] / 2) >= WINDOW_POSITIVES:
                return at
            continue
        is_calm, crossed = True, False
        place = whole(watch.positives) % RECENT_POSITIVES
        # A common class whose labels are a fair sample is left to the tests on errors.
        is_on = not is_even or watch.calm[POSITIVES] < RARE_SHARE * watch.calm[LESSONS]
        for test in range(len(SIZES) if is_on and watch.calm[POSITIVES] >= _FEWEST_POSITIVES else 0):
            log_ratio = _log_ratio(watch.calm, test, is_positive[at], expected[at], np.float64(lifts[at]), surprise)
            if is_positive[at] and test < FIRST_RATE:
                watch.recent[0, place], watch.recent[1, place] = serials[at], times[at]
                watch.recent[2 + test, place] = log_ratio
            if watch.cusum[test] == 0:
                if log_ratio <= 0:
                    continue
                watch.onset_serial[test], watch.onset_time[test] = serials[at], times[at]
                for each in range(SUMS):
                    watch.run[test, each] = 0
            _add(watch.run[test], *lesson)
            watch.cusum[test] = max(watch.cusum[test] + log_ratio, 0.0)
            watch.peak[test] = max(watch.peak[test], watch.cusum[test])
            if watch.cusum[test] == 0:
                end_climb(watch, test)
            is_calm &= watch.cusum[test] < CALM
            crossed |= watch.cusum[test] > CALM and watch.cusum[test] > threshold(watch, test)
        _add(watch.usual, *lesson)
        if is_positive[at]:
            for each in range(len(watch.usual)):
                watch.usual[each] *= 1 - 1 / _MEMORY
                watch.calm[each] = watch.usual[each] if is_calm else watch.calm[each]
        if crossed:
            return at
    return len(ranks)


@jitable
def _add(
    sums: Floats, is_positive: bool, expected: float, rank: float, surprise: float, serial: int, time: float
) -> None:
    sums[LESSONS] += 1
    sums[EXPECTED] += expected
    if is_positive:
        sums[POSITIVES] += 1
        sums[RANKS] += rank
        sums[SERIALS] += serial
        sums[TIMES] += time
        sums[_SURPRISES] += surprise
        sums[_SQUARES] += surprise * surprise


@jitable
def threshold(watch: Any, test: int) -> Real:
    """Each positive is a chance of a false alarm, so a commoner class needs more evidence."""
    commoner = max(watch.calm[POSITIVES] / max(watch.calm[LESSONS], 1.0) / _USUAL_RATE, 1.0)
    return stretched(THRESHOLD[test] + math.log(commoner), watch.peak_height[test])


@jitable
def habit(calm: Floats) -> Real:
    """How many times as many positives as predicted are usual here, and so no sign of a change."""
    return (calm[POSITIVES] + _IMAGINED_AS_PREDICTED) / (calm[EXPECTED] + _IMAGINED_AS_PREDICTED)


@jitable
def _log_ratio(calm: Floats, test: int, is_positive: bool, expected: float, lift: float, surprise: float) -> Real:
    size = SIZES[test]
    if test >= FIRST_RATE:
        # Predictions wander with the luck of the last few positives, so a rate that has held gets some leeway.
        held = calm[POSITIVES] / calm[LESSONS] * lift / expected if expected else 1.0
        held = min(max(held, 1 / _LEEWAY), _LEEWAY)
        usual = max(habit(calm), held, 1.0) if size > 1 else min(habit(calm), held, 1.0)
        return (math.log(size) if is_positive else 0.0) - (size - 1) * expected * usual
    if not is_positive:
        return 0.0
    mean, squares = calm[_SURPRISES] / calm[POSITIVES], calm[_SQUARES] / calm[POSITIVES]
    usual = max(mean - math.sqrt(max(squares - mean * mean, 0.0) / calm[POSITIVES]), 1.0)
    return math.log(1 - size + size * surprise / usual)


@jitable
def end_climb(watch: Any, test: int) -> None:
    note_peak(watch.peak[test], watch.peaks, watch.peak_height, test)
    watch.cusum[test] = watch.peak[test] = 0
