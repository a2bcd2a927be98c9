"""Sequential tests for more errors than the served probabilities promised: one for the model, one for each stream.

An answer given with confidence 1 − e should be wrong with probability e. The alternative is that a share s of the
answers that would have been right now go wrong. Its likelihood ratio is

    1 − s  for a right answer,        1 + s (1 − e) / e  for a wrong one,

and a sum of `climbs.py` runs for three values of s. A label feeds one stream's tests only, so false alarms are as rare
however many streams share the labels. Fewer errors than promised only lower the sums.

A fourth test, for the model alone, asks the same of the slow chain. It counts only if the served answers suffered too,
and not where a class is rare, since the chain's errors then follow that class's rate.

Where one class's labels come sooner, those at hand are no fair sample. Then e is the usual error of each one's class.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Real, Singles
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.monitoring.chain_witness import testify
from driftchain.service.monitoring.climbs import CALM, note_peak, stretched
from driftchain.service.monitoring.past_hours import note_loss
from driftchain.service.monitoring.ranking import RARE_SHARE
from driftchain.service.monitoring.scoring import best_of, log_loss

MODEL = 0  # the model's row in the table; a stream's row is its slot plus one
SPOILED_SHARES = (0.12, 0.4, 0.8, 0.2)
_LOG_RATIOS_IF_RIGHT = tuple(math.log(1 - share) for share in SPOILED_SHARES)
CHAIN = 3  # the last test; those before it are on the served answers
THRESHOLD = (14.8, 16.0)  # for the model and for a stream, as in every pair here
MIN_LABELS = (500, 50)
RECOVERY_WINDOW = (256, 48)
BLOCK_LABELS = 64
RECENT_LABELS = 1024
_MEMORY = (2000, 300)
_LEAST_ERROR_CHANCE = 0.02  # so that no handful of wrong labels is enough
_ERROR_SPREAD = 0.4  # the standard deviation of one answer's error, about
_SUFFERED = 0.25  # of the way from the calm level to the threshold
_CLASS_MEMORY, _FEWEST_OF_CLASS = 500, 30


def _record(fields: list[Any]) -> np.dtype[Any]:
    """Its fields are attributes, in Python as in compiled code."""
    return np.dtype((np.record, fields))


_PER_SHARE = ("cusum", "peak", "onset", "onset_time", "run_labels", "run_errors")
_SCALARS = (
    *("labels", "last_label", "alarmed"),
    *("loss", "error", "excess"),  # running means; excess is errors beyond those promised
    *("calm_loss", "calm_error", "calm_excess"),  # the same, as they stood before any sum began to climb
    *("window_labels", "window_loss", "window_errors"),  # towards recovery
)
_OF_EPISODES = (
    "heeds_from",  # a serial: earlier answers belong to an episode that was already raised
    "episode_labels",
    *("window_usual", "window_baseline"),  # the losses that the window's labels used to have, and the baseline's
    *("window_serials", "window_times"),  # sums
)
ROW = _record(
    [(name, "f8") for name in _SCALARS]
    + [(name, "f8", len(SPOILED_SHARES)) for name in (*_PER_SHARE, "onset_serial")]
    + [(name, "f8") for name in _OF_EPISODES]
)
TOTALS = _record(
    [(name, "f8") for name in ("labels", "streams", "alarms", "suffered", "block_labels", "block_loss", "block_errors")]
    + [(name, "f8", (2, len(SPOILED_SHARES))) for name in ("peaks", "peak_height")]
    + [(name, "f8") for name in ("block_baseline", "seen", "grown_at")]
)
RECENT = _record([("row", "f8"), ("log_ratio", "f8", len(SPOILED_SHARES)), ("serial", "f8"), ("time", "f8")])
CLASS = _record([(name, "f8") for name in ("labels", "error", "loss")])
Records = NDArray[Any]


@compiled
def advance(
    start: int,
    streams: Ints,
    answered_at: Floats,
    serials: Ints,
    events: Ints,
    wrong: Mask,
    confidence: Floats,
    loss: Floats,
    labels: Ints,
    margins: Floats,
    shares: Singles,
    is_even: bool,
    chain_record: Floats,
    table: Records,
    all_totals: Records,
    recent: Records,
    classes: Records,
    hours: Floats,
) -> tuple[int, bool]:
    """Take labels from `start`, up to one that fills a block or after which a test needs a look.

    Returns its position or the number of labels, and whether it was the second.
    """
    totals, model = all_totals[0], table[MODEL]
    for at in range(start, len(streams)):
        # With late labels, the answers of a model that knew next to nothing go on being scored for long.
        totals.seen += 1
        if totals.seen <= MIN_LABELS[0]:
            totals.grown_at = events[at]
        if confidence[at] == 0:
            continue
        row, serial, own_class = streams[at] + 1, serials[at], classes[labels[at]]
        stream, baseline = table[row], log_loss(np.float64(shares[at, labels[at]]))
        promised = 1 - confidence[at] if is_even else _class_error(own_class)
        usual_excess = max(_habit(model, _MEMORY[0]), _habit(stream, _MEMORY[1]) if row != MODEL else 0.0)
        # During an episode the chain's record must catch up, or its staleness would look like a second change.
        chain_wrong, chain_chance = testify(margins, at, labels[at], chain_record, totals.alarms > 0)
        entry = recent[whole(totals.labels) % RECENT_LABELS]
        entry.row, entry.serial, entry.time = row, serial, answered_at[at]
        is_news = serial >= max(model.heeds_from, stream.heeds_from)
        heeds_chain = is_even and best_of(shares, at)[1] < 1 - RARE_SHARE
        for test in range(CHAIN + 1):
            share = SPOILED_SHARES[test]
            erred, chance = (chain_wrong, chain_chance) if test == CHAIN else (wrong[at], promised + usual_excess)
            chance = min(max(chance, _LEAST_ERROR_CHANCE), 1.0)
            entry.log_ratio[test] = math.log(1 + share * (1 - chance) / chance) if erred else _LOG_RATIOS_IF_RIGHT[test]
            entry.log_ratio[test] *= is_news and (heeds_chain or test != CHAIN)
        note_loss(hours, answered_at[at], loss[at])
        totals.streams += row != MODEL and stream.labels == 0
        # An alarmed stream is already accounted for, and must not raise the model's alarm as well.
        counts_for_model = row == MODEL or not stream.alarmed
        decide = False
        for scope in range(2):
            if (scope == 0 and not counts_for_model) or (scope == 1 and row == MODEL):
                continue
            track = stream if scope else model
            track.labels += 1
            track.last_label = totals.labels
            track.episode_labels += track.alarmed
            if track.alarmed and serial >= track.heeds_from:
                track.window_labels += 1
                track.window_loss += loss[at]
                track.window_errors += wrong[at]
                track.window_usual += track.calm_loss if is_even else own_class.loss
                track.window_baseline += baseline
                track.window_serials += serial
                track.window_times += answered_at[at]
                decide |= track.window_labels >= RECOVERY_WINDOW[scope]
            elif is_news and not model.alarmed:
                if track.labels > MIN_LABELS[scope] and serial >= totals.grown_at:
                    decide |= _accumulate(track, scope, totals, entry, wrong[at])
                _remember(track, scope, loss[at], wrong[at], promised)
        totals.labels += 1
        if is_news and counts_for_model and not model.alarmed:
            own_class.labels += 1
            own_class.error += (wrong[at] - own_class.error) / min(own_class.labels, _CLASS_MEMORY)
            own_class.loss += (loss[at] - own_class.loss) / min(own_class.labels, _CLASS_MEMORY)
            if is_even and model.labels > MIN_LABELS[0] and serial >= totals.grown_at:
                totals.block_labels += 1
                totals.block_loss += loss[at]
                totals.block_errors += wrong[at]
                totals.block_baseline += baseline
        if decide or totals.block_labels >= BLOCK_LABELS:
            return at, decide
    return len(streams), False


@jitable
def _class_error(own: Any) -> Real:
    return min(own.error + 1 / (1 + own.labels), 1.0) if own.labels >= _FEWEST_OF_CLASS else 1.0


@jitable
def threshold(totals: Any, scope: int, test: int) -> Real:
    return stretched(THRESHOLD[scope], totals.peak_height[scope, test])


@jitable
def progress(track: Any, scope: int, totals: Any, test: int) -> Real:
    """0 at the calm level, and over 1 where the test calls for an alarm."""
    if test == CHAIN and totals.suffered < _SUFFERED:
        return 0.0
    return (track.cusum[test] - CALM) / (threshold(totals, scope, test) - CALM)


@jitable
def _habit(track: Any, memory: int) -> Real:
    """The share of errors beyond the promise that is usual here, and so no sign of a change."""
    noise = _ERROR_SPREAD / math.sqrt(1 + min(track.labels, 2.0 * memory))
    # A clear habit gets the benefit of the doubt. A faint one is mostly noise, and would only blunt the test.
    if track.calm_excess > 3 * noise:
        return max(track.calm_excess, track.excess) + noise
    return max(0.0, track.calm_excess - noise)


@jitable
def _accumulate(track: Any, scope: int, totals: Any, entry: Any, wrong: bool) -> bool:
    crossed = False
    for test in range(CHAIN if scope else CHAIN + 1):
        if track.cusum[test] == 0:
            track.onset[test], track.onset_time[test] = totals.labels, entry.time
            track.onset_serial[test] = entry.serial
            track.run_labels[test] = track.run_errors[test] = 0
        track.cusum[test] = max(0.0, track.cusum[test] + entry.log_ratio[test])
        track.peak[test] = max(track.peak[test], track.cusum[test])
        track.run_labels[test] += 1
        track.run_errors[test] += wrong
        if track.cusum[test] == 0 or (test == CHAIN and track.run_labels[test] > RECENT_LABELS):
            end_climb(track, scope, totals, test)
        elif track.cusum[test] > CALM:
            if scope == 0 and test != CHAIN:
                totals.suffered = max(totals.suffered, progress(track, scope, totals, test))
            crossed |= progress(track, scope, totals, test) > 1
    return crossed


@jitable
def end_climb(track: Any, scope: int, totals: Any, test: int) -> None:
    note_peak(track.peak[test], totals.peaks[scope], totals.peak_height[scope], test)
    track.cusum[test] = track.peak[test] = 0
    if scope == 0 and test == CHAIN:
        totals.suffered = 0


@jitable
def _remember(track: Any, scope: int, loss: float, wrong: bool, promised: float) -> None:
    weight = 1 / min(track.labels, _MEMORY[scope])
    track.loss += weight * (loss - track.loss)
    track.error += weight * (wrong - track.error)
    track.excess += weight * (wrong - promised - track.excess)
    for test in range(CHAIN):
        if track.cusum[test] >= CALM:
            return
    track.calm_loss, track.calm_error, track.calm_excess = track.loss, track.error, track.excess
