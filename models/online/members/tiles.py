"""A memory of single values and pairs of them: binned numbers, categories and the stream, hashed into one table.

It holds what the chain's capped features cannot, such as one of 10,000 merchants, or one carrier at one airport.
"""

from typing import TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Real, Singles, grown
from driftchain.models.compiled import compiled, jitable, whole
from driftchain.models.features.feature_map import FeatureMap
from driftchain.models.features.scaling import squash
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input, Member, Refit
from driftchain.models.online.members.tile_weights import Places, run_table, table_after
from driftchain.models.online.turn import Turn, outputs_for

BITS = 16
BINS = 32
BINS_PER_UNIT = 3.0
SINGLE_COLUMNS = 32
PAIRED_COLUMNS = 10
SINGLES_VARIANCE = 1.0
PAIRS_VARIANCE = 3.0
NOISE = 2e-3
STREAM = -1


class Saved(TypedDict):
    table: Singles
    sources: Ints  # each is a column, or STREAM, and its place among the scores, which is -1 for text
    priors: Singles
    tenants: Ints  # how many streams have had each slot before. It goes into their hashes


class Tiles(Member):
    name = "tiles"
    inputs = (Input("tiles", 0.2, is_regrown=True),)
    is_nonlinear = needs_history = True
    least_use = 0.0005

    def __init__(self, feature_map: FeatureMap, classes: int) -> None:
        self._table = np.zeros((1 << BITS, outputs_for(classes), 2), np.float32)
        self._sources, self._priors = np.zeros((0, 2), np.int64), np.zeros(0, np.float32)
        self._tenants = np.zeros(0, np.int64)

    def state(self) -> Saved:
        return {"table": self._table, "sources": self._sources, "priors": self._priors, "tenants": self._tenants}

    def restore(self, saved: Saved) -> None:
        self._table, self._tenants = saved["table"], saved["tenants"]
        self._sources, self._priors = saved["sources"], saved["priors"]

    def run(self, turn: Turn, column: int) -> None:
        tiles = np.empty((len(turn.rows), len(self._priors)), np.uint32)
        sources, hashes = self._sources, np.empty(len(self._sources), np.int64)
        _find_tiles(
            turn.rows,
            turn.places,
            turn.streams,
            turn.cells,
            turn.features.scores,
            self._tenants,
            sources,
            tiles,
            hashes,
        )
        run_table(turn, column, tiles, self._priors, NOISE, self._table)

    def change_classes(self, change: ClassChange) -> None:
        self._table = table_after(change, self._table, len(self._priors))

    def rebuild(self, refit: Refit) -> None:
        """Choose the sources: the stream and the categories, then the numbers that say most on their own."""
        scaling, expansion, _ = refit.feature_map
        named = [[STREAM, -1]] * bool(np.ptp(refit.streams[refit.fitted]))
        named += [[column, -1] for column in expansion.text_columns.tolist()]
        order = np.argsort(-_relevance(refit), kind="stable")
        numbers, half = np.column_stack((scaling.columns[order], order)).tolist(), PAIRED_COLUMNS // 2
        ranked = named[:half] + numbers[:half] + named[half:] + numbers[half:]
        self._sources = np.array(ranked[: max(SINGLE_COLUMNS, len(named) + half)], np.int64).reshape(-1, 2)
        paired = min(len(self._sources), PAIRED_COLUMNS)
        counts = np.array([len(self._sources), paired * (paired - 1) // 2])
        # A new class's log odds were spread over the places that a row had. Far more places would multiply them.
        if counts.sum() > 2 * len(self._priors):
            self._table = np.zeros_like(self._table)
        self._priors = np.repeat([SINGLES_VARIANCE, PAIRS_VARIANCE] / counts.clip(1), counts).astype(np.float32)

    def make_room(self, streams: int) -> None:
        self._tenants = grown(self._tenants, streams)

    def retire_streams(self, slots: Ints) -> None:
        self._tenants[slots] += 1


def _relevance(refit: Refit) -> Floats:
    """For each column, how far χ² of its bins against the label exceeds what chance gives."""
    scores, shares = refit.features.scores, np.bincount(refit.labels[refit.fitted]) / len(refit.fitted)
    counts = np.zeros((len(shares), scores.shape[1], BINS))
    _count_bins(scores, refit.labels, refit.fitted, counts)
    counts, shares = counts[shares > 0], shares[shares > 0]
    totals = counts.sum(axis=0)
    squares = np.tensordot(1 / shares, counts**2, 1) / np.maximum(totals, 1)
    relevance: Floats = (squares - totals - (totals > 0) * (len(shares) - 1)).sum(axis=1)
    return relevance


@jitable
def _bin(score: float) -> Real:
    """0 for a missing value."""
    return whole(squash(score) * BINS_PER_UNIT + BINS // 2) if score == score else 0


@compiled
def _count_bins(scores: Singles, labels: Ints, rows: Ints, counts: Floats) -> None:
    for i in range(len(rows)):
        for j in range(scores.shape[1]):
            counts[labels[rows[i]], j, _bin(scores[rows[i], j])] += 1


@compiled
def _find_tiles(
    rows: Ints,
    places: Ints,
    streams: Ints,
    cells: Floats,
    scores: Singles,
    tenants: Ints,
    sources: Ints,
    tiles: Places,
    hashes: Ints,
) -> None:
    shift = np.uint64(64 - BITS)
    for item in range(len(rows)):
        filled = np.uint64(len(sources))
        for j in range(len(sources)):
            column, score, slot = sources[j, 0], sources[j, 1], streams[item]
            if score >= 0:
                value = _bin(scores[places[item], score])
            elif column == STREAM:
                value = slot + 1 + (tenants[slot] << 48 if slot >= 0 else 0)
            else:
                cell = cells[rows[item], column]
                value = whole(cell) if cell == cell else 0
            mixed = np.uint64(((column + 2) << 32) + value) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
            tiles[item, j] = mixed >> shift
            if filled < tiles.shape[1]:  # the first sources are paired
                hashes[j] = mixed
                for k in range(j):
                    tiles[item, filled] = mixed * np.uint64(hashes[k]) >> shift
                    filled += np.uint64(1)
