"""What a report is drawn from: sums for each period of event time, to which a label counts by its event.

Only periods with events take room. They grow longer as the run does, so there are never more than PERIODS.
"""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.compiled import compiled, whole
from driftchain.service.engine.observations import Answered, Positive, Scored
from driftchain.service.monitoring import ranking
from driftchain.service.monitoring.ranking import COARSE_BINS, SUMS, TABLES, Ranking
from driftchain.service.monitoring.scoring import CONFIDENCE_BINS, best_of, log_loss

PERIODS = 256
MAX_NAMES = 20_000
# Of a period's totals. The first are of its events, and the rest of their labels.
EVENTS, ANSWERS, CONFIDENCE, VARIANCE, LABELS, SCORED, SERVED, MAJORITY, REPEAT_LAST, LOSS, MAJORITY_LOSS = range(11)
_SHAPES = {
    "totals": (MAJORITY_LOSS + 1,),
    "reliability": (3, 2 * CONFIDENCE_BINS),  # answers, their summed confidence, right answers
    "counts": (*TABLES, COARSE_BINS),
    "sums": SUMS,
    "expected_counts": (1, 2, COARSE_BINS),
    "expected_sums": (1, SUMS[1]),
    # These have a column for each name.
    "streams": (0, 2),  # scored labels, and wrong answers
    "shifts": (0,),
    "effects": (0,),
}
_LARGEST = "shifts", "effects"  # these hold the largest value, and not the sum
# The lengths of a period, in seconds or else in events. Each is a multiple of the one before.
_LENGTHS = (1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, *(86_400 << n for n in range(40)))


class Saved(TypedDict):
    is_timed: bool
    length: int
    numbers: Ints  # of the periods: their starts over their length
    positive: list[Any] | None
    has_flags: bool
    names: dict[str, list[str]]
    tables: dict[str, tuple[Ints, Ints, Floats]]  # of what is not 0: its row, its place in that, and its value


