"""A few boosted trees, for sharp thresholds and their interactions, which smooth features follow badly.

A rebuild grows them. Until the next, only their leaves learn.
"""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Ints, Singles
from driftchain.models.compiled import compiled
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.members.tile_weights import MEAN, Places, run_table, table_after
from driftchain.models.online.turn import Turn, outputs_for, signs_for
from driftchain.models.solvers.boosting import BINS, DEPTH, LEAVES, boost

COUNT = 24
RATE = 0.35
MOST_ROWS = 8192
LEAST_ROWS = 64
NOISE = 1e-4
_PRIORS = np.full(COUNT, 1 / COUNT, np.float32)


class Saved(TypedDict):
    columns: Ints  # trees by nodes: the wide feature that each splits on
    thresholds: Singles
    table: Singles  # with a place for each leaf


class Trees(Member):
    name = "trees"
    inputs = (Input("trees", 0.4, is_regrown=True),)
    is_nonlinear = needs_history = True
    least_use = 0.0005

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._start(outputs_for(classes))

    def state(self) -> Saved:
        return {"columns": self._columns, "thresholds": self._thresholds, "table": self._table}

    def restore(self, saved: Saved) -> None:
        self._columns, self._thresholds, self._table = saved["columns"], saved["thresholds"], saved["table"]

    def run(self, turn: Turn, column: int) -> None:
        if len(self._columns):
            leaves = np.empty((len(turn.rows), COUNT), np.uint32)
            _find_leaves(turn.places, turn.features.wide, self._columns, self._thresholds, leaves)
            run_table(turn, column, leaves, _PRIORS, NOISE, self._table)

    def change_classes(self, change: ClassChange) -> None:
        self._table = table_after(change, self._table, COUNT)

    def rebuild(self, refit: Refit) -> None:
        usable, outputs = refit.feature_map.expansion.plain_features, outputs_for(refit.classes)
        if len(refit.labels) < LEAST_ROWS or not len(usable):
            self._start(outputs)
            return
        is_positive = signs_for(refit.labels[-MOST_ROWS:], outputs) > 0
        cells = np.ascontiguousarray(refit.features.wide[-MOST_ROWS:].take(usable, axis=1).T)
        lows = cells.min(axis=1)
        widths = (cells.max(axis=1) - lows + 1e-6) / (BINS - 0.01)
        bins = ((cells - lows[:, None]) / widths[:, None]).astype(np.uint8)
        columns, cuts, values, _ = boost(bins, is_positive, COUNT, RATE)
        self._columns = usable[columns]
        self._thresholds = (lows[columns] + (cuts + 1) * widths[columns]).astype(np.float32)
        self._table = np.zeros((COUNT * LEAVES, outputs, 2), np.float32)
        self._table[:, :, MEAN] = values.reshape(-1, outputs)

    def _start(self, outputs: int) -> None:
        self._columns, self._thresholds = np.zeros((0, LEAVES), np.int64), np.zeros((0, LEAVES), np.float32)
        self._table = np.zeros((0, outputs, 2), np.float32)


@compiled
def _find_leaves(places: Ints, wide: Singles, columns: Ints, thresholds: Singles, leaves: Places) -> None:
    for item in range(len(places)):
        place = places[item]
        for tree in range(COUNT):
            leaves[item, tree] = 1
        for _ in range(DEPTH):  # level by level, so that the trees' loads overlap
            for tree in range(COUNT):
                node = leaves[item, tree]
                leaves[item, tree] = 2 * node + (wide[place, np.uint64(columns[tree, node])] >= thresholds[tree, node])
        for tree in range(COUNT):
            leaves[item, tree] += (tree - 1) * LEAVES
