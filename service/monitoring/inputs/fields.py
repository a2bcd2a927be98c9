"""Watches the fields that the answers depend on most, and names those that go missing, stick or turn foreign."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, grown
from driftchain.service.engine.observations import Answered, Names
from driftchain.service.monitoring.alarms import Moment
from driftchain.service.monitoring.inputs import field_tests as tests
from driftchain.service.monitoring.inputs.faults import Fault
from driftchain.service.monitoring.inputs.field_tests import FOREIGN, MISSING, MODEL, MOST_COLUMNS

Handle = tuple[int, int, int]  # a row, a place among the watched columns, and a symptom
# Faulty fields matter if they weigh this much together, or this part of what the heaviest field does.
LEAST_WEIGHT, LEAST_OF_HEAVIEST = 0.05, 0.4
_CLEARLY_MORE = 1.5  # times as important as a watched column, to take its place
_TOUGHER = 2.0  # times the evidence
_STREAMS_AT_A_TIME = 16


class Saved(TypedDict):
    columns: Ints
    table: Floats  # rows by watched columns by the fields of TRACK
    records: Floats
    known: Floats
    events: Ints
    counts: Ints
    reliance: dict[str, float]
    missing_since: list[float]  # serials, for the faults at the last look


class FieldWatch:
    name = "fields"

    def __init__(self, names: Names, saved: Saved | None = None) -> None:
        self._names, self._reliance = names, saved["reliance"] if saved else {}
        self._columns = np.array(saved["columns"]) if saved else np.arange(MOST_COLUMNS)
        self._table: Any = (
            np.array(saved["table"]).view(tests.TRACK)[..., 0] if saved else np.zeros((1, 0), tests.TRACK)
        )
        self._records = np.array(saved["records"]) if saved else np.zeros((2, MOST_COLUMNS, tests.SYMPTOMS))
        self._known = np.array(saved["known"]) if saved else np.zeros((0, tests.KNOWN_VALUES, 2))
        self._events = np.array(saved["events"]) if saved else np.zeros(1, np.int64)
        self._counts = np.array(saved["counts"]) if saved else np.zeros(tests.COUNTS, np.int64)
        self._missing_since = saved["missing_since"] if saved else []
        self._described: object = None

    def state(self) -> Saved:
        return {
            "columns": self._columns,
            "table": self._table[..., None].view(np.float64),
            "records": self._records,
            "known": self._known,
            "events": self._events,
            "counts": self._counts,
            "reliance": self._reliance,
            "missing_since": self._missing_since,
        }

    def see(self, answered: Answered) -> Iterator[int]:
        """Stops at each event after which `faults` must be read."""
        self._describe()
        arrays = (
            *(answered.first, answered.times, answered.streams, answered.cells, *self._watched),
            *(self._table, self._records, self._known, self._events, self._counts),
        )
        at = -1
        while (at := tests.advance(at + 1, *arrays)) < len(answered.items):
            yield at

    def rely_on(self, reliance: dict[str, float]) -> None:
        """Of many columns, watch the most important."""
        if reliance == self._reliance:
            return
        self._reliance, weights = reliance, np.array([reliance.get(name or "", 0.0) for name in self._names.columns])
        if len(weights) > MOST_COLUMNS:
            self._describe()
            others = np.setdiff1d(np.arange(len(weights)), self._columns)
            places = np.flatnonzero(~self._table["is_faulty"].any(axis=(0, 2)))
            places = places[weights[self._columns[places]].argsort(kind="stable")]
            for place, column in zip(places, others[(-weights[others]).argsort(kind="stable")], strict=False):
                if weights[column] > _CLEARLY_MORE * weights[self._columns[place]]:
                    self._columns[place] = column
                    self._forget(place)

    def retire_streams(self, slots: Ints) -> None:
        rows = slots[slots + 1 < len(self._table)] + 1
        self._counts[tests.STREAMS] -= np.count_nonzero(self._events[rows])
        self._table[rows] = self._events[rows] = 0
        self._count_faults()

    def retire_columns(self, slots: Ints) -> None:
        for place in np.flatnonzero(np.isin(self._columns[: self._table.shape[1]], slots)):
            self._forget(place)

    def faults(self) -> dict[Handle, Fault]:
        self._pass_over_stand_ins()
        handles = np.argwhere(self._table["is_faulty"]).tolist()
        return {(row, place, symptom): self._fault(row, place, symptom) for row, place, symptom in handles}

    def ended(self, handle: Handle) -> Moment:
        track, symptom = self._table[handle[:2]], handle[2]
        return Moment(float(track["seen_time"][symptom]), int(track["seen_serial"][symptom]) + 1)

    def accept(self, handle: Handle) -> None:
        row, place, symptom = handle
        for name in "cells", "rate", "cusum", "peak", "is_faulty":
            self._table[name][slice(None) if row == MODEL else row, place, symptom] = 0
        if symptom == FOREIGN:
            self._known[place, :, 1] = 0
        self._count_faults()

    def toughen(self, handle: Handle) -> None:
        row, place, symptom = handle
        own = int(row != MODEL), place, symptom
        self._records[own] = max(tests.USUAL_RECORD, self._records[own]) * _TOUGHER**0.5

    def _fault(self, row: int, place: int, symptom: int) -> Fault:
        track, column, details = self._table[row, place], int(self._columns[place]), dict[str, Any]()
        if symptom == FOREIGN and not self._names.is_text[column]:
            test, details = "unit", {"times_usual": float(f"{2 ** min(max(float(track['lately']), -999), 999):.1g}")}
        else:
            test = "unknown" if symptom == FOREIGN else "stuck"
        if symptom == MISSING:
            test, details = "missing", {"fault": "type"} if track["is_retyped"] else {}
        field, stream = str(self._names.columns[column]), None if row == MODEL else self._names.streams[row - 1]
        since = Moment(float(track["onset_time"][symptom]), int(track["onset_serial"][symptom]))
        weight, seen = self._reliance.get(field, 0.0), self.ended((row, place, symptom))
        least = min(LEAST_WEIGHT, max(self._reliance.values(), default=1.0) * LEAST_OF_HEAVIEST)
        return Fault(test, stream, field, since, weight, details, seen=seen, least_weight=least)

    def _pass_over_stand_ins(self) -> None:
        """A column that came when another went missing is that one's new name or type. It goes when that is mended."""
        is_missing = self._table["is_faulty"][..., MISSING] > 0
        earlier, self._missing_since = self._missing_since, self._table["onset_serial"][is_missing, MISSING].tolist()
        is_stand_in = self._table["born"][MODEL] >= min([*earlier, *self._missing_since], default=np.inf)
        for row, place in np.argwhere(is_missing & is_stand_in).tolist():
            self.accept((row, place, MISSING))

    def _forget(self, place: np.integer[Any]) -> None:
        self._table[:, place] = self._records[:, place] = self._known[place] = 0
        self._described = None
        self._count_faults()

    def _count_faults(self) -> None:
        self._counts[tests.FAULTS] = np.count_nonzero(self._table["is_faulty"])

    def _describe(self) -> None:
        names = self._names
        if len(self._table) <= (streams := min(len(names.streams), tests.MOST_STREAMS)):
            rows = 1 + streams + -streams % _STREAMS_AT_A_TIME
            self._table, self._events = grown(self._table, rows), grown(self._events, rows)
        if self._described != (names.columns, names.is_text):
            self._described = list(names.columns), list(names.is_text)
            columns = self._columns[: min(len(names.columns), MOST_COLUMNS)].tolist()
            slots = {key: slot for slot, key in enumerate(zip(names.columns, names.is_text, strict=True))}
            twins = [slots.get((names.columns[column], not names.is_text[column]), -1) for column in columns]
            is_text = np.array([names.is_text[column] for column in columns], bool)
            self._watched = np.array(columns, np.int64), np.array(twins, np.int64), is_text
            self._table, self._known = grown(self._table, 0, len(columns)), grown(self._known, len(columns))