class Periods:
    """The first axis of each table runs over the periods, in the order in which they came."""

    def __init__(self) -> None:
        self.is_timed, self.length, self.has_flags = False, _LENGTHS[0], False
        self.positive: Positive | None = None
        self.names: dict[str, dict[str, int]] = {table: {} for table, shape in _SHAPES.items() if not shape[0]}
        self._rows: dict[int, int] = {}  # by the period's number
        self._tables: dict[str, Any] = {name: np.zeros((0, *shape)) for name, shape in _SHAPES.items()}
        self._tables["streams"] = self._tables["streams"].astype(np.float32)
        self._slots: tuple[Sequence[str | None], Ints] = (), np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def starts(self) -> Ints:
        """In order, as are the rows that the rest give."""
        return np.array(sorted(self._rows), np.int64) * self.length

    def table(self, name: str) -> Floats:
        rows = [self._rows[number] for number in sorted(self._rows)]
        table: Floats = self._tables[name][rows]
        return table[:, : len(self.names[name])] if name in self.names else table

    def rankings(self, firsts: Sequence[int], expected: bool = False) -> list[Ranking]:
        """Of the periods from each of these to the next."""
        tables = (np.add.reduceat(self.table("expected_" * expected + name), firsts) for name in ("counts", "sums"))
        rankings = []
        for counts, sums in zip(*tables, strict=True):
            positive, counts, sums = self.positive and list(self.positive), grown(counts, *TABLES), grown(sums, *SUMS)
            saved = ranking.Saved(positive=positive or None, counts=counts, sums=sums, has_flags=self.has_flags)
            rankings.append(Ranking(COARSE_BINS, saved))
            rankings[-1].settle()
        return rankings

    def see_events(self, answered: Answered) -> None:
        self._turn_to(answered.positive, answered.flagged is not None)
        rows, tables = self._rows_of(answered.times, answered.first + np.arange(len(answered.items))), self._tables
        _count_events(rows, answered.probabilities, tables["totals"])
        ranking.count_expected(answered, rows, tables["expected_counts"], tables["expected_sums"])

    def see_labels(self, scored: Scored, sign: float = 1.0) -> None:
        """A correction takes back the label that it replaces."""
        self._turn_to(scored.positive, scored.flagged is not None)
        streams = self._stream_columns(scored)
        rows, tables = self._rows_of(scored.dates.answered_at, scored.dates.serials), self._tables
        answers = scored.labels, scored.probabilities, scored.majority, scored.repeat_last, scored.shares
        _count_labels(rows, streams, *answers, sign, tables["totals"], tables["reliability"], tables["streams"])
        ranking.count_labels(scored, rows, sign, tables["counts"], tables["sums"])
        if sign > 0 and scored.replaced.max() >= 0:
            self.see_labels(scored.taken_back(), -1.0)

    def see_sizes(self, table: str, time: float, serial: int, sizes: dict[str, float]) -> None:
        if sizes:
            columns = self._columns(table, list(sizes))
            [row] = self._rows_of(np.array([time]), np.array([serial]))
            np.maximum.at(self._tables[table][row], columns[columns >= 0], np.compress(columns >= 0, [*sizes.values()]))

    def state(self, most_streams: int = MAX_NAMES) -> Saved:
        tables, names = dict(self._tables), {table: list(own) for table, own in self.names.items()}
        if len(names["streams"]) > most_streams:
            busiest = np.argsort(-tables["streams"][..., 0].sum(axis=0))[:most_streams]
            busiest = busiest[busiest < len(names["streams"])]
            tables["streams"], names["streams"] = tables["streams"][:, busiest], [names["streams"][n] for n in busiest]
        return {
            "is_timed": self.is_timed,
            "length": self.length,
            "numbers": np.array(list(self._rows), np.int64),
            "positive": list(self.positive) if self.positive else None,
            "has_flags": self.has_flags,
            "names": names,
            "tables": {name: _sparse(table[: len(self)]) for name, table in tables.items()},
        }

    def add(self, saved: Saved, since: float = -np.inf) -> None:
        """Another's periods, but for those that ended before this time."""
        starts = saved["numbers"] * float(saved["length"])
        if not (is_kept := starts + saved["length"] > since).any():
            return
        self._turn_to(Positive(*saved["positive"]) if saved["positive"] else None, saved["has_flags"])
        columns = {table: self._columns(table, names) for table, names in saved["names"].items()}
        self._lengthen(max(self.length, saved["length"]))
        rows = np.full(len(starts), -1)
        rows[is_kept] = self._rows_of(starts[is_kept] * (1 if saved["is_timed"] else np.nan), starts[is_kept])
        for name, (own_rows, places, values) in saved["tables"].items():
            table, has_room = self._tables[name], rows[own_rows] >= 0
            if name in columns:
                width = int(np.prod(table.shape[2:]))
                places = columns[name][places // width] * width + places % width
                has_room &= places >= 0
            combine: Any = np.maximum if name in _LARGEST else np.add
            flat = rows[own_rows[has_room]] * table[0].size + places[has_room]
            combine.at(table.reshape(-1), flat, values[has_room].astype(table.dtype))

    def _turn_to(self, positive: Positive | None, has_flags: bool) -> None:
        if positive:
            for prefix in "", "expected_":
                ranking.turn(self.positive, positive, self._tables[f"{prefix}counts"], self._tables[f"{prefix}sums"])
            self.positive, self.has_flags = positive, has_flags

    def _rows_of(self, times: Floats, serials: Any) -> Ints:
        """The first events come before the clock has started, and join the first period that has a time."""
        is_timed: Mask = times == times
        if not self.is_timed and is_timed.any():
            self.is_timed, self.length = True, _LENGTHS[0]
            self._regroup(dict.fromkeys(self._rows, int(times[is_timed][0] // self.length)))
        moments = times if self.is_timed else serials
        if self.is_timed and not is_timed.all():
            moments = np.where(is_timed, times, min(self._rows) * self.length if self._rows else times[is_timed][0])
        numbers = np.floor(moments / self.length).astype(np.int64)
        distinct = sorted(set(numbers.tolist()))
        while len(self) + len(distinct) > PERIODS and len({*self._rows, *distinct}) > PERIODS:
            length = _LENGTHS[_LENGTHS.index(self.length) + 1]
            numbers //= length // self.length
            distinct = sorted(set(numbers.tolist()))
            self._lengthen(length)
        rows = np.array([self._rows.setdefault(number, len(self._rows)) for number in distinct], np.int64)
        if len(self) > len(self._tables["totals"]):
            self._tables = {name: grown(each, min(4 * len(self), PERIODS)) for name, each in self._tables.items()}
        return rows[np.searchsorted(distinct, numbers)]

    def _lengthen(self, length: int) -> None:
        if length > self.length:
            self._regroup({number: number * self.length // length for number in self._rows})
            self.length = length

    def _regroup(self, numbers: dict[int, int]) -> None:
        """Each period becomes part of the one with this number."""
        old, self._rows = self._rows, {}
        targets = np.array([self._rows.setdefault(numbers[number], len(self._rows)) for number in old], np.int64)
        for name, table in self._tables.items():
            _fold(table.reshape(len(table), math.prod(table.shape[1:])), targets, name in _LARGEST)

    def _columns(self, table: str, names: Sequence[str | None]) -> Ints:
        """-1 for no name, or no room."""
        own = self.names[table]
        columns = [
            -1 if name is None else own.setdefault(name, len(own)) if len(own) < MAX_NAMES else own.get(name, -1)
            for name in names
        ]
        if len(own) > self._tables[table].shape[1]:
            self._tables[table] = grown(self._tables[table], 0, min(2 * len(own), MAX_NAMES))
        return np.array(columns, np.int64)

    def _stream_columns(self, scored: Scored) -> Ints:
        if self._slots[0] is not scored.stream_names:
            self._slots = scored.stream_names, np.append(np.full(len(scored.stream_names), -2), -1)
        names, columns = self._slots
        if len(new := scored.streams[columns[scored.streams] == -2]):
            columns[new] = self._columns("streams", [names[slot] for slot in new.tolist()])
        return columns[scored.streams]


def _sparse(table: Floats) -> tuple[Any, Any, Floats]:
    rows, places = np.divmod(flat := np.flatnonzero(table != 0), max(int(np.prod(table.shape[1:])), 1))
    return rows.astype(np.int16), places.astype(np.int32), table.reshape(-1)[flat]


@compiled
def _fold(table: Floats, targets: Ints, takes_largest: bool) -> None:
    """Each row goes to its target, which is no later one. Most cells are 0, and writing those would take memory."""
    for row in range(len(targets)):
        for cell in range(table.shape[1] if targets[row] != row else 0):
            if table[row, cell]:
                had, value = table[targets[row], cell], table[row, cell]
                table[targets[row], cell], table[row, cell] = max(had, value) if takes_largest else had + value, 0


@compiled
def _count_events(rows: Ints, probabilities: Floats, totals: Floats) -> None:
    for at in range(len(rows)):
        top, own = best_of(probabilities, at)[1], totals[rows[at]]
        own[EVENTS] += 1
        own[ANSWERS] += top > 0
        own[CONFIDENCE] += top
        own[VARIANCE] += top * max(1 - top, 0.0)


@compiled
def _count_labels(
    rows: Ints,
    columns: Ints,
    labels: Ints,
    probabilities: Floats,
    majority: Ints,
    repeat_last: Ints,
    shares: Singles,
    sign: float,
    totals: Floats,
    reliability: Floats,
    streams: Singles,
) -> None:
    for at in range(len(rows)):
        label, own = labels[at], totals[rows[at]]
        best, top = best_of(probabilities, at)
        own[LABELS] += sign
        if best < 0:
            continue
        own[SCORED] += sign
        own[SERVED] += sign * (best == label)
        own[MAJORITY] += sign * (majority[at] == label)
        own[REPEAT_LAST] += sign * (repeat_last[at] == label)
        own[LOSS] += sign * log_loss(probabilities[at, label])
        own[MAJORITY_LOSS] += sign * log_loss(np.float64(shares[at, label]))
        level = min(whole(top * reliability.shape[2]), reliability.shape[2] - 1)
        reliability[rows[at], 0, level] += sign
        reliability[rows[at], 1, level] += sign * top
        reliability[rows[at], 2, level] += sign * (best == label)
        if columns[at] >= 0:
            streams[rows[at], columns[at], 0] += sign
            streams[rows[at], columns[at], 1] += sign * (best != label)
