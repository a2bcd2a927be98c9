"""A memory of single values and pairs of them: binned numbers, categories and the stream, hashed into one table.

It holds what the chain's capped features cannot, such as one of 10,000 merchants, or one carrier at one airport.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Singles, grown
from driftchain.models.compiled import compiled
from driftchain.models.features.scaling import squash
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.members.tile_weights import Places, run_places, table_after
from driftchain.models.online.turn import TILES, Turn

BITS = 16
BINS_PER_UNIT = 3.0
SINGLE_COLUMNS = 32
PAIRED_COLUMNS = 12
SINGLES_VARIANCE = 1.0
PAIRS_VARIANCE = 3.0
NOISE = 2e-3
STREAM = -1


class Tiles:
    def __init__(self, table: Singles, sources: Ints, priors: Singles, tenants: Ints) -> None:
        """A source is a column and its place among the scores, which is -1 for text."""
        self.table, self.sources, self.priors = table, sources, priors
        self.tenants = tenants  # how many streams have had each slot before. It goes into their hashes

    @classmethod
    def fresh(cls, outputs: int) -> "Tiles":
        table = np.zeros((1 << BITS, outputs, 2), np.float32)
        return cls(table, np.zeros((0, 2), np.int64), np.zeros(0, np.float32), np.zeros(0, np.int64))

    def change_classes(self, change: ClassChange, log_odds: float) -> None:
        self.table = table_after(change, self.table, log_odds, len(self.priors))

    def retire_streams(self, slots: Ints) -> None:
        self.tenants = grown(self.tenants, int(slots.max()) + 1)
        self.tenants[slots] += 1

    def choose_sources(self, scores: Singles, streams: Ints, labels: Ints, scaled: Ints, text_columns: Ints) -> None:
        """The stream and the categories first, then the numbers that say most about the label on their own."""
        named = [[STREAM, -1]] * bool(np.ptp(streams)) + [[column, -1] for column in text_columns.tolist()]
        order = np.argsort(-_relevance(scores, labels), kind="stable")
        numbers, half = np.column_stack((scaled[order], order)).tolist(), PAIRED_COLUMNS // 2
        ranked = named[:half] + numbers[:half] + named[half:] + numbers[half:]
        self.sources = np.array(ranked[: max(SINGLE_COLUMNS, len(named) + half)], np.int64).reshape(-1, 2)
        paired = min(len(self.sources), PAIRED_COLUMNS)
        counts = np.array([len(self.sources), paired * (paired - 1) // 2])
        self.priors = np.repeat([SINGLES_VARIANCE, PAIRS_VARIANCE] / counts.clip(1), counts).astype(np.float32)

    def run(self, turn: Turn, scores: Singles) -> None:
        places = _places(turn.rows, turn.streams, self.tenants, turn.cells, scores, self.sources, len(self.priors))
        run_places(turn.rows, turn.labels, places, self.priors, NOISE, self.table, turn.inputs[:, :, TILES])


@compiled
def _bin(score: float) -> int:
    """From 1 to 31, or 0 for a missing value."""
    return int(squash(score) * BINS_PER_UNIT + 16) if score == score else 0


@compiled
def _relevance(scores: Singles, labels: Ints) -> Floats:
    """For each column, how far χ² of its bins against the label exceeds what chance gives."""
    classes = labels.max() + 1
    counts, shares = np.zeros((scores.shape[1], 32, classes)), np.zeros(classes)
    for i, label in enumerate(labels):
        shares[label] += 1 / len(labels)
        for j in range(scores.shape[1]):
            counts[j, _bin(scores[i, j]), label] += 1
    relevance = np.zeros(len(counts))
    for j in range(len(counts)):
        for in_bin in counts[j]:
            total = in_bin.sum()
            for c in range(classes):
                if total and shares[c]:
                    relevance[j] += (in_bin[c] - total * shares[c]) ** 2 / (total * shares[c]) - (1 - shares[c])
    return relevance


@compiled
def _places(
    rows: Ints, streams: Ints, tenants: Ints, cells: Floats, scores: Singles, sources: Ints, count: int
) -> Places:
    places, hashes = np.empty((len(rows), count), np.uint32), np.empty(len(sources), np.uint64)
    shift = np.uint64(64 - BITS)
    for item, row in enumerate(rows):
        for j in range(len(sources)):
            column, score = sources[j, 0], sources[j, 1]
            if score >= 0:
                value = _bin(scores[item, score])
            elif column == STREAM:
                slot = streams[item]
                value = slot + 1 + (tenants[slot] << 48 if 0 <= slot < len(tenants) else 0)
            else:
                value = 0 if np.isnan(cells[row, column]) else int(cells[row, column])
            mixed = np.uint64(((column + 2) << 32) + value) * np.uint64(0x9E3779B97F4A7C15)
            hashes[j] = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
            places[item, j] = hashes[j] >> shift
        filled = np.uint64(len(sources))
        for j in range(min(len(sources), PAIRED_COLUMNS)):
            for k in range(j):
                places[item, filled] = hashes[j] * hashes[k] >> shift
                filled += np.uint64(1)
    return places
