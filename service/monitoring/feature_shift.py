"""How far each column's distribution has moved. It needs no labels.

A column is cut at eight values from a sample of it. Each cut has a bin of its own, so ties and text categories (as
hashes) need no special case, and a last bin holds the missing cells. The shift is Kuiper's distance between the
newest window and the mean of earlier ones: the largest change in the share of rows that fall in any run of bins.
Some columns always move, such as the weekday, so columns are ranked by how far they passed their own usual shift.
"""

import math
from itertools import accumulate
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown
from driftchain.models.compiled import compiled, jitable
from driftchain.service.engine.observations import Names

CUTS = 8
BINS = 2 * CUTS + 2
MISSING = BINS - 1
TOP_FEATURES = 5
_MIN_EVENTS, _MAX_EVENTS = 256, 8192
_SAMPLE = 48
_MEMORY_WINDOWS = 16
_CHANCE = 2.5  # times 1/√n; independent rows pass it in under one window in 1,000
_TIMES_USUAL = 1.5
_CROWDED = 0.6
# A move is said to be in one direction, or of missing cells, if that accounts for this share of it.
_MOSTLY, _MOSTLY_MISSING = 0.7, 0.6


class Saved(TypedDict):
    """Each array has a row for each column."""

    cuts: Floats
    sample: Floats
    counts: Floats  # by bin, in the open window
    shares: Floats  # by bin, in the earlier ones
    windows: Floats
    usual_shift: Floats
    events: int
    ranking: list[dict[str, Any]]


