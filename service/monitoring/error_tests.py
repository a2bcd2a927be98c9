"""Sequential tests for more errors than the served probabilities promised: one for the model, one for each stream.

An answer given with confidence 1 − e should be wrong with probability e. The alternative is that a share s of the
answers that would have been right now go wrong. Its likelihood ratio is

    1 − s  for a right answer,        1 + s (1 − e) / e  for a wrong one,

and Page's CUSUM, sum ← max(0, sum + log ratio), runs for three values of s. With honest probabilities a sum starts a
climb to h at most once in exp(h) labels. A label feeds one stream's tests only, so that bound holds for the whole
model, however many streams share the labels. Fewer errors than promised only lower the sums.

A fourth test, for the model alone, asks the same of the slow chain. It counts only if the served answers suffered too.

Real errors come in bunches, which makes high peaks commoner than exp(−h). The mean height of past peaks measures by
how much, and the threshold stretches to match.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftchain.models.arrays import Floats, Ints, Mask, Real
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.service.monitoring.chain_witness import testify

MODEL = 0  # the model's row in the table; a stream's row is its slot plus one
SPOILED_SHARES = (0.12, 0.4, 0.8, 0.2)
_LOG_RATIOS_IF_RIGHT = tuple(math.log(1 - share) for share in SPOILED_SHARES)
CHAIN = 3  # the last test; those before it are on the served answers
THRESHOLD = (14.0, 16.0)  # for the model and for a stream, as in every pair here
MIN_LABELS = (500, 50)
RECOVERY_WINDOW = (256, 48)
BLOCK_LABELS = 64
RECENT_LABELS = 1024
_MEMORY = (2000, 300)
_LEAST_ERROR_CHANCE = 0.02  # so that no handful of wrong labels is enough
_ERROR_SPREAD = 0.4  # the standard deviation of one answer's error, about
_CALM = 3.0  # a peak counts from here
_SUFFERED = 0.25  # of the way from there to the threshold
_PEAK_MEMORY = 100
_PRIOR_PEAKS = 8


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
ROW = _record([(name, "f8") for name in _SCALARS] + [(name, "f8", len(SPOILED_SHARES)) for name in _PER_SHARE])
TOTALS = _record(
    [(name, "f8") for name in ("labels", "streams", "alarms", "suffered", "block_labels", "block_loss", "block_errors")]
    + [(name, "f8", (2, len(SPOILED_SHARES))) for name in ("peaks", "peak_height")]
)
# Where a block's labels, loss and errors stand among the totals.
BLOCK = slice(first := list(TOTALS.names or ()).index("block_labels"), first + 3)
RECENT = _record([("row", "f8"), ("log_ratio", "f8", len(SPOILED_SHARES))])
Records = NDArray[Any]


@compiled
def advance(
    start: int,
    streams: Ints,
    times: Floats,
    wrong: Mask,
    confidence: Floats,
    loss: Floats,
    labels: Ints,
    margins: Floats,
    chain_record: Floats,
    table: Records,
    all_totals: Records,
    recent: Records,
) -> tuple[int, bool]:
    """Take labels from `start`, up to one that fills a block or after which a test needs a look.

    Returns its position or the number of labels, and whether it was the second.
    """
    totals, model = all_totals[0], table[MODEL]
    for at in range(start, len(streams)):
        if confidence[at] == 0:
            continue
        row = streams[at] + 1
        stream = table[row]
        promised = 1 - confidence[at]
        usual_excess = max(_habit(model, _MEMORY[0]), _habit(stream, _MEMORY[1]) if row != MODEL else 0.0)
        # During an episode the chain's record must catch up, or its staleness would look like a second change.
        chain_wrong, chain_chance = testify(margins, at, labels[at], chain_record, totals.alarms > 0)
        entry = recent[whole(totals.labels) % RECENT_LABELS]
        entry.row = row
        for test in range(CHAIN + 1):
            share = SPOILED_SHARES[test]
            erred, chance = (chain_wrong, chain_chance) if test == CHAIN else (wrong[at], promised + usual_excess)
            chance = min(max(chance, _LEAST_ERROR_CHANCE), 1.0)
            entry.log_ratio[test] = math.log(1 + share * (1 - chance) / chance) if erred else _LOG_RATIOS_IF_RIGHT[test]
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
            if track.alarmed:
                track.window_labels += 1
                track.window_loss += loss[at]
                track.window_errors += wrong[at]
                decide |= track.window_labels >= RECOVERY_WINDOW[scope]
            elif not model.alarmed:
                if track.labels > MIN_LABELS[scope]:
                    decide |= _accumulate(track, scope, totals, entry.log_ratio, wrong[at], times[at])
                _remember(track, scope, loss[at], wrong[at], promised)
        totals.labels += 1
        if counts_for_model and not model.alarmed and model.labels > MIN_LABELS[0]:
            totals.block_labels += 1
            totals.block_loss += loss[at]
            totals.block_errors += wrong[at]
        if decide or totals.block_labels >= BLOCK_LABELS:
            return at, decide
    return len(streams), False


@jitable
def threshold(totals: Any, scope: int, test: int) -> Real:
    """Above the calm level, peaks of an honest sum have a mean height of 1."""
    return _CALM + (THRESHOLD[scope] - _CALM) * max(1.0, totals.peak_height[scope, test])


@jitable
def progress(track: Any, scope: int, totals: Any, test: int) -> Real:
    """0 at the calm level, and over 1 where the test calls for an alarm."""
    if test == CHAIN and totals.suffered < _SUFFERED:
        return 0.0
    return (track.cusum[test] - _CALM) / (threshold(totals, scope, test) - _CALM)


@jitable
def _habit(track: Any, memory: int) -> Real:
    """The share of errors beyond the promise that is usual here, and so no sign of a change."""
    noise = _ERROR_SPREAD / math.sqrt(1 + min(track.labels, 2.0 * memory))
    # A clear habit gets the benefit of the doubt. A faint one is mostly noise, and would only blunt the test.
    if track.calm_excess > 3 * noise:
        return max(track.calm_excess, track.excess) + noise
    return max(0.0, track.calm_excess - noise)


@jitable
def _accumulate(track: Any, scope: int, totals: Any, log_ratios: Floats, wrong: bool, time: float) -> bool:
    crossed = False
    for test in range(CHAIN if scope else CHAIN + 1):
        if track.cusum[test] == 0:
            track.onset[test], track.onset_time[test] = totals.labels, time
            track.run_labels[test] = track.run_errors[test] = 0
        track.cusum[test] = max(0.0, track.cusum[test] + log_ratios[test])
        track.peak[test] = max(track.peak[test], track.cusum[test])
        track.run_labels[test] += 1
        track.run_errors[test] += wrong
        if track.cusum[test] == 0 or (test == CHAIN and track.run_labels[test] > RECENT_LABELS):
            end_climb(track, scope, totals, test)
        elif track.cusum[test] > _CALM:
            if scope == 0 and test != CHAIN:
                totals.suffered = max(totals.suffered, progress(track, scope, totals, test))
            crossed |= progress(track, scope, totals, test) > 1
    return crossed


@jitable
def end_climb(track: Any, scope: int, totals: Any, test: int) -> None:
    if track.peak[test] > _CALM:
        totals.peaks[scope, test] += 1
        usual = max(1.0, totals.peak_height[scope, test])
        # Capped, so that one real change does not deafen the test to the next.
        height = min(track.peak[test] - _CALM, 6 * usual)
        weight = 1 / min(totals.peaks[scope, test] + _PRIOR_PEAKS, _PEAK_MEMORY)
        totals.peak_height[scope, test] += weight * (height - totals.peak_height[scope, test])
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
        if track.cusum[test] >= _CALM:
            return
    track.calm_loss, track.calm_error, track.calm_excess = track.loss, track.error, track.excess
