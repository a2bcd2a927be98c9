"""What the join lets go of: events and early labels past a limit, and waits that would never end."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask
from driftchain.service.engine.waiting.entry import DEAD, EARLY_LABEL, OPEN, Records
from driftchain.service.engine.waiting.join_rules import draw
from driftchain.service.engine.waiting.ledger import EARLY_LABELS, Ledger

# Events are ranked in bins of the logarithm of their score, so that thinning millions needs no sort.
_BINS_PER_DOUBLING, _LOWEST, _BINS = 256, -54, 256 * 120
_SAMPLED_TIMES = 65_536


def thin(ledger: Ledger, most: int, only_unlabelled: bool, is_even: bool) -> tuple[int, float]:
    """Keep `most` open events, by a hash of the id and never by their label. Returns how many went, and a rate.

    A stated wait is served in full to an even sample. Otherwise we cannot know how long labels take, so an event's
    chance to stay falls with its age: prompt labels all join, and slow ones still find a sample. The rate is then
    that of the oldest.
    """

    def ranked(part: Records) -> tuple[Ints, Ints, Ints]:
        places = np.flatnonzero((part["state"] == OPEN) & ((part["label"] < 0) | (not only_unlabelled)))
        ages = np.ones(len(places), np.int64) if is_even else ledger.tally["numbers"] - part["number"][places]
        bins = _BINS_PER_DOUBLING * (np.log2(draw(part["id"][places]) * ages) - _LOWEST)
        return places, bins.astype(np.int64), ages

    counts, oldest, dropped = np.zeros(_BINS, np.int64), 1, 0
    for _, part in ledger.parts():
        _, bins, ages = ranked(part)
        counts, oldest = counts + np.bincount(bins, minlength=_BINS), int(ages.max(initial=oldest))
    first_out = int(counts.cumsum().searchsorted(most, "right"))
    for first, part in ledger.parts():
        places, bins, _ = ranked(part)
        dropped += drop(ledger, first + places[bins >= first_out])
    return dropped, min(2 ** (first_out / _BINS_PER_DOUBLING + _LOWEST) / oldest, 1.0)


def drop(ledger: Ledger, places: Ints) -> int:
    ledger.note_changed(places)
    ledger.count(places, -1)
    ledger.entries["state"][places] = DEAD
    return len(places)


def drop_oldest_early_labels(ledger: Ledger, count: int) -> int:
    dropped = 0
    for first, part in ledger.parts():
        if dropped < count:
            dropped += drop(ledger, first + np.flatnonzero(part["state"] == EARLY_LABEL)[: count - dropped])
    return dropped


def expire_early_labels(ledger: Ledger, usual: float, wait: float) -> int:
    """One that is dated ahead of the events, as loaded history is, stays until its event comes or room runs out."""
    dropped, size = 0, 4096
    while (first := ledger.cursors[EARLY_LABELS]) < ledger.tally["size"] and usual == usual:
        part, size = ledger.entries[first : first + size], min(2 * size, 1 << 19)
        is_dated: Mask = (part["state"] == EARLY_LABEL) & (part["since"] <= usual)
        stays = np.append(is_dated & (part["since"] + wait >= usual), True)
        dropped += drop(ledger, first + is_dated[: stays.argmax()].nonzero()[0])
        ledger.cursors[EARLY_LABELS] += stays.argmax()
        if stays[:-1].any():
            break
    return dropped


def pull_in_waits(ledger: Ledger, usual: float, wait: float, before: int) -> None:
    """A long run of events dated far ahead would wait until that date, and hold back all behind them.

    Entries from the number `before` on may be the first after a real gap, which the usual time has yet to follow.
    """
    every, sample = 1 + ledger.tally["open"] // _SAMPLED_TIMES, list[Floats]()
    for _, part in ledger.parts():
        sample.append(part["since"][(part["state"] == OPEN) & (part["id"] % every == 0)])
    times = np.concatenate(sample)
    # A run of times that are far behind can move the usual time, but hardly most of those that wait.
    latest = max(usual, float(np.median(times[times == times])) if (times == times).any() else usual)
    for first, part in ledger.parts():
        places = np.flatnonzero((part["state"] == OPEN) & (part["since"] > latest + wait) & (part["number"] < before))
        ledger.note_changed(first + places)
        part["since"][places] = latest
