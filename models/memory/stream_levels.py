"""Each stream's last and usual value in each number column, and how an event differs from them."""

from typing import Final, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.compiled import compiled

MOST_COLUMNS = 32
LEVEL_TRAITS: Final = 2
# About so many of the newest values make the usual one, and the spread.
MOST_WEIGHT, SPREAD_WEIGHT = 24.0, 256.0
LARGEST = 30.0  # in spreads
_LAST, _USUAL, _SPREAD, _COUNT = range(4)


class Saved(TypedDict):
    columns: Ints
    places: Ints  # for each column, those of its two traits
    levels: Floats  # streams by (last, usual, spread, count) by columns


class StreamLevels:
    """Differences are in the stream's own spread, so its unit and its size do not matter."""

    def __init__(self, saved: Saved | None = None) -> None:
        self.columns = saved["columns"] if saved else np.zeros(0, np.int64)
        self._places = saved["places"] if saved else np.zeros((0, LEVEL_TRAITS), np.int64)
        self._levels = saved["levels"] if saved else np.zeros((0, 4, 0))

    def state(self) -> Saved:
        return {"columns": self.columns, "places": self._places, "levels": self._levels}

    def add_column(self, column: int, places: Ints) -> None:
        self.columns, self._places = np.append(self.columns, column), np.vstack((self._places, places))
        self._levels = grown(self._levels, 0, 0, len(self.columns))

    def retire_columns(self, columns: Ints) -> None:
        stays = ~np.isin(self.columns, columns)
        self.columns, self._places = self.columns[stays], self._places[stays]
        self._levels = self._levels.compress(stays, 2)

    def make_room(self, streams: int) -> None:
        self._levels = grown(self._levels, streams)

    def retire_streams(self, slots: Ints) -> None:
        self._levels[slots] = 0

    def run(self, rows: Ints, streams: Ints, labels: Ints, is_new: Mask, cells: Floats, traits: Singles) -> None:
        _run(rows, streams, labels, is_new, cells, traits, self.columns, self._places, self._levels)


@compiled
def _run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    is_new: Mask,
    cells: Floats,
    traits: Singles,
    columns: Ints,
    places: Ints,
    levels: Floats,
) -> None:
    for item in range(len(rows)):
        row, stream = rows[item], streams[item]
        if (stream < 0) | ((labels[item] >= 0) > is_new[item]):
            continue
        for j in range(len(columns)):
            cell = cells[row, np.uint64(columns[j])]
            if cell != cell:
                continue
            count, spread, gap = levels[stream, _COUNT, j], levels[stream, _SPREAD, j], cell - levels[stream, _USUAL, j]
            if labels[item] < 0 and count:
                scale = 1 / (spread + (abs(gap) + 1e-300) / count)
                traits[row, np.uint64(places[j, 0])] = min(max(gap * scale, -LARGEST), LARGEST)
                change = (cell - levels[stream, _LAST, j]) * scale
                traits[row, np.uint64(places[j, 1])] = min(max(change, -LARGEST), LARGEST)
            if is_new[item]:
                if count:
                    # One wild value must not blind the stream to its ordinary changes.
                    gap = min(max(gap, -LARGEST * spread), LARGEST * spread) if spread else gap
                    levels[stream, _SPREAD, j] += (abs(gap) - spread) / count
                levels[stream, _USUAL, j] += gap / min(count + 1, MOST_WEIGHT)
                levels[stream, _LAST, j], levels[stream, _COUNT, j] = cell, min(count + 1, SPREAD_WEIGHT)
