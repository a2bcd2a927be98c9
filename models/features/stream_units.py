"""Brings a busy stream that sends a column in another unit, such as yen among euros, to the other streams' scale.

Left as it is, it would set the column's scale, on which the others' values would all look alike.
"""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, grown
from driftchain.models.features.map_fitting import varying_columns

BUSY_SHARE = 0.1
BUSY_WINDOWS = (32, 256, 2048)  # in rows: the stream may have only just come
COMMON_ROWS = 2048
JUDGED_ROWS = 64
FEWEST_VALUES = 16
SAMPLE_ROWS = 256
# To be in another unit, most of a stream's values must be this far from the others' usual size: in powers of ten, and
# in standard deviations of those powers.
LEAST_GAP, LEAST_SPREADS, OUTSIDE_SHARE = 1.5, 3.0, 0.7
LARGEST_GAP = 20.0  # no two units differ by more, and converting could overflow
# Where a jump in size comes with such a change in the classes' shares, the jump is the signal, and it stays.
TELLING_CHANGE = 0.3
_SPREAD_PER_MEDIAN = 1.48  # a normal distribution's standard deviation, over its median distance from the centre


class Saved(TypedDict):
    slots: Ints  # of the streams that have, or had, a unit of their own
    gaps: Floats  # those streams by columns
    watched: Mask  # the same: where the history holds values in such a unit, even if the stream has given it up
    doubts: Ints
    bounds: Floats  # for each column, the lowest and highest level that is in the common unit


class StreamUnits:
    """A level is log10 of a value's size. Zeros and missing values have none."""

    def __init__(self, saved: Saved | None = None) -> None:
        self._slots = saved["slots"] if saved else np.zeros(0, np.int64)
        self._gaps = saved["gaps"] if saved else np.zeros((0, 0))
        self._watched = saved["watched"] if saved else np.zeros((0, 0), bool)
        self._doubts = saved["doubts"] if saved else np.zeros((0, 0), np.int64)
        self._bounds = saved["bounds"] if saved else np.zeros((2, 0))

    def state(self) -> Saved:
        return {
            "slots": self._slots,
            "gaps": self._gaps,
            "watched": self._watched,
            "doubts": self._doubts,
            "bounds": self._bounds,
        }

    def __bool__(self) -> bool:
        return bool(len(self._slots))

    def converted(self, cells: Floats, streams: Ints) -> Floats:
        if self:
            cells = cells.copy()
            for slot, gaps in zip(self._slots.tolist(), self._gaps, strict=True):
                columns = np.flatnonzero(gaps)
                cells[np.ix_(streams == slot, columns)] *= 10.0 ** -gaps[columns]
        return cells

    def judge_step(self, converted: Floats, streams: Ints) -> bool:
        """Whether some stream, or all that set the common unit, have left the unit that they were taken to have."""
        cells = converted[:, : self._bounds.shape[1]]
        if not cells.size:
            return False
        # A stream with a unit of its own may no longer be busy, so the evidence against it adds up over steps.
        for doubts, slot in zip(self._doubts, self._slots.tolist(), strict=True):
            present, outside = self._count(_levels(cells[streams == slot]))
            np.maximum(doubts + 2 * outside - present, 0, out=doubts)
        groups = [streams == slot for slot in _busy(streams)] + ([~np.isin(streams, self._slots)] if self else [])
        has_left = any(self._is_outside(_levels(cells[rows.nonzero()[0][-JUDGED_ROWS:]])).any() for rows in groups)
        return has_left or bool(self and (self._doubts >= FEWEST_VALUES).any())

    def refitted(self, history: Floats, streams: Ints, labels: Ints, is_text: Mask) -> tuple[StreamUnits, Mask]:
        """The units that hold now, and the columns in which some stream has left the common unit or come back to it.

        Such a stream's older values in `history` are put into the unit that it has now.
        """
        units, changed = StreamUnits(), np.zeros(history.shape[1], bool)
        busy = [slot for rows in BUSY_WINDOWS for slot in _busy(streams[-rows:])]
        suspects = list(dict.fromkeys([*self._slots.tolist(), *busy]))
        # The common unit is that of the streams which are not known, or likeliest, to have their own.
        sets_unit = ~np.isin(streams, self._slots if self else busy[:1])
        if not suspects or len(sample := _even_sample(streams, sets_unit)) < FEWEST_VALUES:
            return units, changed
        levels = _levels(history[sample])
        levels[:, is_text | (np.count_nonzero(~np.isnan(levels), axis=0) < FEWEST_VALUES)] = np.nan
        usual = _medians(levels)
        reach = np.maximum(LEAST_GAP, LEAST_SPREADS * _SPREAD_PER_MEDIAN * _medians(np.abs(levels - usual)))
        units._bounds = np.array([usual - reach, usual + reach])

        shape = len(suspects), history.shape[1]
        before, watched = grown(self._gaps, *shape), grown(self._watched.copy(), *shape)
        gaps = before.copy()
        for number, slot in enumerate(suspects):
            rows = np.flatnonzero(streams == slot)
            if len(rows) < FEWEST_VALUES:  # too quiet of late to judge again
                continue
            newest = history[rows[-FEWEST_VALUES:]]
            # A value that never changes is a stuck sensor or a code for "missing", not a reading in another unit.
            is_odd = units._is_outside(_levels(newest), FEWEST_VALUES // 2) & varying_columns(newest)
            for column in np.flatnonzero(is_odd | watched[number]).tolist():
                own = _levels(history[rows, column])
                start = _last_change(own)
                if start and not watched[number, column] and _is_telling(labels[rows], start):
                    continue
                common = _levels(history[sets_unit & (streams != slot), column][-COMMON_ROWS:])
                common = common[np.abs(common - usual[column]) < reach[column]]
                gap = gaps[number, column] = _gap(own[start:], common)
                watched[number, column] = bool(gap or start)
                while start:
                    start, end = _last_change(own[:start]), start
                    history[rows[start:end], column] *= 10.0 ** (gap - _gap(own[start:end], common))
        units._slots, units._gaps, units._watched = np.array(suspects), gaps, watched
        units._doubts = np.zeros(gaps.shape, np.int64)
        units._keep(np.count_nonzero(watched, axis=1) > 0)
        return units, np.abs(gaps - before).max(axis=0) > LEAST_GAP

    def retire_streams(self, slots: Ints) -> None:
        self._keep(~np.isin(self._slots, slots))

    def _keep(self, stays: Mask) -> None:
        self._slots, self._gaps = self._slots[stays], self._gaps[stays]
        self._watched, self._doubts = self._watched[stays], self._doubts[stays]

    def _count(self, levels: Floats) -> tuple[Ints, Ints]:
        """For each column: its values, and those beyond the common unit on the side that has more."""
        below, above = (levels < self._bounds[0]).sum(axis=0), (levels > self._bounds[1]).sum(axis=0)
        return np.count_nonzero(~np.isnan(levels), axis=0), np.maximum(below, above)

    def _is_outside(self, levels: Floats, fewest: int = FEWEST_VALUES) -> Mask:
        present, outside = self._count(levels)
        return (present >= fewest) & (outside > OUTSIDE_SHARE * present)


def _levels(values: Floats) -> Floats:
    levels: Floats = np.log10(np.where(values == 0, np.nan, np.abs(values)))
    return levels


def _medians(values: Floats) -> Floats:
    """Of each column; NaN for one with no values."""
    middles = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0) // 2
    medians: Floats = np.sort(values, axis=0)[middles, np.arange(values.shape[1])]
    return medians


