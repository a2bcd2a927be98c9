"""Gives each event its *traits*: numbers that tell of the past of its entities and its stream.

Traits are written when an event is answered, and wait with it for its label. So they hold only what was known then.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown, predictions_of, room_for, writable
from driftchain.models.compiled import compiled
from driftchain.models.memory import entities, plan, stream_levels, table
from driftchain.models.memory.entities import MOST_TRAITS, NONE, STREAM
from driftchain.models.memory.history import RUN_TRAIT
from driftchain.models.memory.merging import merged_rows
from driftchain.models.memory.stream_levels import LEVEL_TRAITS
from driftchain.models.memory.survey import FEWEST_STREAMS, SAMPLE_EVENTS, survey

# Surveys come at these counts of events: the first, then so many times as far on, until they are this far apart.
FIRST_SURVEY, SURVEY_GROWTH, LONGEST_UNSURVEYED = 128, 8, 8192
# A field whose values come back less often than this, after so many events, names the event and no entity.
LEAST_RETURNS, TRIAL_EVENTS, RETRIAL_EVENTS = 1e-4, 30_000, 1_000_000
COMMON_LEAD = 4
_STREAM, _TIME, _CELLS = range(3)  # in a row of the sample

# For some rows and a class: the probability that each row was given for it, or NaN.
Chances = Callable[[Ints, int], Floats]


class Rows(Protocol):
    """Events, with a row each in these arrays."""

    cells: Floats
    times: Floats
    traits: Singles
    is_remembered: Mask  # the memory has taken the event in


class Columns(Protocol):
    is_text: list[bool]
    ids: list[int] | None  # the id columns, and STREAM, if the user has named them
    has_memory: bool


class Saved(TypedDict):
    events: int
    survey_at: int
    sample: Floats  # of the events before that survey
    labels: dict[str, Any]  # an array for each part of LABELS
    passed_over: Ints  # rows of a column, and the count of events at which it may be tried again
    stream_keys: Floats
    plan: plan.Saved
    levels: stream_levels.Saved
    table: table.Saved


class Memory:
    def __init__(self, columns: Columns, saved: Saved | None = None) -> None:
        self._columns, self._table = columns, table.Table(saved["table"] if saved else None)
        saved = writable(saved and {name: part for name, part in saved.items() if name != "table"})
        self._events: int = saved["events"] if saved else 0
        self._survey_at: int = saved["survey_at"] if saved else FIRST_SURVEY
        self._sample = saved["sample"] if saved else np.zeros((0, _CELLS))
        self._labels = plan.as_records(entities.LABELS, saved["labels"] if saved else {"common": np.array([-1])})
        self._passed_over = saved["passed_over"] if saved else np.zeros((0, 2), np.int64)
        self._stream_keys = saved["stream_keys"] if saved else np.zeros(0)
        self._plan = plan.Plan(saved["plan"] if saved else None)
        self._levels = stream_levels.StreamLevels(saved["levels"] if saved else None)
        self._scratch = np.empty(MOST_TRAITS, np.float32)
        self.has_rare_class = False  # then even a few streams are entities

    def state(self, frozen: bool = False) -> Saved:
        return {
            "events": self._events,
            "survey_at": self._survey_at,
            "sample": self._sample,
            "labels": plan.by_name(self._labels),
            "passed_over": self._passed_over,
            "stream_keys": self._stream_keys,
            "plan": self._plan.state(),
            "levels": self._levels.state(),
            "table": self._table.state(frozen),
        }

    @property
    def subjects(self) -> Ints:
        """For each trait: whose past it tells of, and what about."""
        return self._plan.subjects

    @property
    def entities(self) -> dict[int, int]:
        """For each id column, or STREAM, how many of its values are remembered."""
        return dict(zip(self._plan.fields["column"].tolist(), self._plan.fields["rows"].tolist(), strict=True))

    @property
    def common_class(self) -> int:
        """Labels of any other are an entity's positives. It is -1 before the first."""
        return int(self._labels["common"].item())

    @property
    def entity_traits(self) -> Ints:
        """Those of the fields whose values have come back."""
        places: Ints = self._plan.places[self._plan.fields["returns"] > 0].ravel()
        return places[places >= 0]

    def are_suspect(self, traits: Singles) -> Mask:
        """For each event, whether the last label of one of its entities was positive when it was answered."""
        return np.asarray((traits[:, self._plan.places[:, RUN_TRAIT]] > 0).any(axis=1))

    def trait_keys(self) -> list[tuple[int, int, int] | None]:
        """For each trait in use, its subjects and which of their traits it is: the same in any memory."""
        keys: list[tuple[int, int, int] | None] = []
        counts: Counter[tuple[int, int, bool]] = Counter()
        of_entities = np.isin(np.arange(len(self.subjects)), self._plan.places).tolist()
        for (whose, about), is_of_entity in zip(self.subjects.tolist(), of_entities, strict=True):
            counts[whose, about, is_of_entity] += 1
            place = counts[whose, about, is_of_entity] * (1 if is_of_entity else -1)
            keys.append(None if whose == NONE else (whose, about, place))
        return keys

    def recall(self, events: Rows, streams: Ints) -> None:
        """Write every row's traits, and change nothing here."""
        rows, labels, none = predictions_of(len(streams))
        self._run(events, rows, streams, labels, none, None)

    def take_in(self, events: Rows, streams: Ints) -> None:
        """Write every row's traits, each with the rows before it in its past."""
        rows, labels, _ = predictions_of(len(streams))
        self.run(events, rows, streams, labels, None)

    def copy(self) -> Memory:
        own = Memory(self._columns, writable(self.state()))
        own.has_rare_class = self.has_rare_class
        return own

    def run(self, events: Rows, rows: Ints, streams: Ints, labels: Ints, chances: Chances | None) -> None:
        """Take these items in order. A prediction writes its traits. An event is taken in at its first item."""
        is_new = np.empty(len(rows), bool)
        end, count = _mark_new(rows, events.is_remembered, self._survey_at - self._events, is_new)
        if end == len(rows):
            self._run(events, rows, streams, labels, is_new, chances)
        else:
            self._run(events, rows[:end], streams[:end], labels[:end], is_new[:end], chances)
        self._events += count
        if count and (wanted := self._events + SAMPLE_EVENTS - self._survey_at) > 0:
            items = is_new[:end].nonzero()[0][-wanted:]
            new = np.column_stack((streams[items], events.times[rows[items]], events.cells[rows[items]]))
            self._sample = np.vstack((grown(self._sample, 0, new.shape[1], fill=np.nan), new))
            if self._events == self._survey_at:
                self._survey()
                self.run(events, rows[end:], streams[end:], labels[end:], chances)

    def take_entities(self, other: Memory, columns: Ints) -> None:
        """Add those of the fields that both remember. `columns` holds the other's number for each of ours, or -1."""
        rows = merged_rows(self._table.state()["rows"], self._plan, other._table.state()["rows"], other._plan, columns)
        self._table = table.Table({"rows": rows, "hand": 0, "orphans": 0})

    def name_stream(self, slot: int, key: float) -> None:
        self._stream_keys = grown(self._stream_keys, room_for(slot + 1))
        self._stream_keys[slot] = key
        self._levels.make_room(len(self._stream_keys))

    def retire_streams(self, slots: Ints) -> None:
        self._levels.retire_streams(slots)
        self._sample[np.isin(self._sample[:, _STREAM], slots), _STREAM] = -1

    def review_common_class(self, counts: Ints) -> None:
        """Labels of the other classes are an entity's positives. A change spoils its past, so it takes a wide lead."""
        common = self._labels["common"].item()
        if common < 0 or counts.max() > COMMON_LEAD * (counts[common] + 1):
            self._labels[0] = counts.argmax(), 0, 0

    def renumber_classes(self, numbers: Ints) -> None:
        self._labels["common"] = numbers[self._labels["common"]]

    def let_go(self, columns: Ints, useless: Ints) -> Ints:
        """Forget these columns, habits with only `useless` traits, and fields that hold no entities after all.

        Returns the traits that are freed.
        """
        fields = self._plan.fields
        if not self._columns.has_memory:
            columns = self._levels.columns
        if self._columns.ids is not None:
            leaves = ~np.isin(fields["column"], self._columns.ids)
        else:
            leaves = (fields["events"] >= TRIAL_EVENTS) & (fields["returns"] < LEAST_RETURNS * fields["events"])
            for column in fields["column"][leaves].tolist():
                self._passed_over = np.vstack((self._passed_over, (column, self._events + RETRIAL_EVENTS)))
        if not (len(columns) or len(useless) or leaves.any()):
            return columns
        leaves |= np.isin(fields["column"], columns)
        self._table.orphan(int(fields["rows"][leaves].sum()))
        self._levels.retire_columns(columns)
        self._sample[:, _CELLS + columns[_CELLS + columns < self._sample.shape[1]]] = np.nan
        return self._plan.drop(leaves, columns, useless)

    def _run(
        self, events: Rows, rows: Ints, streams: Ints, labels: Ints, is_new: Mask, chances: Chances | None
    ) -> None:
        planned = self._plan
        if events.traits.shape[1] < len(planned.subjects):
            events.traits = grown(events.traits, 0, len(planned.subjects), fill=np.nan)
        if len(self._levels.columns):
            self._levels.run(rows, streams, labels, is_new, events.cells, events.traits)
        if len(planned.fields):
            self._table.make_room(len(rows) * len(planned.fields))
            of_common = chances(rows, self._labels["common"].item()) if chances else np.empty(len(rows))
            entities.run(
                rows, streams, labels, is_new, of_common, self._events, events.cells, events.times, events.traits,
                self._stream_keys, planned.fields, planned.habits, planned.places, self._labels, self._scratch,
                *self._table.arrays,
            )  # fmt: skip

    def _survey(self) -> None:
        sample, self._sample = self._sample, np.zeros((0, _CELLS))
        self._survey_at = min(self._events * SURVEY_GROWTH, self._events + LONGEST_UNSURVEYED)
        if not self._columns.has_memory:
            return
        cells = sample[:, _CELLS:]
        found = survey(
            cells, sample[:, _STREAM], sample[:, _TIME], np.array(self._columns.is_text[: cells.shape[1]], bool)
        )
        self._passed_over = self._passed_over[self._passed_over[:, 1] > self._events]
        if self._columns.ids is None:
            ids = [*found.ids.tolist(), *[STREAM] * (found.streams >= (2 if self.has_rare_class else FEWEST_STREAMS))]
            ids = [column for column in ids if column not in self._passed_over[:, 0]]
        else:
            ids = [column for column in self._columns.ids if column == STREAM or column in found.filled]
        for column in ids:
            self._plan.add_field(column)
        self._plan.fill_habits(found, cells)
        for column in found.numbers.tolist():
            if column not in self._levels.columns and len(self._levels.columns) < stream_levels.MOST_COLUMNS:
                self._levels.add_column(column, self._plan.add_traits([(STREAM, column)] * LEVEL_TRAITS))


@compiled
def _mark_new(rows: Ints, is_remembered: Mask, most: int, is_new: Mask) -> tuple[int, int]:
    """Marks the first item of each new event, up to the `most`-th. Returns where it stopped, and how many it found."""
    count = 0
    for item in range(len(rows)):
        is_new[item], is_remembered[rows[item]] = not is_remembered[rows[item]], True
        count += is_new[item]
        if count == most:
            return item + 1, count
    return len(rows), count
