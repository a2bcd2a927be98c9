"""Notices when the feature map no longer fits the data."""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap, find_category
from driftchain.models.features.map_fitting import varying_columns
from driftchain.models.features.rare_columns import RARE_SHARE
from driftchain.models.features.scaling import FIRST_TRAIT, LIMIT

# Even a map that seems to fit is renewed after this many labels, for the changes that no test here sees.
LONGEST_USE = 65_536
SHORTEST_PAUSE = 32
FEWEST_VALUES = 16  # to judge a column by
# A map is stale once the share of text cells that have a one-hot feature has fallen by this much.
CATEGORY_LOSS = 0.25
# A column has a smaller unit once this share of its values are so many times below their typical size.
TINY_SHARE, TINY_RATIO = 0.95, 20


class Saved(TypedDict):
    labels: int  # in closed steps
    rebuilt_at: int  # labels at the last rebuild
    pause: int  # labels that must pass before the next
    valid_from: Ints  # for each column, the label from which its values are in today's unit
    category_share: float  # of text cells with a one-hot feature, when the map was fitted
    passes_over_rare: bool  # the map found its rare columns useless, so one more is no news


class Staleness:
    def __init__(self, saved: Saved | None = None) -> None:
        self._labels, self._rebuilt_at = (saved["labels"], saved["rebuilt_at"]) if saved else (0, 0)
        self._pause = saved["pause"] if saved else SHORTEST_PAUSE
        self._valid_from = saved["valid_from"] if saved else np.zeros(0, np.int64)
        self._category_share = saved["category_share"] if saved else 0.0
        self._passes_over_rare = saved["passes_over_rare"] if saved else False

    def state(self) -> Saved:
        return {
            "labels": self._labels,
            "rebuilt_at": self._rebuilt_at,
            "pause": self._pause,
            "valid_from": self._valid_from,
            "category_share": self._category_share,
            "passes_over_rare": self._passes_over_rare,
        }

    def judge_step(self, feature_map: FeatureMap, cells: Floats, scores: Singles, units_moved: bool) -> bool:
        """Whether this closed step calls for a rebuild."""
        scaling, expansion = feature_map.scaling, feature_map.expansion
        start, self._labels = self._labels, self._labels + len(cells)
        if (age := self._labels - self._rebuilt_at) < self._pause:
            return False

        has_moved = np.zeros(len(numbers := scaling.columns[: scaling.columns.searchsorted(FIRST_TRAIT)]), bool)
        if any_moved := _changed_unit(cells, scores, numbers, scaling.magnitudes, has_moved):
            moved = numbers[has_moved]
            self._valid_from = grown(self._valid_from, int(moved.max()) + 1)
            self._valid_from[moved] = start
        share = _known_share(cells, texts := expansion.text_columns, expansion.categories)
        has_new_categories = share < self._category_share - CATEGORY_LOSS
        if not (any_moved or units_moved or has_new_categories or self._has_new_column(numbers, texts, cells)):
            return age >= LONGEST_USE
        # If the cause comes back at once, as with a counter that leaves every range, wait twice as long next time.
        pause = max(self._pause, len(cells))
        self._pause = min(2 * pause, LONGEST_USE) if age < 4 * pause else SHORTEST_PAUSE
        return True

    def keep_history(self, columns: Mask) -> None:
        """These columns did not change their unit after all: only one stream differs."""
        self._valid_from[np.flatnonzero(columns[: len(self._valid_from)])] = 0

    def blank_old_units(self, history: Floats, open_rows: int) -> None:
        first = self._labels + open_rows - len(history)
        for column in np.flatnonzero(self._valid_from > first).tolist():
            history[: self._valid_from[column] - first, column] = np.nan

    def note_rebuild(self, open_rows: int) -> None:
        self._rebuilt_at = self._labels + open_rows

    def note_map(self, feature_map: FeatureMap, cells: Floats, passes_over_rare: bool) -> None:
        self._category_share = _known_share(cells, feature_map.expansion.text_columns, feature_map.expansion.categories)
        self._passes_over_rare = passes_over_rare

    def _has_new_column(self, numbers: Ints, texts: Ints, cells: Floats) -> bool:
        if len(numbers) + len(texts) == cells.shape[1]:
            return False
        unknown = np.ones(cells.shape[1], bool)
        unknown[numbers] = unknown[texts] = False
        varies = varying_columns(cells := cells[:, unknown])
        if self._passes_over_rare:
            varies &= np.count_nonzero(~np.isnan(cells), axis=0) >= max(4, 2 * RARE_SHARE * len(cells))
        return bool(varies.any())


@compiled
def _known_share(cells: Floats, columns: Ints, categories: Floats) -> float:
    present = known = 0
    for row in range(len(cells)):
        for j in range(len(columns)):
            cell = cells[row, columns[j]]
            present += cell == cell
            known += find_category(categories, columns[j], cell) >= 0
    return known / present if present >= FEWEST_VALUES else 1.0


@compiled
def _changed_unit(cells: Floats, scores: Singles, columns: Ints, magnitudes: Floats, changed: Mask) -> bool:
    """Mark the columns whose values are now mostly off the scale, or all far smaller than they were.

    Repeats do not count, so a rare flag that is up for a whole step, or a stuck sensor, keeps its history.
    """
    any_changed = False
    for j in range(len(columns)):
        present = beyond = tiny = 0
        last = cells[len(cells) - 1, columns[j]]
        for row in range(len(cells)):
            cell = cells[row, columns[j]]
            present += cell == cell
            beyond += (cell != last) & (abs(scores[row, j]) >= LIMIT)
            tiny += (cell != last) & (cell != 0) & (abs(cell) * TINY_RATIO < magnitudes[j])
            last = cell
        changed[j] = present >= FEWEST_VALUES and (2 * beyond > present or tiny > TINY_SHARE * present)
        any_changed |= changed[j]
    return any_changed
