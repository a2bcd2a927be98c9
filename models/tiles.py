"""A memory of single values and pairs of them: binned numbers, categories and the stream, hashed into one table.

It holds what the chain's capped features cannot, such as one of 10,000 merchants, or one carrier at one airport.
"""

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, compiled
from driftchain.models.scaling import Scaling, squash
from driftchain.models.stream_offsets import logistic_update
from driftchain.models.turn import TILES, Turn, sign_for

BITS = 16
BINS_PER_UNIT = 3.0
SINGLE_COLUMNS = 32
PAIRED_COLUMNS = 12
SINGLES_VARIANCE = 1.0
PAIRS_VARIANCE = 3.0
NOISE = 2e-3
ON_SLOW = 0.0
STREAM = -1


class Tiles:
    def __init__(self, table: Singles, sources: Ints) -> None:
        """`table` is tiles by outputs by (mean, certainty). A source is a column, and its place among the scores."""
        self.table, self.sources = table, sources

    @classmethod
    def fresh(cls, outputs: int) -> "Tiles":
        return cls(np.zeros((1 << BITS, outputs, 2), np.float32), np.zeros((0, 2), np.int64))

    def choose_sources(self, cells: Floats, streams: Ints, labels: Ints, text_columns: Ints, scaling: Scaling) -> None:
        """The stream and the categories first, then the numbers that say most about the label on their own."""
        rows = np.arange(len(labels))
        named = [(column, -1) for column in text_columns.tolist()]
        named = [(STREAM, -1)] * bool(np.ptp(streams)) + named
        numbers = np.column_stack((scaling.columns, np.arange(len(scaling.columns))))
        order = np.argsort(-_relevance(scaling.scores(cells, rows), labels, BINS_PER_UNIT), kind="stable")
        half = PAIRED_COLUMNS // 2
        ranked = named[:half] + numbers[order[:half]].tolist() + named[half:] + numbers[order[half:]].tolist()
        self.sources = np.array(ranked[: max(SINGLE_COLUMNS, len(named) + half)], np.int64).reshape(-1, 2)

    def run(self, turn: Turn, scores: Singles, margins: Singles) -> None:
        _run(turn.rows, turn.streams, turn.labels, turn.cells, scores, margins, turn.inputs, self.sources, self.table,
             BINS_PER_UNIT, PAIRED_COLUMNS, SINGLES_VARIANCE, PAIRS_VARIANCE, NOISE, ON_SLOW, BITS)


@compiled
def _bin(score: float, BINS_PER_UNIT: float) -> int:
    """From 1 to 31, or 0 for a missing value."""
    return int(squash(score) * BINS_PER_UNIT + 16) if score == score else 0


@compiled
def _relevance(scores: Singles, labels: Ints, BINS_PER_UNIT: float) -> Floats:
    """For each column, how far χ² of its bins against the label exceeds what chance gives."""
    classes = labels.max() + 1
    counts, shares = np.zeros((scores.shape[1], 32, classes)), np.zeros(classes)
    for i, label in enumerate(labels):
        shares[label] += 1 / len(labels)
        for j in range(scores.shape[1]):
            counts[j, _bin(scores[i, j], BINS_PER_UNIT), label] += 1
    relevance = np.zeros(len(counts))
    for j in range(len(counts)):
        for in_bin in counts[j]:
            total = in_bin.sum()
            for c in range(classes):
                if total and shares[c]:
                    relevance[j] += (in_bin[c] - total * shares[c]) ** 2 / (total * shares[c]) - (1 - shares[c])
    return relevance


@compiled
def _run(
    rows: Ints,
    streams: Ints,
    labels: Ints,
    cells: Floats,
    scores: Singles,
    margins: Singles,
    inputs: Singles,
    sources: Ints,
    table: Singles,
    BINS_PER_UNIT, PAIRED_COLUMNS, SINGLES_VARIANCE, PAIRS_VARIANCE, NOISE, ON_SLOW, BITS
) -> None:
    singles, paired, outputs = len(sources), min(len(sources), PAIRED_COLUMNS), table.shape[1]
    hashes, tiles = np.empty(singles, np.uint64), np.empty(singles + paired * (paired - 1) // 2, np.uint64)
    priors = np.full(len(tiles), PAIRS_VARIANCE / max(len(tiles) - singles, 1), np.float32)
    priors[:singles] = SINGLES_VARIANCE / max(singles, 1)
    shift, keep, one = np.uint64(64 - BITS), np.float32(1 - NOISE), np.float32(1)
    decay = np.sqrt(keep)
    for item, label in enumerate(labels):
        row, count = rows[item], singles
        for j in range(singles):
            column, place = sources[j, 0], sources[j, 1]
            if place >= 0:
                value = _bin(scores[item, place], BINS_PER_UNIT)
            elif column == STREAM:
                value = streams[item] + 1
            else:
                value = int(cells[row, column]) if cells[row, column] == cells[row, column] else 0
            mixed = np.uint64(((column + 2) << 32) + value) * np.uint64(0x9E3779B97F4A7C15)
            hashes[j] = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)
            tiles[j] = hashes[j] >> shift
        for j in range(paired):
            for k in range(j):
                tiles[count] = hashes[j] * hashes[k] >> shift
                count += 1

        for c in range(outputs):
            log_odds = variance = np.float32(0)
            for j in range(count):
                log_odds += table[tiles[j], c, 0]
                variance += priors[j] * (one - table[tiles[j], c, 1])
            if label < 0:
                inputs[row, c, TILES] = log_odds / 2
                continue
            move, fall = logistic_update(sign_for(label, c, outputs), log_odds + ON_SLOW * margins[item, c], variance)
            move, fall = np.float32(move), np.float32(fall)
            for j in range(count):
                tile = tiles[j]
                doubt = one - table[tile, c, 1]
                table[tile, c, 0] = decay * table[tile, c, 0] + np.float32(move) * doubt * priors[j]
                table[tile, c, 1] = keep * (table[tile, c, 1] + np.float32(fall) * doubt * doubt * priors[j])
