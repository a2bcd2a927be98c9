"""The causes that an answer can be put down to: each field, and each kind of thing that the memory tells of one."""

from typing import Any, TypedDict

import numpy as np

from driftchain.models.arrays import Floats, Ints, Mask, Singles, grown
from driftchain.models.features.scaling import FIRST_TRAIT
from driftchain.models.features.words import FIELDS, fields_of
from driftchain.models.memory.entities import HOUR, STREAM
from driftchain.models.memory.plan import ACTIVITY, LABELS
from driftchain.models.online.served import Served
from driftchain.service.engine.observations import Names
from driftchain.service.engine.texts import worded_fields
from driftchain.streams.state.buffers import Samples

TYPICAL_ROWS = 128
TYPICAL_SHARE = 0.2  # that a column's commonest category must have. With none so common, no value is the typical


class Saved(TypedDict):
    names: list[str]
    fields: list[list[str]]  # that each cause reads
    of_cells: Ints  # each column's cause, or -1
    of_traits: Ints
    of_words: Ints  # by the field that a word names
    of_stream: int
    typical_cells: Floats
    typical_traits: Singles


class Causes:
    def __init__(self, saved: Saved | None = None) -> None:
        none = np.zeros(0, np.int64)
        self._saved: Saved = saved or {
            "names": [],
            "fields": [],
            "of_cells": none,
            "of_traits": none,
            "of_words": np.full(FIELDS + 1, -1),
            "of_stream": -1,
            "typical_cells": np.zeros(0),
            "typical_traits": np.zeros(0, np.float32),
        }
        self.names, self.fields = self._saved["names"], self._saved["fields"]

    def state(self) -> Saved:
        return self._saved

    def unusual(self, served: Served, rows: Ints) -> Mask:
        """Rows by causes: where the event is not typical, so that the cause may have moved its answer."""
        saved, unusual = self._saved, np.zeros((len(rows), len(self.names) + 1), bool)
        for values, typical, causes in self._parts(served):
            own = values[rows]
            differs, columns = ((own != typical) & ~(np.isnan(own) & np.isnan(typical))).nonzero()
            unusual[differs, causes[columns]] = True
        unusual[np.arange(len(rows))[:, None], self._of_words(served.words[rows])] = True
        unusual[:, saved["of_stream"]] = served.streams[rows] >= 0
        return unusual[:, :-1]

    def make_typical(self, served: Served, first_row: int, causes: Ints) -> None:
        """In each row from this one on, its cause."""
        for values, typical, own in self._parts(served):
            np.copyto(values[first_row:], typical, where=own == causes[:, None])
        served.words[first_row:][self._of_words(served.words[first_row:]) == causes[:, None]] = np.nan
        served.streams[first_row:][causes == self._saved["of_stream"]] = -1

    def _of_words(self, words: Singles) -> Ints:
        return self._saved["of_words"][np.nan_to_num(fields_of(words), nan=FIELDS).astype(np.int64)]

    def _parts(self, served: Served) -> list[tuple[Any, Any, Ints]]:
        saved = self._saved
        return [
            (served.cells[:, : len(saved["of_cells"])], saved["typical_cells"], saved["of_cells"]),
            (served.traits[:, : len(saved["of_traits"])], saved["typical_traits"], saved["of_traits"]),
        ]


def causes_of(used: Ints, names: Names, subjects: Ints, history: Samples) -> Causes:
    """`used` are the columns and traits that answers depend on, and `subjects` says what each trait is of."""
    columns, traits = used[used < FIRST_TRAIT], used[used >= FIRST_TRAIT] - FIRST_TRAIT
    numbers: dict[str, int] = {}
    of_cells, of_traits = np.full(columns.max(initial=-1) + 1, -1), np.full(traits.max(initial=-1) + 1, -1)
    of_cells[columns] = [numbers.setdefault(name_of(names, column), len(numbers)) for column in columns.tolist()]
    of_traits[traits] = [numbers.setdefault(_phrase(names, *each), len(numbers)) for each in subjects[traits].tolist()]
    rows = np.linspace(0, len(history.labels), min(TYPICAL_ROWS, len(history.labels)), endpoint=False).astype(np.int64)
    of_stream = numbers.setdefault("stream", len(numbers)) if len(set(history.streams[rows].tolist())) > 1 else -1
    read = dict(zip(of_cells[columns].tolist(), columns[:, None].tolist(), strict=True))
    read |= zip(of_traits[traits].tolist(), subjects[traits].tolist(), strict=True)
    of_words, worded = np.full(FIELDS + 1, -1), np.unique(fields_of(history.words))
    for field, name in worded_fields(names.columns, names.is_text).items() if len(worded) else ():
        if field in worded:
            of_words[field] = numbers.setdefault(name, len(numbers))
    fields = [[name_of(names, at) for at in read.get(cause, []) if at >= 0] for cause in range(len(numbers))]
    return Causes(
        {
            "names": list(numbers),
            "fields": fields,
            "of_cells": of_cells,
            "of_traits": of_traits,
            "of_words": of_words,
            "of_stream": of_stream,
            "typical_cells": _typical(history.cells[rows, : len(of_cells)], names.is_text),
            "typical_traits": _typical(history.traits[rows, : len(of_traits)], []),
        }
    )


def name_of(names: Names, column: int) -> str:
    return "stream" if column == STREAM else "time of day" if column == HOUR else str(names.columns[column])


def _phrase(names: Names, whose: int, about: int) -> str:
    if about in (ACTIVITY, LABELS):
        return f"{name_of(names, whose)}, by its recent {'activity' if about == ACTIVITY else 'labels'}"
    return f"{name_of(names, about)}, against this {name_of(names, whose)}'s usual"


def _typical(values: Any, is_text: list[bool]) -> Any:
    """Each column's median or commonest category, and NaN where it is mostly missing."""
    ordered = np.sort(grown(values, 1, fill=np.nan), axis=0)
    filled = np.count_nonzero(ordered == ordered, axis=0)
    typical = ordered[np.where(2 * filled > len(ordered), filled // 2, -1), np.arange(len(filled))]
    for column in np.flatnonzero(is_text[: len(filled)]).tolist():
        categories, counts = np.unique(ordered[:, column], return_counts=True)
        typical[column] = categories[counts.argmax()] if counts.max() >= TYPICAL_SHARE * len(ordered) else np.nan
    return typical
