"""Notices when the feature map no longer fits the data."""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import find_category
from driftchain.models.features.map_fitting import FeatureMap, varying_columns
from driftchain.models.features.rare_columns import RARE_SHARE
from driftchain.models.features.scaling import LIMIT

# Even a map that seems to fit is renewed after this many labels, for the changes that no test here sees.
LONGEST_USE = 65_536
SHORTEST_PAUSE = 32


class Staleness:
    def __init__(self, counts: Ints, valid_from: Ints, category_share: Floats, passes_over_rare: bool) -> None:
        self.counts = counts  # labels in closed steps, labels at the last rebuild, and the pause before the next
        self.valid_from = valid_from  # for each column, the label from which its values are in today's unit
        self.category_share = category_share  # of text cells with a one-hot feature, when the map was fitted
        self.passes_over_rare = passes_over_rare  # the map found its rare columns useless, so one more is no news

    @classmethod
    def fresh(cls) -> "Staleness":
        return cls(np.array([0, 0, SHORTEST_PAUSE]), np.zeros(0, np.int64), np.zeros(1), False)

    def judge_step(self, feature_map: FeatureMap, cells: Floats, scores: Singles, units_moved: bool) -> bool:
        """Whether this closed step calls for a rebuild."""
        scaling, layout = feature_map.scaling, feature_map.layout
        start, rebuilt, pause = map(int, self.counts)
        self.counts[0] = end = start + len(cells)
        if end - rebuilt < pause:
            return False

        unknown = varying_columns(cells)
        if self.passes_over_rare:
            unknown &= np.count_nonzero(~np.isnan(cells), axis=0) >= max(4, 2 * RARE_SHARE * len(cells))
        unknown[scaling.columns] = unknown[layout.text_columns] = False
        moved = scaling.columns[_changed_unit(cells, scores, scaling.columns, scaling.magnitudes)]
        if len(moved):
            self.valid_from = np.pad(self.valid_from, (0, max(0, moved.max() + 1 - len(self.valid_from))))
            self.valid_from[moved] = start
        has_new_categories = _category_share(feature_map, cells) < self.category_share[0] - 0.25
        if not (len(moved) or units_moved or unknown.any() or has_new_categories):
            return end - rebuilt >= LONGEST_USE
        # A cause that keeps coming back, such as a counter that leaves every range, earns ever longer pauses.
        pause = max(pause, len(cells))
        self.counts[2] = min(2 * pause, LONGEST_USE) if end - rebuilt < 4 * pause else SHORTEST_PAUSE
        return True

    def keep_history(self, columns: Mask) -> None:
        """These columns did not change their unit after all: only one stream differs."""
        self.valid_from[np.flatnonzero(columns[: len(self.valid_from)])] = 0

    def blank_old_units(self, history: Floats, open_rows: int) -> None:
        first = self.counts[0] + open_rows - len(history)
        for column in np.flatnonzero(self.valid_from > first).tolist():
            history[: self.valid_from[column] - first, column] = np.nan

    def note_rebuild(self, open_rows: int) -> None:
        self.counts[1] = self.counts[0] + open_rows

    def note_map(self, feature_map: FeatureMap, cells: Floats, passes_over_rare: bool) -> None:
        self.category_share[0], self.passes_over_rare = _category_share(feature_map, cells), passes_over_rare


def _category_share(feature_map: FeatureMap, cells: Floats) -> float:
    layout = feature_map.layout
    return _known_share(cells, layout.text_columns, layout.categories)


@compiled
def _known_share(cells: Floats, columns: Ints, categories: Floats) -> float:
    present = known = 0
    for row in range(len(cells)):
        for column in columns:
            present += not np.isnan(cells[row, column])
            known += find_category(categories, column, cells[row, column]) >= 0
    return known / present if present >= 16 else 1.0


@compiled
def _changed_unit(cells: Floats, scores: Singles, columns: Ints, magnitudes: Floats) -> Mask:
    """Columns whose values are now mostly off the scale, or all far smaller than they were.

    Repeats do not count, so a rare flag that is up for a whole step, or a stuck sensor, keeps its history.
    """
    present, beyond, tiny = np.zeros((3, len(columns)), np.int64)
    for row in range(len(cells)):
        for j, column in enumerate(columns):
            cell = cells[row, column]
            present[j] += cell == cell
            if cell != cells[row - 1, column]:
                beyond[j] += abs(scores[row, j]) >= LIMIT
                tiny[j] += 0 < abs(cell) < magnitudes[j] / 20
    return (present >= 16) & ((2 * beyond > present) | (tiny > 0.95 * present))