def _busy(streams: Ints) -> list[int]:
    """The busiest first."""
    counts = np.bincount(streams + 1)[1:]
    busy: list[int] = (counts >= max(FEWEST_VALUES, BUSY_SHARE * len(streams))).nonzero()[0].tolist()
    return sorted(busy, key=lambda slot: -counts[slot])


def _even_sample(streams: Ints, among: Mask) -> Ints:
    """Every stream's newest row, then every stream's next, and so on, so that each has the same say."""
    rows = np.flatnonzero(among)[::-1]
    order = np.argsort(streams[rows], kind="stable")
    ages = np.empty(len(rows), np.int64)
    ages[order] = np.arange(len(rows)) - np.searchsorted(streams[rows][order], streams[rows][order])
    return rows[np.argsort(ages, kind="stable")[:SAMPLE_ROWS]]


def _last_change(levels: Floats) -> int:
    """The first of the rows that are on the same scale as the newest."""
    present = levels[~np.isnan(levels)]
    if not len(present):
        return 0
    is_elsewhere = np.abs(levels - np.median(present[-FEWEST_VALUES:])) > LEAST_GAP
    votes = np.where(np.isnan(levels), 0, np.where(is_elsewhere, 1, -1))
    leads = np.cumsum(votes) - votes
    return int(np.argmax(leads)) if leads.max() >= FEWEST_VALUES // 2 else 0


def _is_telling(labels: Ints, start: int) -> bool:
    before, after = (np.bincount(part, minlength=labels.max() + 1) / len(part) for part in np.split(labels, [start]))
    return bool(np.abs(after - before).sum() / 2 > TELLING_CHANGE)


def _gap(own: Floats, common: Floats) -> float:
    """Units mostly differ by a whole power of ten, which is taken if the evidence allows it."""
    own = own[~np.isnan(own)]
    gap = float(np.median(own) - np.median(common)) if len(own) and len(common) else 0.0
    if not LEAST_GAP / 2 < abs(gap) < LARGEST_GAP:
        return 0.0
    error = 1.25 * float(common.std()) * (1 / len(own) + 1 / len(common)) ** 0.5
    return round(gap) if abs(gap - round(gap)) < 3 * error else gap
