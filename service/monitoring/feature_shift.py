"""How far each column's distribution has moved. It needs no labels.

A column is cut at eight values from a sample of it. Each cut has a bin of its own, so ties and text categories (as
hashes) need no special case, and a last bin holds the missing cells. The shift is Kuiper's distance between the
newest window and the mean of earlier ones: the largest change in the share of rows that fall in any run of bins.
Some columns always move, such as the weekday, so columns are ranked by how far they passed their own usual shift.
"""

from typing import Any

import numpy as np

from driftchain.models.arrays import Floats, Ints, State, grown
from driftchain.models.compiled import compiled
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
# For each array: the shape of one column's entry, and what an unused one holds.
_ARRAYS = {
    "cuts": ((CUTS,), np.inf),
    "sample": ((_SAMPLE,), np.nan),
    "counts": ((BINS,), 0.0),
    "shares": ((BINS,), 0.0),
    "windows": ((), 0.0),
    "usual_shift": ((), np.nan),
}


class FeatureShift:
    def __init__(self, names: Names, state: State | None = None) -> None:
        self._names = names
        self._arrays: dict[str, Floats] = {
            name: np.array(state[name]) if state else np.zeros((0, *shape)) for name, (shape, _) in _ARRAYS.items()
        }
        self._events: int = state["events"] if state else 0
        self.ranking: list[dict[str, Any]] = state["ranking"] if state else []

    def cuts(self, columns: int) -> Floats:
        if columns > len(self._arrays["cuts"]):
            self._arrays = {name: grown(self._arrays[name], columns, fill=fill) for name, (_, fill) in _ARRAYS.items()}
        return self._arrays["cuts"]

    def see(self, cells: Floats) -> None:
        cuts = self.cuts(cells.shape[1])
        while len(cells):
            part, cells = cells[: _MAX_EVENTS - self._events], cells[_MAX_EVENTS - self._events :]
            _count(part, self._events, cuts, self._arrays["counts"], self._arrays["sample"])
            self._events += len(part)
            # Without labels no step closes, and the metrics must move all the same.
            if self._events == _MAX_EVENTS:
                self.close_window()

    def close_window(self) -> None:
        """A window too small to judge stays open, and the last ranking stands."""
        if self._events < _MIN_EVENTS:
            return
        _, _, counts, shares, windows, usual_shift = self._arrays.values()
        counts[:, MISSING] = self._events - counts.sum(axis=1)
        change = counts / self._events - shares
        running = np.cumsum(change, axis=1)
        shifts = np.where(windows > 0, running.max(axis=1) - running.min(axis=1), 0).round(4)
        noise = np.sqrt((1 + 1 / np.maximum(windows, 1)) / self._events)
        # A column's first shift is taken as its usual one.
        usual_shift[:] = np.where(np.isnan(usual_shift) & (windows > 0), shifts, usual_shift)
        usual = usual_shift.round(4)
        self.ranking = [
            {
                "feature": self._names.columns[column],
                "shift": float(shifts[column]),
                "usual": float(usual[column]),
                "how": self._describe(column, change[column], float(shifts[column])),
                "stands_out": bool(shifts[column] > max(_CHANCE * noise[column], _TIMES_USUAL * usual[column])),
            }
            for column in top_columns(shifts - usual, self._names)
        ]
        usual_shift += (windows > 0) * (shifts - usual_shift) / np.minimum(windows + 1, _MEMORY_WINDOWS)
        windows += 1
        shares += change / np.minimum(windows, _MEMORY_WINDOWS)[:, None]
        self._cut_again()
        counts[:], self._events = 0, 0

    def retire(self, slots: Ints) -> None:
        for name, (_, fill) in _ARRAYS.items():
            self._arrays[name][slots[slots < len(self._arrays[name])]] = fill

    def state(self) -> State:
        return {**self._arrays, "events": self._events, "ranking": self.ranking}

    def _cut_again(self) -> None:
        """A column with no cuts, or with most of its rows between two of them, gets new ones and starts afresh."""
        cuts, sample, _, shares, windows, _ = self._arrays.values()
        stale = np.isinf(cuts[:, 0]) | (shares[:, :MISSING:2].max(axis=1) > _CROWDED)
        windows[stale] = shares[stale] = 0
        for column in np.flatnonzero(stale):
            if len(values := np.sort(sample[column][~np.isnan(sample[column])])):
                cuts[column] = values[np.arange(1, CUTS + 1) * len(values) // (CUTS + 1)]

    def _describe(self, column: int, change: Floats, shift: float) -> str:
        if abs(change[MISSING]) > 0.6 * shift:
            return "missing more" if change[MISSING] > 0 else "missing less"
        if self._names.is_text[column]:
            return "categories"
        below = np.cumsum(change[:MISSING])
        return "lower" if below.max() > 0.7 * shift else "higher" if -below.min() > 0.7 * shift else "spread"


def top_columns(sizes: Floats, names: Names) -> list[int]:
    """Largest first. A feature that holds both numbers and text has two columns, and only the first is listed."""
    columns: dict[str | None, int] = {}
    for column in np.argsort(-sizes, kind="stable")[: 2 * TOP_FEATURES].tolist():
        if sizes[column] > 0:
            columns.setdefault(names.columns[column], column)
    return list(columns.values())[:TOP_FEATURES]


@compiled
def bin_of(value: float, cuts: Floats, column: int) -> int:
    """Even bins lie between cuts, and odd ones on them."""
    passed = reached = 0
    for cut in range(CUTS):
        passed += int(value > cuts[column, cut])
        reached += int(value >= cuts[column, cut])
    return MISSING if np.isnan(value) else 2 * passed + int(reached > passed)


@compiled
def _count(cells: Floats, seen: int, cuts: Floats, counts: Floats, sample: Floats) -> None:
    """Missing cells are left for the end, since a batch's width depends on how the input was cut."""
    for row in range(len(cells)):
        # Reservoir sampling, with a hash of the row's number in place of a random draw.
        number = seen + row
        place = number if number < _SAMPLE else (number * 2654435761 >> 7) % (number + 1)
        for column in range(cells.shape[1]):
            value = cells[row, column]
            if not np.isnan(value):
                counts[column, bin_of(value, cuts, column)] += 1
                if place < _SAMPLE:
                    sample[column, place] = value