class FeatureShift:
    def __init__(self, names: Names, saved: Saved | None = None) -> None:
        self._names = names
        self._cuts = np.array(saved["cuts"]) if saved else np.zeros((0, CUTS))
        self._sample = np.array(saved["sample"]) if saved else np.zeros((0, _SAMPLE))
        self._counts = np.array(saved["counts"]) if saved else np.zeros((0, BINS))
        self._shares = np.array(saved["shares"]) if saved else np.zeros((0, BINS))
        self._windows = np.array(saved["windows"]) if saved else np.zeros(0)
        self._usual_shift = np.array(saved["usual_shift"]) if saved else np.zeros(0)
        self._events, self.ranking = (saved["events"], saved["ranking"]) if saved else (0, [])

    def state(self) -> Saved:
        return {
            "cuts": self._cuts,
            "sample": self._sample,
            "counts": self._counts,
            "shares": self._shares,
            "windows": self._windows,
            "usual_shift": self._usual_shift,
            "events": self._events,
            "ranking": self.ranking,
        }

    def cuts(self, columns: int) -> Floats:
        if columns > (had := len(self._cuts)):
            self._cuts, self._sample = grown(self._cuts, columns), grown(self._sample, columns)
            self._counts, self._shares = grown(self._counts, columns), grown(self._shares, columns)
            self._windows, self._usual_shift = grown(self._windows, columns), grown(self._usual_shift, columns)
            self.retire(np.arange(had, columns))
        return self._cuts

    def see(self, cells: Floats) -> None:
        cuts = self.cuts(cells.shape[1])
        while len(cells):
            part, cells = cells[: _MAX_EVENTS - self._events], cells[_MAX_EVENTS - self._events :]
            _count(part, self._events, cuts, self._counts, self._sample)
            self._events += len(part)
            # Without labels no step closes, and the metrics must move all the same.
            if self._events == _MAX_EVENTS:
                self.close_window()

    def close_window(self) -> None:
        """A window too small to judge stays open, and the last ranking stands."""
        if self._events < _MIN_EVENTS:
            return
        self._counts[:, MISSING] = self._events - self._counts.sum(axis=1)
        change, windows = self._counts / self._events - self._shares, self._windows
        running = np.ascontiguousarray(change.T).cumsum(axis=0)
        shifts = ((running.max(axis=0) - running.min(axis=0)) * (has_past := windows > 0)).round(4)
        # A column's first shift is taken as its usual one.
        np.copyto(self._usual_shift, shifts, where=np.isnan(self._usual_shift) & has_past)
        usual = self._usual_shift.round(4)
        self.ranking = [
            self._entry(column, change[column].tolist(), shifts.item(column), usual.item(column))
            for column in top_columns(shifts - usual, self._names)
        ]
        windows += 1
        weights = 1 / np.minimum(windows, _MEMORY_WINDOWS)
        self._usual_shift += has_past * weights * (shifts - self._usual_shift)
        self._shares += change * weights[:, None]
        self._cut_again()
        self._counts[:], self._events = 0, 0

    def retire(self, slots: Ints) -> None:
        slots = slots[slots < len(self._cuts)]
        self._counts[slots] = self._shares[slots] = self._windows[slots] = 0
        self._cuts[slots], self._sample[slots], self._usual_shift[slots] = np.inf, np.nan, np.nan

    def _cut_again(self) -> None:
        """A column with no cuts, or with most of its rows between two of them, gets new ones and starts afresh."""
        cuts, sample, shares, windows = self._cuts, self._sample, self._shares, self._windows
        stale = np.isinf(cuts[:, 0]) | (shares[:, :MISSING:2].max(axis=1) > _CROWDED)
        if len(columns := stale.nonzero()[0]):
            windows[columns] = shares[columns] = 0
            values = np.sort(sample[columns])
            counts = (values == values).sum(axis=1)
            chosen = values[np.arange(len(values))[:, None], counts[:, None] * np.arange(1, CUTS + 1) // (CUTS + 1)]
            cuts[columns[counts > 0]] = chosen[counts > 0]

    def _entry(self, column: int, change: list[float], shift: float, usual: float) -> dict[str, Any]:
        noise = math.sqrt((1 + 1 / self._windows.item(column)) / self._events)
        return {
            "feature": self._names.columns[column],
            "shift": shift,
            "usual": usual,
            "how": self._describe(column, change, shift),
            "stands_out": shift > max(_CHANCE * noise, _TIMES_USUAL * usual),
        }

    def _describe(self, column: int, change: list[float], shift: float) -> str:
        if abs(change[MISSING]) > _MOSTLY_MISSING * shift:
            return "missing more" if change[MISSING] > 0 else "missing less"
        if self._names.is_text[column]:
            return "categories"
        below = list(accumulate(change[:MISSING]))
        return "lower" if max(below) > _MOSTLY * shift else "higher" if -min(below) > _MOSTLY * shift else "spread"


def top_columns(sizes: Floats, names: Names) -> list[int]:
    """Largest first. A feature that holds both numbers and text has two columns, and only the first is listed."""
    columns: dict[str | None, int] = {}
    for column in (-sizes).argsort(kind="stable")[: 2 * TOP_FEATURES].tolist():
        if sizes[column] > 0:
            columns.setdefault(names.columns[column], column)
    return list(columns.values())[:TOP_FEATURES]


@jitable
def bin_of(value: float, cuts: Floats, column: int) -> int:
    """Even bins lie between cuts, and odd ones on them."""
    passed = reached = 0
    for cut in range(CUTS):
        passed += value > cuts[column, cut]
        reached += value >= cuts[column, cut]
    return MISSING if value != value else 2 * passed + (reached > passed)


@compiled
def _count(cells: Floats, seen: int, cuts: Floats, counts: Floats, sample: Floats) -> None:
    """Missing cells are left for the end, since a batch's width depends on how the input was cut."""
    for row in range(len(cells)):
        # Reservoir sampling, with a hash of the row's number in place of a random draw.
        number = seen + row
        place = number if number < _SAMPLE else (number * 2654435761 >> 7) % (number + 1)
        for column in range(cells.shape[1]):
            value = cells[row, column]
            if value == value:
                counts[column, np.uint64(bin_of(value, cuts, column))] += 1
                if place < _SAMPLE:
                    sample[column, place] = value
